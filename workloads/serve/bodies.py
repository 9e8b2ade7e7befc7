"""The bodies of OpenAI requests, and its shape of error."""

import json
from collections.abc import Iterable
from typing import Annotated, Any, ClassVar, Literal, Self, TypeVar

from fastapi.responses import JSONResponse
from pydantic import AfterValidator, BaseModel, BeforeValidator, Field, ValidationError, model_validator

MOST_CHOICES = 64
_MOST_LOGPROBS = 20
_LEAST_BODY_LIMIT, _BODY_BYTES_PER_TOKEN = 4 * 2**20, 64
_UNKNOWN = "is not an option of sliceyard's own engine; check its spelling, or leave it out"
_UNSUPPORTED = "not supported by sliceyard's own engine; leave it out"
LIMIT_OF_OWN = f"{_UNSUPPORTED}. If the stack serves with vLLM, which has this option, it is only a rehearsal's limit"
# vLLM takes these, and its sampler for TPUs has no use for them.
NOT_SAMPLED = ("frequency_penalty", "presence_penalty", "repetition_penalty", "logit_bias", "min_p")
# vLLM has these, and our engine does not.
VLLM_ONLY = (
    *("prompt_logprobs", "echo", "response_format", "structured_outputs", "min_tokens"),
    *("ignore_eos", "stop_token_ids", "include_stop_str_in_output", "skip_special_tokens", "add_generation_prompt"),
    "continue_final_message",
)
_WHY_REFUSED = dict.fromkeys(VLLM_ONLY, LIMIT_OF_OWN) | dict.fromkeys(
    NOT_SAMPLED, f"{_UNSUPPORTED}. vLLM has it on GPUs, but not on TPUs"
)
# For each type of content part that is text, the key that holds it.
_TEXT_PARTS = {"text": "text", "input_text": "text", "output_text": "text", "refusal": "refusal"}


class ApiError(Exception):
    def __init__(self, status: int, message: str, param: str | None = None, code: str | None = None) -> None:
        super().__init__(status, message, param, code)  # All of them, so that it can be sent from a replica.
        kind = "rate_limit_error" if status == 429 else "server_error" if status >= 500 else "invalid_request_error"
        self.status = status
        self.body = {"error": {"message": message, "type": kind, "param": param, "code": code}}

    @classmethod
    def of_option(cls, param: str, reason: object, code: str | None = None) -> Self:
        """Make the 400 that names an option and what is wrong with it."""
        return cls(400, f"{param}: {reason}", param, code)

    @classmethod
    def of_model(cls, shown: str, models: Iterable[str]) -> Self:
        """Make the 404 for a model that is not served."""
        return cls(404, f"There is no model {shown}; choose from {', '.join(models)}.", "model", "model_not_found")

    def response(self) -> JSONResponse:
        return JSONResponse(self.body, self.status, {"Retry-After": "1"} if self.status in (429, 503) else None)


