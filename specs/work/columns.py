"""The columns of each part of a pair or a conversation, from the settings or LLaMA-Factory's `dataset_info.json`."""

import json
from pathlib import Path, PurePosixPath
from typing import Any, Self

from pydantic import ConfigDict, model_validator
from upath import UPath

from ..base import Spec, Text
from ..errors import InputError

DESCRIPTION_FILE = "dataset_info.json"
# That file's column names, mapped to ours. Of `prompt` and `messages`, the entry's `formatting` says which one counts.
_DESCRIBED = {
    "query": "input",
    "system": "system",
    "history": "history",
    "chosen": "chosen",
    "rejected": "rejected",
    "response": "replies",
    "role_tag": "role_key",
    "content_tag": "content_key",
    "user_tag": "user_role",
    "assistant_tag": "assistant_role",
    "system_tag": "system_role",
}


class _Columns(Spec):
    model_config = ConfigDict(coerce_numbers_to_str=True)

    input: Text | None = None
    """Text that follows the prompt, on a new line."""
    system: Text | None = None
    """The system message."""
    history: Text | None = None
    """Earlier turns: messages, or `[question, answer]` lists."""
    role_key: Text | None = None
    """Not a column: the key under which a message has its role."""
    content_key: Text | None = None
    """Not a column: the key under which a message has its text."""
    user_role: Text | None = None
    """Not a column: what the messages call the user."""
    assistant_role: Text | None = None
    """Not a column: what the messages call the assistant."""
    system_role: Text | None = None
    """Not a column: what the messages call the system."""


class DataColumns(_Columns):
    """A dataset's columns, each a name or a path into one, as in `answers.0.text`. What is left out is detected."""

    prompt: Text | None = None
    """The prompt: text, or a list of messages. `prompt: chosen` says that the replies start with it."""
    chosen: Text | None = None
    """The better reply: text, a message, or a list of messages."""
    rejected: Text | None = None
    """The worse reply."""
    score_chosen: Text | None = None
    """The better reply's score. A pair whose two scores are equal is dropped."""
    score_rejected: Text | None = None
    """The worse reply's score."""
    replies: Text | None = None
    """A list of replies, each with a `score` or a `rank`. Or a list of two, the better one first."""
    reply_a: Text | None = None
    """One of two replies in no order. `winner`, or else `scoreA` and `scoreB`, say which is better."""
    reply_b: Text | None = None
    """The other of the two replies in no order."""
    winner: Text | None = None
    """Which of `replyA` and `replyB` is better."""
    score_a: Text | None = None
    """The score of `replyA`."""
    score_b: Text | None = None
    """The score of `replyB`."""

    a_wins: Text | None = None
    """Not a column: the value in `winner` that stands for `replyA`."""
    b_wins: Text | None = None
    """Not a column: the value in `winner` that stands for `replyB`."""


class ConversationColumns(_Columns):
    """The columns of conversations, each a name or a path into one. What is left out is detected."""

    messages: Text | None = None
    """The whole conversation, as a list of messages."""
    prompt: Text | None = None
    """What comes before `completion`: text, or a list of messages."""
    completion: Text | None = None
    """The reply to train on: text, or a list of messages."""
    tools: Text | None = None
    """The tools that the assistant may call: a list of JSON schemas."""

    @model_validator(mode="after")
    def _check_one_way(self) -> Self:
        if self.messages and self.prompt:
            raise ValueError("has both messages and prompt; keep one")
        return self

    def as_parts(self) -> DataColumns:
        """Return the same columns, but for `tools`, under the names that the parts of a pair have."""
        shared = {name: getattr(self, name) for name in _Columns.model_fields}
        return DataColumns(prompt=self.messages or self.prompt, replies=self.completion, **shared)


def described_columns(file: Path | UPath, *, of_pairs: bool = True) -> DataColumns | None:
    """Return the columns that a `dataset_info.json` beside `file` gives, or None. Raise InputError if it is damaged."""
    description = file.parent / DESCRIPTION_FILE
    try:
        content = description.read_bytes()
    except OSError:
        return None
    try:
        # The `datasets` library writes a file of the same name, whose entries name no file.
        entries = (entry for entry in json.loads(content).values() if isinstance(entry, dict))
        if own := [entry for entry in entries if _base_name(entry.get("file_name")) == file.name]:
            # A file may be listed twice, once for SFT.
            return _translate(max(own, key=lambda entry: bool(entry.get("ranking")) == of_pairs), of_pairs)
    except (ValueError, TypeError, AttributeError, RecursionError) as error:
        if file.name.encode() in content:
            cause = str(error).partition("\n")[0]
            raise InputError.at(description, f"describes {file.name}, but cannot be read ({cause})") from None
    return None


def _base_name(path: object) -> str:
    return PurePosixPath(str(path).replace("\\", "/")).name


def _translate(entry: dict[str, Any], of_pairs: bool) -> DataColumns:
    theirs = (entry.get("columns") or {}) | (entry.get("tags") or {})
    if of_pairs and not entry.get("ranking"):
        theirs.pop("response", None)
    names = _DESCRIBED | {"prompt" if entry.get("formatting", "alpaca") == "alpaca" else "messages": "prompt"}
    return DataColumns.model_validate({ours: theirs[name] for name, ours in names.items() if theirs.get(name)})
