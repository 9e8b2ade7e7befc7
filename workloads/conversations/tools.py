"""Messages that call tools or answer them, and the tools' schemas, in the shapes that chat templates take."""

import json
from typing import Any

from ...specs.errors import show
from ..data.drops import Dropped
from ..data.literals import is_blank, structured
from ..data.messages import TOOL_KEYS, Dialect, read_text
from ..data.text import is_text
from ..message import Message
from .conversation import CALLS, WEIGHT

# Roles whose content is a call, as LLaMA-Factory and ms-swift write them.
_CALLING_ROLES = ("function_call", "tool_call")
_ANSWERING_ROLES = ("tool", "function", "observation", "ipython", "tool_response", "function_response")
_WEIGHT_KEYS = (WEIGHT, "loss_weight", "loss", "train")
_ANSWER_KEYS = ("name", "tool_call_id")


class ToolDialect(Dialect):
    """A reader of messages that also takes tool calls, their results, and a weight of 0 or 1."""

    def read(self, values: Any, column: str, speaker: str = "user") -> list[Message]:
        messages: list[Message] = []
        for message in super().read(values, column, speaker):
            # Some files give each call a message of its own. The model writes them in one turn.
            is_only_calls = message.keys() == {"role", "content", CALLS} and not message["content"]
            if is_only_calls and messages and messages[-1]["role"] == "assistant":
                messages[-1][CALLS] = [*messages[-1].get(CALLS, ()), *message[CALLS]]
            else:
                messages.append(message)
        return messages

    def _message(self, value: Any, column: str, speaker: str, is_last: bool) -> Message:
        if not isinstance(value, dict):
            return super()._message(value, column, speaker, is_last)
        fields = {key: it for key, it in value.items() if it is not None}
        role_key, content_key = self._keys_of(fields)
        role, content_key = str(fields.get(role_key)).strip().lower(), content_key or "content"
        own = _weight([fields.pop(key) for key in _WEIGHT_KEYS if key in fields], column)
        calls = [fields.pop(key) for key in TOOL_KEYS if key in fields]
        if role in _CALLING_ROLES:
            calls.append(fields.pop(content_key, None))
            fields[role_key] = "assistant"
        elif role in _ANSWERING_ROLES:
            own |= {"role": "tool"} | {key: read_text(fields.pop(key), column) for key in _ANSWER_KEYS if key in fields}
            fields |= {role_key: "user", content_key: _result_text(fields.get(content_key, ""))}
        if calls := [_call(it, column) for given in calls for it in _listed(given)]:
            own[CALLS] = calls
            fields.setdefault(content_key, "")
        message = super()._message(fields, column, speaker, is_last) | own
        if calls and message["role"] != "assistant":
            raise Dropped("malformed", f"{column} has a tool call in a message that is not the assistant's")
        return message if message["role"] == "assistant" else {key: it for key, it in message.items() if key != WEIGHT}


def _weight(given: list[Any], column: str) -> Message:
    if odd := [it for it in given if it not in (0, 1)]:
        raise Dropped("malformed", f"{column} has a message with the weight {show(odd[0])}; write 0 or 1")
    return {WEIGHT: 0} if 0 in given else {}


def _result_text(result: Any) -> Any:
    """Return a tool's result as text, unless it is text already, or a list of text parts."""
    is_parts = isinstance(result, list) and all(isinstance(it, dict) and it.get("type") == "text" for it in result)
    return result if isinstance(result, str) or (is_parts and result) else _as_json(result, "a tool's result")


def _listed(given: Any) -> list[Any]:
    given = structured(given)
    return given if isinstance(given, list) else [] if given == "" else [given]


def _call(given: Any, column: str) -> dict[str, Any]:
    call = structured(given)
    function = (call.get("function") or call) if isinstance(call, dict) else None
    if not isinstance(function, dict) or not isinstance(function.get("name"), str) or is_blank(function["name"]):
        raise Dropped("malformed", f"expected a tool call with a name and arguments in {column}, found {show(given)}")
    written = next((it for it in map(function.get, ("arguments", "parameters")) if not is_blank(it)), {})
    # OpenAI gives the arguments as text, and templates expect an object.
    arguments = structured(written) if isinstance(written, str) else _without_nulls(written)
    if not isinstance(arguments, dict):
        what = f"the arguments of {show(function['name'])} in {column}"
        raise Dropped("malformed", f"{what} are {show(written)}; write a JSON object")
    own = {"type": "function", "function": {"name": function["name"], "arguments": arguments}}
    return json.loads(_as_json(({"id": call["id"]} if call.get("id") else {}) | own, column))


def read_tools(given: Any, column: str) -> list[Any] | None:
    """Return the schemas of a `tools` column, each wrapped as OpenAI wraps it, or None if it has none."""
    tools = []
    for entry in [] if given is None or is_blank(given) else _listed(given):
        tool = _without_nulls(structured(entry))
        function = tool.get("function", tool) if isinstance(tool, dict) else None
        if not (isinstance(function, dict) and isinstance(function.get("name"), str)):
            raise Dropped("malformed", f"expected the schemas of tools in {column}, found {show(entry)}")
        function = {key: structured(it) if key == "parameters" else it for key, it in function.items() if key != "type"}
        tools.append({"type": "function", "function": function})
    return json.loads(_as_json(tools, column)) or None


def _without_nulls(value: Any) -> Any:
    """Return nested objects without their null keys. Parquet gives each object the keys of all the others."""
    if isinstance(value, dict):
        return {key: _without_nulls(it) for key, it in value.items() if it is not None}
    return [_without_nulls(it) for it in value] if isinstance(value, list) else value


def _as_json(value: Any, column: str) -> str:
    try:
        text = json.dumps(value, ensure_ascii=False, allow_nan=False)
    except (TypeError, ValueError) as error:
        raise Dropped("malformed", f"{column} holds a value that is not JSON: {error}") from None
    return text if is_text(text) else read_text(text, column)
