"""A replica of our own engine: it checks a request, loads its adapter, and generates its replies."""

import asyncio
import collections
import contextlib
import functools
import itertools
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Iterable, Iterator

import numpy as np

from ...specs.work.jobs import Adapter
from ..model.chat import ChatFormat
from ..model.engine import Engine, Reply
from ..model.tensors import StoredAdapter
from .adapters import ChatFormats, read_checked
from .bodies import LIMIT_OF_OWN, MOST_CHOICES, ApiError, Chat, Completion, Generation, check_seed, parse_body
from .parsers import END_THINK, THINK, Parsers, Reading, opens_reasoning
from .prompt_limits import PromptLimits
from .questions import Part, Question
from .responses import Echo, respond
from .streams import Streams

# Each loaded adapter slows every step, so beyond this many, those that no request uses are dropped.
_ADAPTERS_KEPT = 4


class _Shelf:
    """The adapters that the engine holds, each under a number that no other ever gets."""

    def __init__(self, engine: Engine) -> None:
        self._engine, self._lock, self._numbers = engine, asyncio.Lock(), itertools.count(1)
        self._held: dict[str, tuple[int, StoredAdapter]] = {}
        self._users = collections.Counter[str]()

    @contextlib.asynccontextmanager
    async def using(self, adapter: Adapter | None) -> AsyncIterator[int]:
        """Yield the adapter's number in the engine, or 0 for the base model."""
        if adapter is None:
            yield 0
            return
        self._users[folder := adapter.folder] += 1
        try:
            if folder not in self._held:
                await asyncio.shield(self._load(folder))
            yield self._held[folder][0]
        finally:
            self._users[folder] -= 1

    async def _load(self, folder: str) -> None:
        async with self._lock:
            if folder in self._held:
                return
            stored = await asyncio.to_thread(read_checked, folder, self._engine.architecture)
            idle = [it for it in self._held if not self._users[it]]
            for unused in idle[: max(0, len(self._held) + 1 - _ADAPTERS_KEPT)]:
                del self._held[unused]
            new = (next(self._numbers), stored)
            await asyncio.to_thread(self._engine.hold, dict([*self._held.values(), new]))
            self._held[folder] = new


