"""The replies of our own engine in OpenAI's shapes, whole or as the chunks of a stream."""

import contextlib
import time
import uuid
from collections.abc import AsyncGenerator, Callable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from .bodies import Chat, Generation
from .parsers import Parts, Reading
from .streams import Piece

if TYPE_CHECKING:
    from ..model.engine import Odds, Reply

Spell = Callable[[list[int]], str]


class Echo(NamedTuple):
    """A prompt that is sent back before its reply."""

    text: str
    reply: "Reply"


class _Choice:
    """One reply so far, and how much of it has been sent."""

    def __init__(self, index: int, is_chat: bool, reading: Reading, spell: Spell, echo: Echo | None) -> None:
        self._echo = echo
        self._index, self._is_chat, self._reading, self._spell = index, is_chat, reading, spell
        self._text, self._finish, self._sent = "", None, Parts("", "", [])
        self._odds: list[Odds] = []
        self._has_begun, self._offset = False, 0

    def add(self, piece: Piece) -> None:
        self._text, self._finish = self._text + piece.text, piece.finish
        self._odds += [piece.odds] if piece.odds else []

    def unsent(self, key: str) -> dict[str, Any] | None:
        """Return what has been added since the last call, or None. `key` is `message` or `delta`."""
        parts, sent = self._reading.split(self._text, is_whole=bool(self._finish)), self._sent
        new = Parts(parts.reasoning[len(sent.reasoning) :], parts.content[len(sent.content) :], parts.calls)
        if not (any(new) or self._finish):
            return None
        finish = "tool_calls" if new.calls and self._finish == "stop" else self._finish
        echo = None if self._has_begun else self._echo
        if self._is_chat:
            content, logprobs = (
                {key: self._message(new, key == "delta")},
                self._odds and self._chat_logprobs(self._odds),
            )
        else:
            content = {"text": (echo.text if echo else "") + new.content}
            logprobs = self._odds and self._text_logprobs(self._odds, echo and echo.reply)
        self._sent, self._odds, self._has_begun = parts, [], True
        return {"index": self._index, **content, "logprobs": logprobs or None, "finish_reason": finish}

    def _message(self, new: Parts, is_delta: bool) -> dict[str, Any]:
        message: dict[str, Any] = {} if self._has_begun else {"role": "assistant"}
        message["content"] = new.content or (None if new.calls or new.reasoning else "")
        if new.reasoning:
            message |= {"reasoning": new.reasoning, "reasoning_content": new.reasoning}
        if new.calls:
            message["tool_calls"] = [
                {"id": f"call_{uuid.uuid4().hex[:24]}", "type": "function", "function": call}
                | ({"index": index} if is_delta else {})
                for index, call in enumerate(new.calls)
            ]
        return message

    def _chat_logprobs(self, odds: "Sequence[Odds]") -> dict[str, Any]:
        def entry(token: int, logprob: float) -> dict[str, Any]:
            return {"token": (text := self._spell([token])), "logprob": logprob, "bytes": list(text.encode())}

        return {"content": [entry(it.token, it.logprob) | {"top_logprobs": [entry(*x) for x in it.top]} for it in odds]}

    def _text_logprobs(self, odds: "Sequence[Odds]", echoed: "Reply | None") -> dict[str, Any]:
        # Nothing predicts a prompt's first token, so it has no odds.
        first, odds = (echoed.prompt[:1], [*echoed.prompt_odds, *odds]) if echoed else ([], odds)
        tokens, offsets = [self._spell([token]) for token in (*first, *(it.token for it in odds))], []
        for text in tokens:
            offsets.append(self._offset)
            self._offset += len(text)
        # Reversed, so that of two tokens with one spelling the likelier is kept.
        top = [{self._spell([token]): p for token, p in reversed([*it.top, (it.token, it.logprob)])} for it in odds]
        logprobs, none = [it.logprob for it in odds], [None] * len(first)
        return {"tokens": tokens, "token_logprobs": none + logprobs, "top_logprobs": none + top, "text_offset": offsets}


async def respond(
    body: Generation,
    echoes: list[Echo | None],
    prompt_tokens: int,
    pieces: AsyncGenerator[Piece],
    reading: Reading,
    spell: Spell,
) -> AsyncGenerator[dict[str, Any] | list[dict[str, Any]]]:
    """Yield the response to a request, or with `stream` lists of its chunks. `echoes` has an entry for each reply."""
    is_chat, tokens = isinstance(body, Chat), 0
    kind = ("chat.completion.chunk" if body.stream else "chat.completion") if is_chat else "text_completion"
    head = {
        "id": f"{'chatcmpl' if is_chat else 'cmpl'}-{uuid.uuid4().hex}",
        "object": kind,
        "created": int(time.time()),
    }
    choices = [_Choice(index, is_chat, reading, spell, echo) for index, echo in enumerate(echoes)]
    if body.stream:
        yield []
    async with contextlib.aclosing(pieces):
        async for piece in pieces:
            tokens += 1
            choices[piece.choice].add(piece)
            if body.stream and (delta := choices[piece.choice].unsent("delta")):
                yield [head | {"choices": [delta]}]
    usage = {"prompt_tokens": prompt_tokens, "completion_tokens": tokens, "total_tokens": prompt_tokens + tokens}
    if not body.stream:
        yield head | {"choices": [it.unsent("message") for it in choices], "usage": usage}
    elif body.stream_options.include_usage:
        yield [head | {"choices": [], "usage": usage}]
