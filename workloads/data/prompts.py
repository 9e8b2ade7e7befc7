"""The prompts of a file, for batch prediction. This needs neither Ray nor a model."""

from collections.abc import Iterator
from typing import Any

from ...specs.errors import show
from ...specs.work.settings import DETECTED, SavedAs
from ..message import Message
from .arena import turn_lists
from .assembly import assemble
from .columns import AmbiguousError, Columns, ColumnsArg, Fields
from .dialogues import HH_OPENING, read_dialogue, read_open_dialogue
from .drops import Dropped
from .layouts import find_fields, two_replies
from .replies import Replies
from .rows import read_rows
from .turns import check_prompt, read_prompt, with_system


def read_prompts(
    location: str, name: str, columns: ColumnsArg = None, saved_as: SavedAs = DETECTED
) -> Iterator[tuple[str, list[Message] | Dropped]]:
    """Yield, for each row that is not empty and in order, its place and its messages or why it has none.

    A row holds a prompt alone, or a pair in any layout. A pair that is of no use in training, such as a tie,
    still has a prompt.
    """
    finder = Columns.of_file(location, name, columns)
    try:
        for where, content in read_rows(location, name, finder, saved_as, bare=finder.mapped.get("prompt", "prompt")):
            try:
                yield where, content if isinstance(content, Dropped) else prompt_of(content, finder)
            except Dropped as dropped:
                yield where, dropped
    finally:  # `maxPrompts` stops before the file's end.
        finder.remarks.finish()
    finder.check_all_seen()


def prompt_of(row: dict[str, Any], columns: Columns) -> list[Message]:
    """Return the messages that await a reply in one row, or raise Dropped."""
    fields = find_fields(row, columns)
    try:
        replies = two_replies(fields)
    except (Dropped, AmbiguousError):
        replies = None  # What is unclear is the replies, and only the prompt is needed.
    may_hold_it = replies and (fields.has("chosen") or fields.has("reply_a"))
    if not (may_hold_it or fields.has("prompt")) and (len(fields.row) == 1 or fields.has("text")):
        fields, replies = fields.taking(prompt=fields.sources.get("text", next(iter(fields.row)))), None
    if replies:
        replies.fields.note_unread((*replies.columns, *replies.also_read))
        try:
            prompt = assemble(replies)[1].prompt
        except Dropped:
            if not (prompt := _despite_the_replies(replies)):
                raise
    elif fields.has("prompt"):
        fields.note_unread()
        prompt = with_system(fields, _answered_dialogue(fields) or read_prompt(fields))
    else:
        found = show(list(fields.row))
        raise Dropped("unknown layout", f"expected a column named prompt, found {found}; give yours that name")
    while prompt and prompt[-1]["role"] == "assistant":
        prompt.pop()
    check_prompt(prompt)
    return prompt


def _answered_dialogue(fields: Fields) -> list[Message]:
    """Return the turns of a prompt that is a whole dialogue just as hh-rlhf writes it, with its last reply."""
    text = fields.values["prompt"]
    is_alone = not (fields.values.get("history") or fields.values.get("input"))
    return read_dialogue(text) if is_alone and isinstance(text, str) and text.startswith(HH_OPENING) else []


def _despite_the_replies(replies: Replies) -> list[Message]:
    """Return the prompt of two replies that make no pair: the first one's conversation, or else the prompt's column."""
    fields, turns = replies.fields, []
    try:
        first = fields.unpack(replies.values[0], "chosen")
        if arena := turn_lists(replies):
            turns = arena[0]
        elif isinstance(first, list):
            turns = fields.columns.dialect.read(first[:-1], "chosen")
        elif isinstance(first, str) and not fields.has("prompt"):
            turns = read_dialogue(first) or read_open_dialogue(first)
    except Dropped:
        return []
    if not turns and fields.has("prompt"):
        turns = read_prompt(fields)
    return with_system(fields, turns)
