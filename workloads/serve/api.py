"""The OpenAI routes of the CPU engine: models, and chat completions."""

import time
import uuid
from typing import TYPE_CHECKING, Annotated, Any, Literal

from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from pydantic import BaseModel, Field

from ...specs.errors import show

if TYPE_CHECKING:
    from .engine import Engine


class _Message(BaseModel):
    role: Literal["system", "user", "assistant"]
    content: str = Field(max_length=4_000_000)


class _ChatRequest(BaseModel, extra="forbid"):
    """An option that the engine does not have is refused, never ignored."""

    model: str
    messages: list[_Message] = Field(min_length=1)
    max_tokens: Annotated[int, Field(ge=1)] | None = None
    max_completion_tokens: Annotated[int, Field(ge=1)] | None = None
    temperature: Annotated[float, Field(ge=0, le=2)] | None = None
    seed: int | None = None
    n: Literal[1] | None = None
    stream: Literal[False] | None = None
    user: str | None = None


def _error(status: int, message: str, param: str | None, code: str | None = None) -> JSONResponse:
    error = {"message": message, "type": "invalid_request_error", "param": param, "code": code}
    return JSONResponse({"error": error}, status)


def build_api(engine: "Engine") -> FastAPI:
    api = FastAPI(openapi_url=None)
    started = int(time.time())

    @api.exception_handler(RequestValidationError)
    def refuse(_: Request, error: RequestValidationError) -> JSONResponse:
        first = error.errors()[0]
        param = ".".join(map(str, first["loc"][1:])) or "body"
        reason = "not supported by the CPU engine" if first["type"] == "extra_forbidden" else first["msg"]
        return _error(400, f"{param}: {reason}", param)

    @api.get("/v1/models")
    def models() -> dict[str, Any]:
        data = [{"id": name, "object": "model", "created": started, "owned_by": "sliceyard"} for name in engine.models]
        return {"object": "list", "data": data}

    @api.post("/v1/chat/completions")
    def chat(request: _ChatRequest) -> JSONResponse:
        if request.model not in engine.models:
            message = f"There is no model {show(request.model)}; choose from {', '.join(engine.models)}."
            return _error(404, message, "model", "model_not_found")
        try:
            [prompt] = engine.chat.encode([engine.chat.render([m.model_dump() for m in request.messages])])
        except ValueError as error:
            return _error(400, f"messages: {error}", "messages")
        room = engine.max_tokens - len(prompt)
        limit = request.max_completion_tokens or request.max_tokens or max(room, 1)
        if limit > room:
            message = f"{len(prompt)} prompt and {limit} reply tokens exceed the limit of {engine.max_tokens}."
            return _error(400, message, "messages", "context_length_exceeded")
        temperature = 1.0 if request.temperature is None else request.temperature
        tokens = list(engine.generate(request.model, prompt, limit, temperature, request.seed))
        stopped = tokens[-1] in engine.chat.stop_tokens
        choice = {
            "index": 0,
            "message": {
                "role": "assistant",
                "content": engine.chat.decode(tokens[:-1] if stopped else tokens),
            },
            "finish_reason": "stop" if stopped else "length",
        }
        return JSONResponse(
            {
                "id": f"chatcmpl-{uuid.uuid4().hex}",
                "object": "chat.completion",
                "created": int(time.time()),
                "model": request.model,
                "choices": [choice],
                "usage": {
                    "prompt_tokens": len(prompt),
                    "completion_tokens": len(tokens),
                    "total_tokens": len(prompt) + len(tokens),
                },
            }
        )

    return api
