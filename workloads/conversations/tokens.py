"""From a conversation to the token ids that the trainer reads, each marked as trained on or not.

Each reply is trained on after the very text that the model would be given to write it. Most templates only add to
their text, so that one sequence holds all turns. Where a template rewrites an earlier turn, as Qwen3's drops old
reasoning, the next reply starts a sequence of its own.
"""

import json
from collections.abc import Sequence
from os.path import commonprefix
from typing import Any, NamedTuple

from ...specs.errors import show
from ...specs.work.settings import ConversationArgs
from ..data import tokens as of_pairs
from ..data.drops import Dropped
from ..data.tokens import Tokens, markup_of, reasoning_of, special_text, text_hash
from ..message import REASONING, Message
from ..model.chat import ANSWER, ANSWERED, ChatFormat
from .conversation import CALLS, CONTEXT, END, TRAINED, WEIGHT, Conversation, is_trained

REMARKS = of_pairs.REMARKS | {
    "split": "are trained on as several sequences, since the model's chat template rewrites earlier turns",
    "greeting": "start with a message from the assistant, which is not trained on",
    "beside": "have text beside a tool call, for which the model's chat template has no place",
}
_NO_PLACE = "choose a model whose chat template has tools, or remove these rows"


class _Turn(NamedTuple):
    ids: list[int]
    """The conversation up to the end of this reply."""
    start: int
    """Where the reply starts."""


def tokenize_all(
    conversations: Sequence[Conversation], chat: ChatFormat, settings: ConversationArgs
) -> list[Tokens | Dropped]:
    """Return each conversation's tokens, or why it has none."""
    results: list[Tokens | Dropped] = []
    for conversation in conversations:
        try:
            results.append(_tokenize(conversation, chat, settings.max_tokens))
        except Dropped as dropped:
            results.append(dropped)
        except ValueError as error:
            results.append(Dropped("refused by the chat template", str(error)))
    return results


def _tokenize(conversation: Conversation, chat: ChatFormat, limit: int) -> Tokens:
    messages = [{key: it for key, it in turn.items() if key != WEIGHT} for turn in conversation.messages]
    tools = conversation.tools
    sequences: list[list[int]] = []
    marks: list[list[int]] = []
    remarks, is_cut = set[str](), False
    asked = next(index for index, message in enumerate(messages) if message["role"] == "user")
    for index in (index for index, message in enumerate(conversation.messages) if is_trained(message)):
        if index < asked:
            remarks.add("greeting")
            continue
        ids, start = _turn(messages[:index], messages[index], tools, chat, remarks)
        if is_cut := len(ids) > limit:
            ids = ids[:limit]
        if start >= limit:
            break
        earlier = []
        if sequences and len(sequences[-1]) <= start and ids[: len(sequences[-1])] == sequences[-1]:
            earlier, _ = marks.pop(), sequences.pop()
        reply = [TRAINED] * (len(ids) - start - 1) + [TRAINED if is_cut else END]
        sequences.append(ids)
        marks.append(earlier + [CONTEXT] * (start - len(earlier)) + reply)
    if not sequences:
        raise Dropped("no reply within the limit", f"its first reply starts past {limit} tokens; raise sft.maxTokens")
    # As for a pair, so that the same prompts are held out of both stages if they read one file.
    prompt = markup_of(chat).separate(messages[:-1], messages[-1]["content"])[0].render(chat, tools=tools)
    return {
        "sequences": sequences,
        "trained": marks,
        "cut_conversation": is_cut,
        "remarks": sorted(remarks | ({"split"} if len(sequences) > 1 else set())),
        "prompt_hash": text_hash(prompt),
        "conversation_hash": text_hash(json.dumps(conversation.as_json())),
    }


def _turn(before: list[Message], given: Message, tools: list[Any] | None, chat: ChatFormat, remarks: set[str]) -> _Turn:
    """Return the tokens of a conversation up to one reply, and add to `remarks` what the user should know of it."""
    prompt, text = markup_of(chat).separate(before, given["content"])
    reply = given | {"content": text}
    remarks |= {"templated"} if prompt.written else {"ended"} if text != given["content"] else set()
    if not (text.strip() or reply.get(CALLS) or reply.get(REASONING)):
        raise Dropped("empty", "a reply has nothing but the marks of a chat template")
    opening, whole = prompt.render(chat, tools=tools), prompt.render(chat, reply, tools)
    if tools and opening == prompt.render(chat):
        raise Dropped("tool use", f"the model's chat template has no place for the tools; {_NO_PLACE}")
    if not whole.startswith(opening):
        remarks.add("elsewhere")
        opening = prompt.render(chat, ANSWERED, tools).rpartition(ANSWER)[0]
    said = whole[len(commonprefix([opening, whole])) :]
    _check_nothing_lost(before, reply, whole, said, remarks)
    opening_ids, ids = chat.encode([opening, whole])
    # A reply's first token may take in the prompt's last, as where both are new lines.
    if not (start := len(commonprefix([opening_ids, ids[:-1]]))):  # pyright: ignore[reportArgumentType]
        raise ValueError("the model's chat template writes nothing before the reply")
    if any((spelt := special_text(chat, token)) and spelt in text for token in set(ids[start:-1])):
        remarks.add("special")
    return _Turn(ids, start)


def _check_nothing_lost(before: list[Message], reply: Message, whole: str, said: str, remarks: set[str]) -> None:
    """Raise Dropped if the template has left out a tool call. Add a remark for anything less that it has left out."""
    for name in (call["function"]["name"] for call in reply.get(CALLS, ())):
        if name not in said and json.dumps(name) not in said:
            raise Dropped("tool use", f"the model's chat template leaves out the call of {show(name)}; {_NO_PLACE}")
    if reply.get(CALLS) and reply["content"].rpartition("</think>")[2].strip() not in said:
        remarks.add("beside")
    if reasoning_of(reply) not in whole:
        remarks.add("reasoning")
    if any(it["role"] == "system" and it["content"].strip() not in whole for it in before):
        remarks.add("system")