class OwnEngine:
    def __init__(
        self,
        engine: Engine,
        max_tokens: int,
        format_of: Callable[[Adapter | None], ChatFormat],
        *,
        stands_for_tpu: bool = False,
    ) -> None:
        """`max_tokens` limits a prompt plus its reply. With `stands_for_tpu`, refuse what vLLM on TPUs would."""
        self._engine, self._streams, self._shelf = engine, Streams(engine), _Shelf(engine)
        self._max_tokens, self._stands_for_tpu = min(max_tokens, engine.max_positions), stands_for_tpu
        self._limits = PromptLimits(engine.chat, engine.vocabulary, self._max_tokens)
        self._formats, self._parsers = ChatFormats(format_of), Parsers.of(engine.chat)

    async def answer(self, question: Question) -> AsyncGenerator[Part]:
        try:
            chat = await self._formats.of(question.prompted_as)
            # Encoding takes a while, and Serve shares this loop with everything.
            body, replies, reading = await asyncio.to_thread(self._prepare, question, chat)
            prompt_tokens = sum(len(reply.prompt) for reply in replies) // body.n
            tags = (THINK, END_THINK) * reading.has_reasoning + ("<tool_call>", "</tool_call>") * bool(reading.tools)
            async with self._shelf.using(question.adapter) as number:
                for reply in replies:
                    reply.adapter = number
                pieces = self._streams.pieces(replies, body.stop, functools.partial(chat.decode, keep=tags))
                async with contextlib.aclosing(
                    respond(body, _echoes(body, replies, chat), prompt_tokens, pieces, reading, chat.spell)
                ) as parts:
                    async for part in parts:
                        yield part
        except ApiError as error:
            yield error

    def _prepare(self, question: Question, chat: ChatFormat) -> tuple[Generation, list[Reply], Reading]:
        if question.route == "completions":
            body = parse_body(question.content, Completion)
            return body, self._plan(body, self._plain_prompts(body, chat), body.max_tokens, "prompt"), Reading()
        body = parse_body(question.content, Chat)
        turns = [message.for_template() for message in body.messages]
        self._parsers.check_tools(body.tools, turns)
        tools = self._parsers.tools if body.tools and body.tool_choice != "none" else None
        if tools and not tools.opener:
            raise ApiError.of_option("tools", f"this model's way of writing calls is {LIMIT_OF_OWN}")
        text = self._limits.check(_render(chat, turns, body), "messages")
        most_calls = None if body.parallel_tool_calls else 1
        reading = Reading(self._parsers.has_reasoning, opens_reasoning(text), tools, most_calls)
        limit = body.max_completion_tokens or body.max_tokens
        return body, self._plan(body, chat.encode([text]), limit, "messages"), reading

    def _plain_prompts(self, body: Completion, chat: ChatFormat) -> Iterator[list[int]]:
        if len(body.prompt) * body.n > MOST_CHOICES:
            raise ApiError.of_option("prompt", f"a request may ask for {MOST_CHOICES} replies at most")
        for prompt in body.prompt:
            yield chat.encode_plain(self._limits.check(prompt, "prompt")) if isinstance(prompt, str) else prompt

    def _plan(self, body: Generation, prompts: Iterable[list[int]], limit: int | None, param: str) -> list[Reply]:
        """Return the replies to generate, or refuse at the first prompt that leaves no room for its own."""
        if self._stands_for_tpu:
            check_seed(body.seed, body.temperature)
        replies, max_tokens = [], self._max_tokens
        for prompt in prompts:
            if not prompt or not all(0 <= token < self._engine.vocabulary for token in prompt):
                raise ApiError.of_option(param, "is empty, or has a token that the model lacks")
            room = max_tokens - len(prompt)
            # vLLM cuts a reply to the room that its prompt leaves. OpenAI refuses the request.
            is_cut = self._stands_for_tpu and room < (limit or 0) <= max_tokens
            if (wanted := limit if limit and not is_cut else max(room, 1)) > room:
                message = f"{len(prompt)} prompt and {wanted} reply tokens exceed the limit of {max_tokens}."
                raise ApiError(400, message, param, "context_length_exceeded")
            for copy in range(body.n):
                random = np.random.default_rng(None if body.seed is None else [body.seed % 2**64, copy])
                sampling = body.temperature, body.top_p, random
                replies.append(Reply(prompt, wanted, 0, *sampling, top_k=body.top_k, likeliest=body.likeliest))
        return replies


def _echoes(body: Generation, replies: list[Reply], chat: ChatFormat) -> list[Echo | None]:
    """Return what goes before each reply. Have the engine keep the prompts' log-probabilities, if asked for."""
    if not (isinstance(body, Completion) and body.echo):
        return [None] * len(replies)
    for reply in replies:
        reply.scored_from = None if body.logprobs is None else 1
    texts = (it if isinstance(it, str) else chat.spell(it) for it in body.prompt for _ in range(body.n))
    return [Echo(text, reply) for text, reply in zip(texts, replies, strict=True)]


def _render(chat: ChatFormat, turns: list[dict[str, str]], body: Chat) -> str:
    """Return a chat request's prompt, or raise the ApiError that names the option which the template refuses."""
    tools = [it.model_dump(exclude_none=True) for it in body.tools] if body.tools else None
    try:
        text = chat.render(turns, body.template_variables, tools)
    except ValueError as error:
        for param, arguments in {"messages": (), "tools": (None, tools)}.items():
            try:
                chat.render(turns, *arguments)
            except ValueError:
                raise ApiError.of_option(param, error) from None
        raise ApiError.of_option("chat_template_kwargs", error) from None
    if body.reasoning_effort and opens_reasoning(text):
        raise ApiError.of_option("reasoning_effort", "this model's chat template always thinks; leave it out")
    return text