class _Body(BaseModel, extra="forbid", allow_inf_nan=False, strict=True):
    """A part of a request. An option that the engine lacks is refused, unless it is null or has no effect."""

    IDLE: ClassVar[dict[str, list[Any]]] = {}
    """Options that the engine lacks, each with the values that have no effect and so are accepted."""

    @classmethod
    def without_idle(cls, given: dict[str, Any]) -> dict[str, Any]:
        return {
            key: value
            for key, value in given.items()
            if value is not None and not any(_is_same(value, idle) for idle in cls.IDLE.get(key, ()))
        }

    @model_validator(mode="before")
    @classmethod
    def _without_idle_options(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            return given
        options = cls.without_idle(given)
        # One unknown key is enough to refuse, and an error for each of a large body's would take much memory.
        for key in [key for key in options if key not in cls.__pydantic_fields__][1:]:
            del options[key]
        return options


def _is_same(value: Any, other: Any) -> bool:
    """Compare as JSON does, where false is not 0."""
    return value == other and isinstance(value, bool) == isinstance(other, bool)


def _whole(value: Any) -> Any:
    """Turn 4.0 into 4, since JSON has one type of number."""
    return int(value) if isinstance(value, float) and value.is_integer() else value


def _joined(content: Any) -> Any:
    """Turn a list of text parts into one text, as vLLM does."""
    if not isinstance(content, list):
        return content
    if not content:
        raise ValueError("is an empty list; give a text, or at least one part")
    return "\n".join(map(_text_of, content))


def _text_of(part: Any) -> str:
    key = isinstance(part, dict) and _TEXT_PARTS.get(str(part.get("type", "text")))
    if not key or not isinstance(part.get(key), str):
        raise ValueError('only parts of text are supported, as {"type": "text", "text": "..."}')
    return part[key]


def _listed(value: Any) -> Any:
    """Wrap one text, or one list of tokens, in a list."""
    is_tokens = isinstance(value, list) and bool(value) and isinstance(value[0], int)
    return [value] if isinstance(value, str) or is_tokens else value


def _few_labels(metadata: Any) -> Any:
    """Count the labels before each is checked, since pydantic would keep an error for every one."""
    if isinstance(metadata, dict) and len(metadata) > 16:
        raise ValueError("may have 16 keys at most")
    return metadata


def _unconstrained(value: Any) -> Any:
    """Refuse a value that asks for constrained decoding: a strict tool, or a call that must be made."""
    if value is True or value == "required" or isinstance(value, dict):
        raise ValueError(f"constrained decoding is {LIMIT_OF_OWN}")
    return value


def _check_arguments(text: str) -> str:
    try:
        is_object = isinstance(json.loads(text or "{}"), dict)
    except (ValueError, RecursionError):
        is_object = False
    if not is_object:
        raise ValueError("is not a JSON object")
    return text or "{}"


_Integer = Annotated[int, Field(ge=-(2**63), lt=2**63), BeforeValidator(_whole)]
_Count = Annotated[int, Field(ge=1, lt=2**63), BeforeValidator(_whole)]
_Stop = Annotated[str, Field(min_length=1, max_length=1024)]
_Metadata = dict[Annotated[str, Field(max_length=64)], Annotated[str, Field(max_length=512)]]
_Tokens = Annotated[list[int], Field(fail_fast=True)]


_Likeliest = Annotated[int, Field(ge=0, le=_MOST_LOGPROBS), BeforeValidator(_whole)]


class _Function(_Body):
    name: str
    description: str | None = None
    parameters: dict[str, Any] | None = None
    strict: Annotated[Literal[False], BeforeValidator(_unconstrained)] | None = None


class _Tool(_Body):
    type: Literal["function"] = "function"
    function: _Function


class _Called(_Body):
    name: str
    arguments: Annotated[str, AfterValidator(_check_arguments)]


class _Call(_Body):
    id: str
    type: Literal["function"] = "function"
    function: _Called
    index: int | None = None
    """A call that a client has put together from a stream keeps this."""

    def for_template(self) -> dict[str, Any]:
        function = {"name": self.function.name, "arguments": json.loads(self.function.arguments)}
        return {"id": self.id, "type": self.type, "function": function}


class _Message(_Body):
    # A response's message has these, and clients send it back as it came.
    IDLE = {"annotations": [[]], "tool_calls": [[]]}

    role: Literal["system", "developer", "user", "assistant", "tool"]
    content: Annotated[str | None, BeforeValidator(_joined)] = None
    name: str | None = None
    tool_calls: Annotated[list[_Call], Field(fail_fast=True)] | None = None
    tool_call_id: str | None = None
    refusal: str | None = None
    reasoning_content: str | None = None
    reasoning: str | None = None
    """vLLM's name for `reasoning_content`."""

    @model_validator(mode="after")
    def _check_texts(self) -> Self:
        replied = self.refusal or self.reasoning or self.reasoning_content or self.tool_calls
        if replied and self.role != "assistant":
            raise ValueError("only an assistant's message may have a refusal, reasoning or tool calls")
        if (self.role == "tool") != (self.tool_call_id is not None):
            raise ValueError("a tool's message needs a tool_call_id, and no other may have one")
        if self.content is None and not replied:
            raise ValueError("has no content")
        if self.reasoning and self.reasoning_content not in (None, "", self.reasoning):
            raise ValueError("its reasoning and reasoning_content differ; give one of them")
        return self

    def for_template(self) -> dict[str, Any]:
        """Return the message as a chat template takes it. A refusal is a text that the assistant wrote."""
        turn = {
            "role": self.role.replace("developer", "system"),
            "content": "\n".join(filter(None, (self.content, self.refusal))),
            "name": self.name,
            "tool_calls": self.tool_calls and [call.for_template() for call in self.tool_calls],
            "tool_call_id": self.tool_call_id,
            "reasoning_content": self.reasoning or self.reasoning_content,
        }
        return {key: text for key, text in turn.items() if text is not None}


class _StreamOptions(_Body):
    IDLE = {"include_obfuscation": [False], "continuous_usage_stats": [False]}

    include_usage: bool = False


class Generation(_Body):
    IDLE = {
        "frequency_penalty": [0],
        "presence_penalty": [0],
        "logit_bias": [{}],
        "logprobs": [False],
        "echo": [False],
        "response_format": [{"type": "text"}],
        # vLLM's own options, at its defaults.
        "min_p": [0],
        "repetition_penalty": [1],
        "length_penalty": [1],
        "min_tokens": [0],
        "stop_token_ids": [[]],
        "ignore_eos": [False],
        "include_stop_str_in_output": [False],
        "skip_special_tokens": [True],
        "use_beam_search": [False],
    }

    model: str
    max_tokens: _Count | None = None
    temperature: float = Field(default=1, ge=0, le=2)
    top_p: float = Field(default=1, ge=0, le=1)
    top_k: Annotated[int, Field(ge=-1, lt=2**63), BeforeValidator(_whole)] = 0
    seed: _Integer | None = None
    n: Annotated[int, Field(ge=1, le=MOST_CHOICES), BeforeValidator(_whole)] = 1
    stop: Annotated[list[_Stop], Field(max_length=16, fail_fast=True), BeforeValidator(_listed)] = []
    stream: bool = False
    stream_options: _StreamOptions = _StreamOptions()
    user: str | None = None

    @property
    def likeliest(self) -> int | None:
        """Return how many of the likeliest tokens to report at each place, or None for no log-probabilities."""
        return None


class Chat(Generation):
    IDLE = Generation.IDLE | {
        "store": [False],
        "top_logprobs": [0],
        "functions": [[]],
        "function_call": ["none"],
        "modalities": [["text"]],
        "service_tier": ["auto", "default"],
        "verbosity": ["medium"],
        "prompt_cache_options": [{}],
        "prompt_cache_retention": ["in_memory"],
        # vLLM's own options, at its defaults.
        "add_generation_prompt": [True],
        "continue_final_message": [False],
    }

    messages: list[_Message] = Field(min_length=1, fail_fast=True)
    max_completion_tokens: _Count | None = None
    chat_template_kwargs: dict[str, Any] = {}
    reasoning_effort: Literal["none"] | None = None
    tools: Annotated[list[_Tool], Field(min_length=1, max_length=128, fail_fast=True)] | None = None
    tool_choice: Annotated[Literal["none", "auto"], BeforeValidator(_unconstrained)] | None = None
    parallel_tool_calls: bool = True
    logprobs: bool = False
    top_logprobs: _Likeliest = 0
    # Like `user`, these label a request and change no reply.
    metadata: Annotated[_Metadata, BeforeValidator(_few_labels)] = {}
    prompt_cache_key: str | None = None
    safety_identifier: str | None = None

    @property
    def likeliest(self) -> int | None:
        return self.top_logprobs if self.logprobs else None

    @property
    def template_variables(self) -> dict[str, Any]:
        """Return what the request sets for the chat template. As in vLLM, null and "auto" set nothing."""
        given = {name: value for name, value in self.chat_template_kwargs.items() if value not in (None, "auto")}
        return ({"reasoning_effort": "none", "enable_thinking": False} if self.reasoning_effort else {}) | given


class Completion(Generation):
    IDLE = Generation.IDLE | {"best_of": [1], "suffix": [""]}

    prompt: Annotated[list[str | _Tokens], Field(min_length=1, fail_fast=True), BeforeValidator(_listed)]
    max_tokens: _Count | None = 16
    logprobs: _Likeliest | None = None
    echo: bool = False

    @property
    def likeliest(self) -> int | None:
        return self.logprobs


def check_seed(seed: object, temperature: object) -> None:
    """Refuse a seed for sampling, as vLLM does on TPUs."""
    if seed is not None and temperature != 0:
        raise ApiError.of_option("seed", "vLLM on TPUs takes none unless temperature is 0; leave it out")


G = TypeVar("G", bound=Generation)


def body_limit(max_tokens: int) -> int:
    return max(_LEAST_BODY_LIMIT, max_tokens * _BODY_BYTES_PER_TOKEN)


def parse_body(content: bytes, kind: type[G]) -> G:
    """Return a request's body as a `kind`, or raise the ApiError that names its first fault."""
    try:
        body = kind.model_validate_json(content)
    except ValidationError as error:
        raise _first_fault(error) from None
    if body.stream_options.model_fields_set and not body.stream:
        raise ApiError.of_option("stream_options", "applies only with stream: true; leave it out")
    if isinstance(body, Chat) and body.tool_choice == "auto" and not body.tools:
        raise ApiError.of_option("tool_choice", "applies only with tools; leave it out")
    if isinstance(body, Chat) and body.top_logprobs and not body.logprobs:
        raise ApiError.of_option("top_logprobs", "applies only with logprobs: true; add that")
    return body


def _first_fault(error: ValidationError) -> ApiError:
    first = error.errors()[0]
    reason = _UNKNOWN if first["type"] == "extra_forbidden" else first["msg"].removeprefix("Value error, ")
    param = ".".join(map(str, first["loc"]))[:200]
    reason = _WHY_REFUSED.get(param, reason)
    return ApiError.of_option(param, reason) if param else ApiError(400, f"body: {reason}")
