"""Conversations as the content of a data run."""

from typing import Any

from ..data.content import Content
from ..message import CONVERSATION
from .conversation import Conversation
from .reading import read_conversations
from .tokens import REMARKS, tokenize_all


def _columns() -> dict[str, Any]:
    import pyarrow as pa  # `sliceyard data` does without it.

    return {"sequences": pa.list_(pa.list_(pa.int32())), "trained": pa.list_(pa.list_(pa.int8()))}


CONVERSATIONS = Content(
    CONVERSATION, read_conversations, Conversation.from_json, tokenize_all, _columns, (CONVERSATION,), REMARKS
)
