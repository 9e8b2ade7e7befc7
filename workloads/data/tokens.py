"""From a pair to the token ids that the trainer reads.

The prompt's tokens followed by a reply's are what the model's template and tokenizer make of the whole conversation, up
to its end-of-turn token. So each conversation is tokenized whole, and then split where generation starts.
"""

import functools
import hashlib
from collections.abc import Sequence
from os.path import commonprefix
from typing import Any, NamedTuple

from ...specs.work.settings import DataArgs
from ..message import REASONING, Message
from ..model.chat import ANSWER, ANSWERED, ChatFormat
from .drops import Dropped
from .pair import Pair, message_of
from .templated import Markup, Prompt

PARTS = ("prompt", "chosen", "rejected")
# What the user is told of pairs that are kept, or dropped, for a reason that lies in the template.
REMARKS = {
    "templated": "had been through the model's chat template already, so the prompt is used as it is",
    "ended": "had an end-of-turn token in a reply, which is written once",
    "special": "have one of the model's special tokens inside a reply; it is trained on as that token, not as text",
    "reasoning": "have reasoning for which the model's chat template has no place, so it is not trained on; "
    "a model folder may hold another chat_template.jinja",
    "system": "have a system message that the model's chat template leaves out of a finished conversation",
    "elsewhere": "have a reply that the chat template starts otherwise than prediction and serving will; if the model "
    "thinks before it replies, set `thinking` to suit the replies, or give them reasoning",
}

Tokens = dict[str, Any]
markup_of = functools.lru_cache(maxsize=8)(Markup)


class _Texts(NamedTuple):
    prompt: str
    """What precedes the replies. As a rule it is the generation prompt."""
    chosen: str
    """The whole conversation, as `rejected` is."""
    rejected: str
    generation_prompt: str
    replies: str
    remarks: set[str]


def tokenize_all(pairs: Sequence[Pair], chat: ChatFormat, settings: DataArgs) -> list[Tokens | Dropped]:
    """Return each pair's tokens, or why it has none. The tokenizer is called once, and sees no text twice."""
    written = [_write(pair, chat) for pair in pairs]
    distinct = list({text: None for texts in written if isinstance(texts, _Texts) for text in texts[:3]})
    ids = dict(zip(distinct, chat.encode(distinct), strict=True))
    return [
        texts if isinstance(texts, Dropped) else _split(pair, texts, ids, chat, settings)
        for pair, texts in zip(pairs, written, strict=True)
    ]


def prompt_tokens(messages: list[Message], chat: ChatFormat, tools: list[Any] | None = None) -> list[int]:
    """Return the tokens after which training put a reply to these messages. Raise Dropped if there are none."""
    try:
        return chat.encode([markup_of(chat).separate(messages)[0].render(chat, tools=tools)])[0]
    except ValueError as error:
        raise Dropped("refused by the chat template", str(error)) from None


def _write(pair: Pair, chat: ChatFormat) -> _Texts | Dropped:
    try:
        prompt, replies, remarks = _without_markup(pair, chat)
        opening, wholes = prompt.render(chat), [prompt.render(chat, reply) for reply in replies]
        before_replies = opening
        if not all(whole.startswith(opening) for whole in wholes):
            remarks.add("elsewhere")
            before_replies = prompt.render(chat, ANSWERED).rpartition(ANSWER)[0]
    except Dropped as dropped:
        return dropped
    except ValueError as error:
        return Dropped("refused by the chat template", str(error))
    if any(reasoning_of(reply) not in whole for reply, whole in zip(replies, wholes, strict=True)):
        remarks.add("reasoning")
    if any(it["role"] == "system" and it["content"].strip() not in wholes[0] for it in prompt.messages):
        remarks.add("system")
    if wholes[0] == wholes[1]:
        cause = "has no place for reasoning" if "reasoning" in remarks else "removes what they differ in"
        return Dropped("identical", f"chosen and rejected come out the same, since the model's chat template {cause}")
    said = "".join(reply.get(REASONING, "") + reply["content"] for reply in replies)
    return _Texts(before_replies, wholes[0], wholes[1], opening, said, remarks)


def _without_markup(pair: Pair, chat: ChatFormat) -> tuple[Prompt, list[Message], set[str]]:
    given = [message_of(pair.chosen), message_of(pair.rejected)]
    (prompt, chosen), (other, rejected) = (markup_of(chat).separate(pair.prompt, it["content"]) for it in given)
    if prompt != other:
        raise Dropped("diverging", "the two conversations differ before their last message")
    replies = [reply | {"content": text} for reply, text in zip(given, (chosen, rejected), strict=True)]
    if replies != given and not (chosen.strip() and rejected.strip()):
        raise Dropped("empty", "a reply has nothing but the marks of a chat template")
    return prompt, replies, {"templated"} if prompt.written else {"ended"} if replies != given else set()


def reasoning_of(reply: Message) -> str:
    """Return a reply's reasoning, whether it has a field of its own or stands in a thinking block."""
    return (reply.get(REASONING) or reply["content"].rpartition("</think>")[0].rpartition("<think>")[2]).strip()


def _split(
    pair: Pair, texts: _Texts, ids: dict[str, list[int]], chat: ChatFormat, settings: DataArgs
) -> Tokens | Dropped:
    opening, *wholes = (ids[text] for text in texts[:3])
    # A reply's first token may take in the prompt's last, as where both are new lines.
    start = len(commonprefix([opening, *(whole[:-1] for whole in wholes)]))  # pyright: ignore[reportArgumentType]
    if not start:
        return Dropped("refused by the chat template", "the model's chat template writes nothing before the replies")
    # A reply that is cut loses its end-of-turn token too, or the model would learn to stop mid-sentence.
    limit = settings.max_reply_tokens
    chosen, rejected = (whole[start : start + limit] for whole in wholes)
    if chosen == rejected:
        return Dropped(
            "equal after truncation",
            f"the replies share their first {limit} tokens; raise data.maxReplyTokens",
        )
    trained = {token for whole in wholes for token in whole[start:-1][:limit]}
    if any((text := special_text(chat, token)) and text in texts.replies for token in trained):
        texts.remarks.add("special")
    return {
        "prompt_ids": chat.shorten(opening[:start], settings.max_prompt_tokens),
        "chosen_ids": chosen,
        "rejected_ids": rejected,
        "cut_prompt": start > settings.max_prompt_tokens,
        "cut_chosen": len(wholes[0]) > start + limit,
        "cut_rejected": len(wholes[1]) > start + limit,
        "remarks": sorted(texts.remarks | ({"elsewhere"} if start < len(opening) else set())),
        # Hashes of content decide the split and the order, so neither depends on how Ray cuts the work.
        "prompt_hash": text_hash(texts.generation_prompt),
        "pair_hash": text_hash(repr((texts.generation_prompt, pair.chosen, pair.rejected))),
    }


@functools.lru_cache(maxsize=2**16)
def special_text(chat: ChatFormat, token: int) -> str:
    """Return how a special token is spelt, or an empty text for any other token."""
    return "" if chat.decode([token]) else chat.spell([token]).strip()


def text_hash(text: str) -> int:
    return int.from_bytes(hashlib.sha256(text.encode()).digest()[:7])
