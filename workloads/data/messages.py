"""Conversations, in each of the ways that datasets write them, as `{role, content}` messages."""

import re
from collections.abc import Collection
from typing import Any

from ...specs.errors import show
from ...specs.work.columns import DataColumns
from ..message import REASONING, REASONING_KEYS, Message
from .drops import Dropped
from .literals import parse_literal
from .remarks import Remarks
from .text import is_text

_ROLES = {
    **dict.fromkeys(["system", "developer"], "system"),
    **dict.fromkeys(["user", "human"], "user"),
    **dict.fromkeys(["assistant", "gpt", "model", "bot"], "assistant"),
    **dict.fromkeys(["tool", "function", "function_call", "tool_call", "observation", "ipython"], "tool"),
}
TOOL_KEYS = ("tool_calls", "function_call")
WEIGHT = "loss_weight"
# For each type of part that is read, the key of the message that it adds to.
_PART_TYPES = {
    **dict.fromkeys(["text", "input_text", "output_text"], "content"),
    **dict.fromkeys(["reasoning", "reasoning_text", "thinking"], REASONING),
}
_PART_TEXT_KEYS = ("text", "value", "thinking", "reasoning")
# Vertex AI's parts have no type, and a key says what they hold.
_PART_KINDS = re.compile(r"function_?(call|response)|(inline|file)_?data", re.IGNORECASE)
_OBJECT_START = re.compile(r"\s*+\[?\s*+\{")
_PARTS_START = re.compile(r"""\s*+\[?\s*+\{\s*["']parts["']\s*:\s*(array\()?\[\s*\{""")
_NOTHING = (None, "", [], {})


def read_text(value: Any, column: str) -> str:
    if value is None:
        raise Dropped("empty", f"{column} is null")
    if not isinstance(value, str):
        fix = "; if that number is the text itself, put it in quotes" if type(value) in (int, float) else ""
        raise Dropped("malformed", f"expected text in {column}, found {show(value)}{fix}")
    if not is_text(value):
        fix = r"save the file as UTF-8, or remove a lone surrogate escape such as \ud83d, which is half a character"
        raise Dropped("not UTF-8", f"{column} is not valid text; {fix}")
    return value


