"""A conversation: what every layout of supervised data is read into."""

import itertools
from typing import Any, NamedTuple

from ..message import Message

WEIGHT = "weight"
"""The key that is 0 in an assistant's turn which is context only, as in OpenAI's files."""
CALLS = "tool_calls"
CONTEXT, TRAINED, END = range(3)
"""The marks that tokens are stored with. `END` is the end-of-turn token of a reply, which is trained on too."""


def is_trained(message: Message) -> bool:
    return message["role"] == "assistant" and message.get(WEIGHT) != 0


class Conversation(NamedTuple):
    messages: list[Message]
    """The last is a reply that is trained on."""
    tools: list[Any] | None = None

    @property
    def prompt(self) -> list[Message]:
        """Return the turns before the assistant's first."""
        return list(itertools.takewhile(lambda it: it["role"] != "assistant", self.messages)) or self.messages[:1]

    def as_json(self) -> dict[str, Any]:
        return {"messages": self.messages} | ({"tools": self.tools} if self.tools else {})

    @classmethod
    def from_json(cls, row: dict[str, Any]) -> "Conversation":
        return cls(row["messages"], row.get("tools"))
