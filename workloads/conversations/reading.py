"""From a row to a conversation: messages, a prompt and a completion, or the chosen side of a pair."""

import copy
import logging
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from ...specs.errors import InputError, show, suggest
from ...specs.work.columns import ConversationColumns
from ...specs.work.settings import ConversationArgs
from ..data.columns import Columns, Fields
from ..data.dialogues import read_dialogue
from ..data.drops import Dropped
from ..data.layouts import find_fields, read_pair, two_replies
from ..data.literals import is_blank
from ..data.messages import read_text
from ..data.names import CONVERSATION_NAMES, is_bookkeeping, plain
from ..data.pair import message_of
from ..data.pairs import read_each
from ..data.turns import read_prompt, with_system
from ..message import CONVERSATION, PAIR, REASONING, Message
from .conversation import CALLS, Conversation, is_trained
from .tools import ToolDialect, read_tools

MOST_TURNS = 1000
_MAP_THEM = "name yours with sft.columns (--column prompt=COLUMN --column completion=COLUMN, or messages=COLUMN)"
_TOOLS_NAMES = ("tools", "functions")
_LAYOUTS = {"instruction": "Alpaca", "conversations": "ShareGPT", "messages": "messages", "conversation": "messages"}
_UNDESIRABLE = ("false", "0", "0.0", "no")
_OF_PREFERENCES = re.compile("score|rating|reward|rank|reject|chosen|label|winner|prefer|kto")


class _Read(NamedTuple):
    layout: str
    conversation: Conversation
    unread: list[str]


class Reader:
    """Reads the conversations of one file."""

    def __init__(self, location: str, name: str, given: ConversationColumns | None = None) -> None:
        self._given, self._name = given or ConversationColumns(), name
        self._has_seen_tools, self._first_columns = False, list[str]()
        self.finder = Columns.of_file(location, name, self._given.as_parts(), of_pairs=False)
        self._with_tools = copy.copy(self.finder)  # Pairs are read with the finder itself, which refuses tools.
        self._with_tools.dialect = ToolDialect(self.finder.settings, self.finder.remarks)

    def read(self, row: dict[str, Any]) -> tuple[str, Conversation]:
        """Return the name of a row's layout, and its conversation. Raise Dropped if it has none."""
        if self.is_pair(fields := find_fields(row, self.finder)):
            layout, pair = read_pair(row, self.finder)
            return f"the chosen side of {layout}", Conversation([*pair.prompt, message_of(pair.chosen)])
        layout, conversation, unread = self._single(fields)
        self.finder.remarks.unread("columns", unread, logging.INFO)
        return "mapped columns" if self.finder.mapped else layout, conversation

    def is_pair(self, fields: Fields) -> bool:
        is_single = self._given.completion or self.finder.dialect.holds_messages(fields.values.get("replies"))
        return not is_single and two_replies(fields) is not None

    def kind_of(self, row: dict[str, Any]) -> str:
        """Return PAIR if a row has anything that could be a second reply or a preference, or else CONVERSATION."""
        turns = (turn for value in row.values() if isinstance(value, list) for turn in value if isinstance(turn, dict))
        if any(_OF_PREFERENCES.search(plain(str(key))) for holder in (row, *turns) for key in holder):
            return PAIR
        if self.is_pair(fields := find_fields(row, self.finder)):
            return PAIR
        _, (messages, _), unread = self._single(fields)
        others = (row[it] for it in unread if not is_bookkeeping(it) and plain(it) not in ("prompt", "text"))
        has_more = any(isinstance(it, str | list | dict) and it for it in others)
        return PAIR if has_more or messages[-2]["role"] == "assistant" else CONVERSATION

    def _single(self, fields: Fields) -> _Read:
        fields = _with_whole_conversation(fields._replace(columns=self._with_tools))
        is_kto = (
            fields.named("label") in ("label", "ktotag") and fields.sources["label"] not in self.finder.mapped.values()
        )
        if is_kto and str(fields.values["label"]).strip().lower() in _UNDESIRABLE:
            cause = f"its {fields.sources['label']} is {fields.values['label']}, which marks a reply not to learn"
            raise Dropped("undesirable", f"{cause}; if it means something else, rename that column")
        messages, parts = _messages(fields)
        column = self._tools_column(fields)
        tools = read_tools(fields.row.get(column), column)
        read = {fields.sources.get(part, "").partition(".")[0] for part in (*parts, "system", "history")} | {column}
        read |= {fields.sources["label"]} if is_kto else set()
        layout = _LAYOUTS.get(fields.named("prompt"), "prompt and completion" if len(parts) > 1 else "messages")
        conversation = Conversation(self._checked(with_system(fields, messages)), tools)
        return _Read(layout, conversation, [it for it in fields.row if it not in read])

    def _tools_column(self, fields: Fields) -> str:
        wanted = [plain(self._given.tools)] if self._given.tools else _TOOLS_NAMES
        found = next((column for column in fields.row if plain(column) in wanted), "")
        self._has_seen_tools = self._has_seen_tools or bool(found)
        self._first_columns = self._first_columns or list(fields.row)
        return found

    def check_tools_seen(self) -> None:
        """Refuse a mapping of `tools` that no row has. One row may lack it, but if all do, it is mistyped."""
        if (column := self._given.tools) and self._first_columns and not self._has_seen_tools:
            raise InputError.at(
                self._name, f"has no column {show(column)}; {suggest(column, self._first_columns[:30])}"
            )

    def _checked(self, messages: list[Message]) -> list[Message]:
        """Return the messages up to the last reply that is trained on, or raise Dropped."""
        if len(messages) > MOST_TURNS:
            raise Dropped("too long", f"has {len(messages):,} messages, and the limit is {MOST_TURNS:,}; split it")
        trained = [index for index, message in enumerate(messages) if is_trained(message)]
        asked = next((index for index, message in enumerate(messages) if message["role"] == "user"), len(messages))
        if not trained and any(it["role"] == "assistant" for it in messages):
            raise Dropped("no reply", "every reply has the weight 0; give one the weight 1, or remove the row")
        if not trained:
            raise Dropped("no reply", f"has no reply from the assistant to train on; add one, or {_MAP_THEM}")
        if trained[-1] < asked or not any(it["content"].strip() for it in messages if it["role"] == "user"):
            raise Dropped("no prompt", "no message from the user comes before the replies, or it is empty")
        for index in trained:
            if not ((it := messages[index])["content"].strip() or it.get(CALLS) or it.get(REASONING)):
                raise Dropped("empty", f"message {index + 1}, the assistant's, is empty; fill it in, or remove it")
        if trained[-1] < len(messages) - 1:
            self.finder.remarks.count("the messages after the last reply are left out")
        return messages[: trained[-1] + 1]


