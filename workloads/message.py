"""One turn of a conversation, as the readers of files give it and as a chat template takes it."""

from typing import Any

Message = dict[str, Any]
"""Its `role` and its `content` are text. A turn that uses tools has OpenAI's keys for that too."""

REASONING = "reasoning_content"
"""The key under which our messages hold a reply's reasoning."""
REASONING_KEYS = (REASONING, "reasoning", "thinking")
"""The keys under which datasets and templates hold it."""

PAIR, CONVERSATION = "pair", "conversation"
"""What a row of training data holds. Its column of JSON has that name, and its run's folder the plural."""
