# pyright: reportMissingImports=false
"""A replica of vLLM, through Ray Serve LLM. Only the images that have vLLM can import this."""

import asyncio
import json
import logging
import re
import tempfile
import zlib
from collections.abc import AsyncGenerator
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from pydantic import ValidationError
from ray import serve
from ray.serve.llm import LLMConfig, build_llm_deployment
from ray.serve.llm.deployment import LLMServer
from ray.serve.llm.openai_api_models import ChatCompletionRequest, CompletionRequest

from ...specs import storage
from ...specs.work.architecture import Architecture, read_architecture
from ...specs.work.jobs import Adapter, ServeJob
from ..compile_cache import CompileCache, cache_name
from ..model import files
from ..model.chat import chat_format_of
from .adapters import ChatFormats, read_checked
from .bodies import ApiError, Chat, Completion
from .parsers import Parsers
from .questions import Part, Question
from .vllm import CACHE_FOLDER, llm_config
from .vllm_checks import check_request, template_options

_BODIES: dict[str, Any] = {"chat": (Chat, ChatCompletionRequest), "completions": (Completion, CompletionRequest)}
_TOO_LONG = re.compile("maximum context length|maximum model length|max_model_len")


def build_replicas(job: ServeJob) -> serve.Application:
    architecture = read_architecture(files.fetch(job.model, weights=False) / "config.json", job.model.name)
    parsers = Parsers.of(chat_format_of(job))
    config = LLMConfig.model_validate(llm_config(job, architecture, parsers))
    given = {"job": job, "architecture": architecture, "parsers": parsers}
    return build_llm_deployment(config, deployment_cls=VllmReplica, bind_kwargs=given)


class VllmReplica(LLMServer):
    """It loads adapters itself. Ray's loader would keep an adapter's requests on one replica until that is full."""

    async def __init__(self, llm_config: Any, *, job: ServeJob, architecture: Architecture, parsers: Parsers) -> None:  # pyright: ignore
        self._job, self._architecture, self._parsers = job, architecture, parsers
        self._formats = ChatFormats(lambda adapter: chat_format_of(job.model_copy(update={"adapter": adapter})))
        self._adapters, self._loading = set[str](), asyncio.Lock()
        if job.compiled:
            name = cache_name(job, "vllm-tpu" if job.backend == "tpu" else "vllm")
            await asyncio.to_thread(CompileCache(Path(CACHE_FOLDER), f"{job.compiled}/{name}.tar").start)
        await super().__init__(llm_config)  # pyright: ignore

    async def answer(self, question: Question) -> AsyncGenerator[Part]:
        try:
            request = await self._request(question)
            async for output in await getattr(self, question.route)(request):
                yield _chunks(output) if isinstance(output, list | str) else _whole(output.model_dump())
        except ApiError as error:
            yield error

    async def _request(self, question: Question) -> Any:
        (ours, theirs), given = _BODIES[question.route], json.loads(question.content)
        check_request(given, ours, theirs.model_fields, on_tpu=self._job.backend == "tpu")
        if ours is Chat:
            given |= template_options(given, await self._formats.of(question.prompted_as), self._parsers)
        given["model"] = await self._load(question.adapter) if question.adapter else self._job.model.name
        try:
            return theirs.model_validate(given)
        except ValidationError as error:
            first = error.errors()[0]
            reason = first["msg"].removeprefix("Value error, ")
            raise ApiError.of_option(str(first["loc"][0]) if first["loc"] else "body", reason) from None
        except Exception as error:  # vLLM's validators raise errors of their own.
            raise ApiError.of_option(getattr(error, "parameter", None) or "body", error) from None

    async def _load(self, adapter: Adapter) -> str:
        """Return the name that vLLM has for an adapter. It follows from the folder, whose content never changes."""
        name = f"{self._job.model.name}:{adapter.folder.rpartition('/')[2]}-{zlib.crc32(adapter.folder.encode()):x}"
        if name not in self._adapters:
            await asyncio.shield(self._add(name, adapter.folder))
        return name

    async def _add(self, name: str, folder: str) -> None:
        async with self._loading:
            if name not in self._adapters:
                copy = await asyncio.to_thread(self._download, folder)
                engine: Any = self.engine
                await engine.resolve_lora(SimpleNamespace(model_id=name, local_path=copy))
                self._adapters.add(name)

    def _download(self, folder: str) -> str:
        read_checked(folder, self._architecture)
        copy = tempfile.mkdtemp(prefix="adapter-")
        for file in storage.locate(folder).iterdir():
            storage.copy(file, Path(copy, file.name))
        return copy


def _whole(body: dict[str, Any]) -> dict[str, Any]:
    """Return a response or a chunk with its reasoning under both usual names. Raise an error in OpenAI's shape."""
    if error := body.get("error"):
        status, message = error.get("code") or 500, error["message"]
        if status >= 500 or "gs://" in message:
            logging.getLogger("ray.serve").error(message)
            raise ApiError(status, "The engine failed. The service's log has the cause.")
        raise ApiError(
            status, message, error.get("param"), "context_length_exceeded" if _TOO_LONG.search(message) else None
        )
    for message in (choice.get("message") or choice.get("delta") or {} for choice in body["choices"]):
        if message.get("reasoning"):
            message["reasoning_content"] = message["reasoning"]
    return body


def _chunks(output: Any) -> list[dict[str, Any]]:
    """Return the chunks in a batch of vLLM's server-sent events."""
    chunks = []
    for event in output if isinstance(output, list) else [output]:
        if not isinstance(event, str):
            chunks.append(_whole(event.model_dump()))
        elif (data := event.removeprefix("data:").strip()) != "[DONE]":
            chunks.append(_whole(json.loads(data)))
    return chunks
