"""The cases to evaluate on: each a prompt, perhaps with the expected reply or with a pair of replies."""

import json
import math
from collections.abc import Iterator
from typing import Any

from ...specs.work.jobs import EvaluateJob
from ..conversations.reading import Reader
from ..conversations.tools import read_tools
from ..data.columns import AmbiguousError
from ..data.drops import Dropped
from ..data.layouts import find_fields, read_pair
from ..data.names import plain
from ..data.prompts import prompt_of
from ..data.rows import read_rows
from ..data.tokens import text_hash
from ..predict.parts import IS_REPEAT, Row, held_out_rows, row_of

_EXPECTED = ("output", "expected", "expectedoutput", "expectedanswer", "reference", "target", "groundtruth", "answer")
_ONLY_A_PROMPT = ("no reply", "unknown layout", "empty")


def read_cases(job: EvaluateJob) -> Iterator[Row]:
    """Yield the rows of the source, or else of the held-out split. A prompt that has come before is marked so."""
    seen = set()
    for row in _of_file(job) if job.settings.source else held_out_rows(job):
        key = "prompt" in row and text_hash(json.dumps([row["prompt"], row.get("tools")]))
        yield row | {IS_REPEAT: True} if key and key in seen and "chosen" in row else row
        seen.add(key)


def _of_file(job: EvaluateJob) -> Iterator[Row]:
    source = str(job.settings.source)
    reader = Reader(source, name := source.rpartition("/")[2])
    try:
        for where, content in read_rows(source, name, reader.finder, job.settings.saved_as, bare="prompt"):
            try:
                if isinstance(content, Dropped):
                    raise content
                yield {"where": where} | _case(content, reader)
            except Dropped as dropped:
                yield {"where": where, "error": dropped.detail}
    finally:  # `maxPrompts` stops before the file's end.
        reader.finder.remarks.finish()


def _case(row: dict[str, Any], reader: Reader) -> Row:
    try:
        if reader.is_pair(find_fields(row, reader.finder)):
            return read_pair(row, reader.finder)[1].as_json()
    except (Dropped, AmbiguousError) as error:
        reader.finder.remarks.count(f"only the prompt is read, since the pair is {getattr(error, 'reason', 'unclear')}")
        return {"prompt": prompt_of(row, reader.finder)}
    try:
        return row_of(reader.read(_with_completion(row))[1])
    except Dropped as dropped:
        if dropped.reason not in _ONLY_A_PROMPT:
            raise
    others = type(row)({key: it for key, it in row.items() if key != "tools"})
    tools = read_tools(row.get("tools"), "tools")
    return {"prompt": prompt_of(others, reader.finder)} | ({"tools": tools} if tools else {})


def _with_completion(row: dict[str, Any]) -> dict[str, Any]:
    """Return the row with a column such as `expected` under the name `output`, and a number in it as text."""
    names = {plain(key): key for key in row}
    if not (column := next((names[name] for name in _EXPECTED if name in names), None)):
        return row
    if isinstance(value := row[column], list) and not all(isinstance(it, dict) for it in value):
        raise Dropped("malformed", f"{column} is a list; give one expected reply, as text")
    is_number = isinstance(value, int | float) and math.isfinite(value)
    others = {key: it for key, it in row.items() if key != column}
    return type(row)(others | {"output": json.dumps(value) if is_number else value})