class Dialect:
    """The keys and the roles of a file's messages."""

    def __init__(self, settings: DataColumns, remarks: Remarks) -> None:
        self._remarks = remarks
        self._role_keys = [*filter(None, [settings.role_key]), "role", "from"]
        self._content_keys = [*filter(None, [settings.content_key]), "content", "value", "parts"]
        own = {"user": settings.user_role, "assistant": settings.assistant_role, "system": settings.system_role}
        self._roles = _ROLES | {name.lower(): role for role, name in own.items() if name}
        keys, roles = ("|".join(map(re.escape, names)) for names in (self._role_keys, self._roles))
        self._role_in_text = re.compile(rf"""["']({keys})["']\s*:\s*["']({roles})["']""", re.IGNORECASE)

    def _spells_messages(self, value: Any) -> bool:
        if not (isinstance(value, str) and _OBJECT_START.match(value)):
            return False
        return bool(self._role_in_text.search(value))

    def holds_messages(self, value: Any) -> bool:
        """Return whether `value` is a list of messages, or a text that spells one."""
        first = value[0] if isinstance(value, list) and value else None
        if isinstance(first, dict):
            return "parts" in first or _key_of(first, self._role_keys) is not None
        return self._spells_messages(value) or spells_parts(value)

    def unpack(self, value: Any, column: str) -> Any:
        """Return the messages that a cell spells. Any other text, JSON included, stays text."""
        return parse_literal(value, column) if self._spells_messages(value) else value

    def read(self, values: Any, column: str, speaker: str = "user") -> list[Message]:
        """Return the messages of a list of them, of one message, or of OpenAI's `{messages: [...]}`.

        Vertex AI's messages may have no role, and are then the `speaker`'s.
        """
        if isinstance(values, dict):
            if "messages" in values:
                self._note_unread(values, ["messages"], column)
            values = values.get("messages", [values])
        if not isinstance(values, list):
            raise Dropped("malformed", f"expected a list of messages in {column}, found {show(values)}")
        if values and _is_exchange(values[0]):
            values = [turn for exchange in values for turn in self._turns(exchange, column)]
        last = len(values) - 1
        return [self._message(value, column, speaker, index == last) for index, value in enumerate(values)]

    def _turns(self, exchange: Any, column: str) -> list[Any]:
        """Return the two messages of ms-swift's `{human, assistant}`."""
        if not _is_exchange(exchange):
            return [exchange]
        self._note_unread(exchange, ["human", "assistant"], column)
        return [{"role": key, "content": exchange[key]} for key in ("human", "assistant") if exchange.get(key)]

    def _keys_of(self, fields: dict[str, Any]) -> tuple[str | None, str | None]:
        """Return the keys of a message's role and of its content."""
        return _key_of(fields, self._role_keys), _key_of(fields, self._content_keys)

    def _message(self, value: Any, column: str, speaker: str, is_last: bool) -> Message:
        fields = value if isinstance(value, dict) else {}
        role_key, content_key = self._keys_of(fields)
        name = fields[role_key] if role_key else speaker if content_key == "parts" else None
        role = self._roles.get(str(name).strip().lower())
        if role == "tool" or any(map(fields.get, TOOL_KEYS)):
            raise Dropped("tool use", f"{column} holds a tool call, which is not supported")
        if name is None:
            raise Dropped("malformed", f"expected {{role, content}} messages in {column}, found {show(value)}")
        if role is None:
            fix = "say whose it is with userRole, assistantRole or systemRole in data.columns"
            raise Dropped("malformed", f"{column} has a message with the role {show(name)}; {fix}")

        content, reasoning = fields[content_key] if content_key else None, ""
        if isinstance(content, list):
            content, reasoning = self._join(content, column)
        if reasoning and role != "assistant":
            raise Dropped("malformed", f"{column} has reasoning in a message that is not the assistant's")
        if len(fields) > 2 or content_key is None:
            if role == "assistant" and not reasoning:
                reasoning = next((it for it in map(fields.get, REASONING_KEYS) if it and isinstance(it, str)), "")
            read = [role_key, content_key, *(key for key in REASONING_KEYS if fields.get(key) == reasoning)]
            # These two weights say what training does anyway: it counts the last reply, and nothing before it.
            is_usual = fields.get(WEIGHT) in (0, int(is_last))
            self._note_unread(fields, [*read, WEIGHT] if is_usual else read, column)
        if reasoning:
            return {"role": role, "content": read_text(content or "", column), REASONING: read_text(reasoning, column)}
        return {"role": role, "content": read_text(content, column)}

    def _join(self, parts: list[Any], column: str) -> tuple[str, str]:
        """Return the text and the reasoning of a message's parts."""
        texts: dict[str, list[str]] = {"content": [], REASONING: []}
        for part in parts:
            part = part if isinstance(part, dict) else {"text": part}
            kind = str(part.get("type") or next((it for it in part if part[it] and _PART_KINDS.match(str(it))), "text"))
            if kind not in _PART_TYPES:
                reason = "tool use" if kind.startswith(("tool", "function")) else "not text"
                raise Dropped(reason, f"{column} holds a part of type {show(kind)}, which is not supported")
            key = _key_of(part, _PART_TEXT_KEYS) or "text"
            texts[REASONING if part.get("thought") is True else _PART_TYPES[kind]].append(
                read_text(part.get(key), column)
            )
            self._note_unread(part, [key, "type", "thought" if isinstance(part.get("thought"), bool) else None], column)
        return "".join(texts["content"]), "".join(texts[REASONING])

    def _note_unread(self, fields: dict[str, Any], read: Collection[str | None], column: str) -> None:
        if unread := [str(key) for key, value in fields.items() if key not in read and value not in _NOTHING]:
            self._remarks.unread(f"keys in {column}", unread)


def _key_of(fields: dict[str, Any], keys: Collection[str]) -> str | None:
    """Return the first of `keys` that has a value. Parquet gives every message every key, with nulls."""
    for key in keys:
        if fields.get(key) is not None:
            return key
    return None


def _is_exchange(value: Any) -> bool:
    return isinstance(value, dict) and "human" in value and "role" not in value


def spells_parts(value: Any) -> bool:
    """Return whether a text spells Vertex AI's `{parts: [...]}`, alone or in a list."""
    return isinstance(value, str) and bool(_PARTS_START.match(value))


def is_conversation(values: Any) -> bool:
    first = values[0] if isinstance(values, list) and values else None
    keys = first.keys() if isinstance(first, dict) else set()
    return keys >= {"role", "content"} or keys >= {"from", "value"} or keys >= {"role", "parts"}