def _with_whole_conversation(fields: Fields) -> Fields:
    """Return the fields with `messages` as the prompt, where a `prompt` column beside it only repeats its start."""
    if "prompt" in fields.columns.mapped:
        return fields
    holds = fields.columns.dialect.holds_messages
    whole = next((key for key, it in fields.row.items() if plain(key) in CONVERSATION_NAMES and holds(it)), None)
    if not whole and fields.named("turns") == "context" and fields.has("prompt") and not fields.has("input"):
        is_document = isinstance(fields.values["turns"], str) and fields.sources["prompt"] != fields.sources["turns"]
        return fields.taking(input=fields.sources["turns"]) if is_document else fields
    return fields.taking(prompt=whole) if whole else fields


def _messages(fields: Fields) -> tuple[list[Message], list[str]]:
    """Return a row's messages, and the parts that they were read from."""
    if not fields.has("prompt"):
        if isinstance(text := fields.values.get("text"), str) and (turns := read_dialogue(text)):
            return turns, ["text"]
        cause = "a text with no turns" if fields.has("text") else show(list(fields.row))
        raise Dropped("unknown layout", f"expected messages, or a prompt and a completion, found {cause}; {_MAP_THEM}")
    messages = read_prompt(fields)
    parts = ["prompt", *["input"] * (fields.has("input") and isinstance(fields.values["prompt"], str))]
    part = next(filter(fields.has, ("replies", "chosen")), None)
    if not part or (messages and messages[-1]["role"] == "assistant" and "replies" not in fields.columns.mapped):
        return messages, parts
    column = fields.sources[part]
    if is_blank(reply := fields.unpack(fields.values[part], column)):
        raise Dropped("empty", f"{column} is empty")
    if not isinstance(reply, list | dict):
        return [*messages, {"role": "assistant", "content": read_text(reply, column)}], [*parts, part]
    turns = fields.columns.dialect.read(reply, column, "assistant")
    return turns if turns[: len(messages)] == messages else messages + turns, [*parts, part]


def read_conversations(
    location: str, name: str, settings: ConversationArgs
) -> Iterator[tuple[str, tuple[str, Conversation] | Dropped]]:
    """Yield each row's place, and either its layout and conversation, or why it is dropped."""
    reader = Reader(location, name, settings.columns)
    yield from read_each(location, name, reader.finder, settings.saved_as, reader.read)
    reader.check_tools_seen()
