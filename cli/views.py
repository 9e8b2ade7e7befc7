"""How `sliceyard data` shows pairs, and how it shows conversations."""

import itertools
import json
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

from ..specs.base import Spec
from ..specs.work.columns import ConversationColumns, DataColumns
from ..specs.work.settings import ConversationArgs, DataArgs, SourceArgs
from ..workloads.conversations.content import CONVERSATIONS
from ..workloads.conversations.conversation import CALLS, Conversation, is_trained
from ..workloads.data.content import PAIRS, Content
from ..workloads.data.pair import SIDES, Pair, message_of
from ..workloads.data.tokens import PARTS, Tokens
from ..workloads.message import REASONING, Message

Lines = Iterator[tuple[str, str]]
Stretches = list[tuple[list[int], bool]]
"""The parts of a sequence: each one's ids, and whether it is trained on."""


class View(NamedTuple):
    content: Content
    settings: type[SourceArgs]
    columns: type[Spec]
    lines: Callable[[Any], Lines]
    """Yields the labels and the texts of one item."""
    sequences: Callable[[Tokens], dict[str, Stretches]]
    """Returns what the model is given of one item, by titles."""
    as_json: Callable[[Tokens], object]
    cuts: Callable[[Mapping[str, int], Any], str]
    """Returns how many items were cut short, given the counts and the settings."""


def _message_lines(label: str, message: Message) -> Lines:
    if message["content"] or not message.get(CALLS):
        yield label, message["content"]
    if REASONING in message:
        yield "reasoning", message[REASONING]
    for function in (call["function"] for call in message.get(CALLS, ())):
        yield "calls", f"{function['name']} {json.dumps(function['arguments'], ensure_ascii=False)}"


def _pair_lines(pair: Pair) -> Lines:
    replies = ((side, message_of(reply)) for side, reply in zip(SIDES, pair[1:], strict=True))
    for label, message in (*((it["role"], it) for it in pair.prompt), *replies):
        yield from _message_lines(label, message)


def _conversation_lines(conversation: Conversation) -> Lines:
    if conversation.tools:
        yield "tools", ", ".join(tool["function"]["name"] for tool in conversation.tools)
    for message in conversation.messages:
        is_context = message["role"] == "assistant" and not is_trained(message)
        yield from _message_lines("weight 0" if is_context else message["role"], message)


def _marked_sequences(tokens: Tokens) -> dict[str, Stretches]:
    found = {}
    for number, (ids, marks) in enumerate(zip(tokens["sequences"], tokens["trained"], strict=True), 1):
        groups = itertools.groupby(zip(ids, marks, strict=True), key=lambda it: bool(it[1]))
        found[f"sequence {number}"] = [([token for token, _ in group], is_marked) for is_marked, group in groups]
    return found


def _pair_cuts(cuts: Mapping[str, int], settings: DataArgs) -> str:
    replies = f"{cuts['chosen']} chosen and {cuts['rejected']} rejected replies to their first"
    prompts = f"{cuts['prompt']} prompts to their last {settings.max_prompt_tokens} tokens"
    return f"{prompts}; {replies} {settings.max_reply_tokens}"


def _marked_json(tokens: Tokens) -> object:
    marked = zip(tokens["sequences"], tokens["trained"], strict=True)
    return [{"ids": ids, "trained": [min(mark, 1) for mark in marks]} for ids, marks in marked]


VIEWS = {
    "pairs": View(
        PAIRS,
        DataArgs,
        DataColumns,
        _pair_lines,
        lambda tokens: {side: [(tokens["prompt_ids"], False), (tokens[f"{side}_ids"], True)] for side in SIDES},
        lambda tokens: {part: tokens[f"{part}_ids"] for part in PARTS},
        _pair_cuts,
    ),
    "conversations": View(
        CONVERSATIONS,
        ConversationArgs,
        ConversationColumns,
        _conversation_lines,
        _marked_sequences,
        _marked_json,
        lambda cuts, settings: f"{cuts['conversation']} conversations to their first {settings.max_tokens} tokens",
    ),
}
