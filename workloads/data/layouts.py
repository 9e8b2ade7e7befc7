"""From a row, in any layout that we know, to a pair."""

import os
from typing import Any, NamedTuple

from ...specs.errors import show
from .rows import Dropped

Message = dict[str, str]

_ROLES = ("system", "user", "assistant")
# Other layouts keep the prompt under these. Taking their replies as whole texts would invent prompts.
_OTHER_PROMPT_COLUMNS = ("question", "instruction", "input", "query", "conversations")


class Pair(NamedTuple):
    prompt: list[Message]
    chosen: str
    rejected: str


def read_pair(row: dict[str, Any]) -> tuple[str, Pair]:
    """The layout's name and the pair. Raises Dropped if the row holds none."""
    row = {key.strip().lower(): value for key, value in row.items()}
    _check_columns(row)
    prompt, chosen, rejected = row.get("prompt"), row["chosen"], row["rejected"]
    implicit = " (implicit prompt)" if "prompt" not in row else ""
    if isinstance(chosen, list) and isinstance(rejected, list):
        layout = "ultrafeedback" if "score_chosen" in row else f"TRL conversational{implicit}"
        pair = _from_conversations(prompt, _messages(chosen, "chosen"), _messages(rejected, "rejected"))
    else:
        layout = f"TRL standard{implicit}"
        chosen, rejected = _text(chosen, "chosen"), _text(rejected, "rejected")
        pair = _from_whole_texts(chosen, rejected) if implicit else Pair(_prompt(prompt), chosen, rejected)
    if row.get("system") and pair.prompt and pair.prompt[0]["role"] != "system":
        pair.prompt.insert(0, {"role": "system", "content": _text(row["system"], "system")})
    if row.get("score_chosen") is not None and row["score_chosen"] == row.get("score_rejected"):
        raise Dropped("tied", "the two replies have the same score")
    _check_pair(pair)
    return layout, pair


def _check_columns(row: dict[str, Any]) -> None:
    if {"completion", "label"} <= row.keys() and "chosen" not in row:
        raise Dropped("unpaired", "is unpaired (KTO) data; DPO needs a chosen and a rejected reply in each row")
    hides_prompt = "prompt" not in row and any(column in row for column in _OTHER_PROMPT_COLUMNS)
    if not {"chosen", "rejected"} <= row.keys() or (hides_prompt and not isinstance(row["chosen"], list)):
        raise Dropped("unknown layout", f"expected the columns prompt, chosen and rejected, found {show(list(row))}")


def _check_pair(pair: Pair) -> None:
    if not pair.prompt or pair.prompt[-1]["role"] != "user" or not pair.prompt[-1]["content"].strip():
        raise Dropped("no prompt", "no message from the user comes before the replies")
    for column in ("chosen", "rejected"):
        if not getattr(pair, column).strip():
            raise Dropped("empty", f"{column} is empty")
    if pair.chosen == pair.rejected:
        raise Dropped("identical", "chosen and rejected are the same")


def _text(value: Any, column: str) -> str:
    if value is None:
        raise Dropped("empty", f"{column} is null")
    if not isinstance(value, str):
        raise Dropped("malformed", f"expected text in {column}, found {show(value)}")
    try:
        value.encode()
    except UnicodeEncodeError:
        raise Dropped("not UTF-8", f"{column} is not valid text; save the file as UTF-8") from None
    return value


def _messages(values: list[Any], column: str) -> list[Message]:
    messages = []
    for value in values:
        role = str(value.get("role")).lower() if isinstance(value, dict) else None
        if role == "tool" or (role and value.get("tool_calls")):
            raise Dropped("tool use", f"{column} holds a tool call, which is not supported")
        if role not in _ROLES:
            raise Dropped("malformed", f"expected {{role, content}} messages in {column}, found {show(value)}")
        messages.append({"role": role, "content": _text(value.get("content"), column)})
    return messages


def _prompt(value: Any) -> list[Message]:
    if isinstance(value, list):
        return _messages(value, "prompt")
    return [{"role": "user", "content": _text(value, "prompt")}]


def _from_conversations(prompt: Any, chosen: list[Message], rejected: list[Message]) -> Pair:
    if not (chosen and rejected and chosen[-1]["role"] == rejected[-1]["role"] == "assistant"):
        raise Dropped("empty", "chosen and rejected must each end with a message from the assistant")
    shared = chosen[:-1]
    if shared != rejected[:-1]:
        raise Dropped("diverging", "the two conversations differ before their last message")
    if not shared:
        shared = [] if prompt is None else _prompt(prompt)
    elif isinstance(prompt, list) and shared[: len(prompt)] != _prompt(prompt):
        shared = _prompt(prompt) + shared
    return Pair(shared, chosen[-1]["content"], rejected[-1]["content"])


def _from_whole_texts(chosen: str, rejected: str) -> Pair:
    if chosen.lstrip().startswith("Human:"):
        return _from_conversations(None, _dialogue(chosen), _dialogue(rejected))
    # The prompt is what the texts share, back to a word's end. The space belongs to the replies.
    end = len(os.path.commonprefix([chosen, rejected]))
    while end and not all(text[end : end + 1].isspace() or end == len(text) for text in (chosen, rejected)):
        end -= 1
    if chosen == rejected:
        raise Dropped("identical", "chosen and rejected are the same")
    return Pair([{"role": "user", "content": chosen[:end]}], chosen[end:], rejected[end:])


def _dialogue(text: str) -> list[Message]:
    """hh-rlhf writes a whole conversation as one text. It is split by turns, never inside one."""
    messages = []
    for exchange in f"\n\n{text.lstrip()}".split("\n\nHuman:")[1:]:
        question, *replies = exchange.split("\n\nAssistant:")
        messages.append({"role": "user", "content": question.strip()})
        messages += [{"role": "assistant", "content": reply.strip()} for reply in replies]
    return messages
