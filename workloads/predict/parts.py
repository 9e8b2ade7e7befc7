"""The input cut into parts, each answered and written whole. That is how every row comes out exactly once.

Parts are cut the same way every time, so a job that starts again answers only those that have no output yet.
"""

import itertools
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from upath import UPath

from ...specs import storage
from ...specs.errors import InputError, Problem
from ...specs.work.jobs import CHECKPOINTS_FOLDER, PREDICTIONS_FILE, PredictJob
from ..conversations.conversation import CALLS, Conversation
from ..data.prompts import read_prompts
from ..message import CONVERSATION
from ..splits import read_split

Row = dict[str, Any]

IS_REPEAT = "isRepeat"
"""The key of a row whose prompt an earlier row has, and that gets no replies."""
_BATCHES_IN_A_PART = 4


def read_input(job: PredictJob) -> Iterator[Row]:
    """Yield the prompts of the job's source, or else the held-out rows."""
    if not (source := job.settings.source):
        yield from held_out_rows(job)
        return
    for where, prompt in read_prompts(source, source.rpartition("/")[2], saved_as=job.settings.saved_as):
        yield {"where": where, **({"prompt": prompt} if isinstance(prompt, list) else {"error": prompt.detail})}


def held_out_rows(job: PredictJob) -> Iterator[Row]:
    if job.conversations:
        stored = read_split(job.conversations, "held_out", [CONVERSATION], CONVERSATION)[CONVERSATION]
        return (row_of(Conversation.from_json(json.loads(it.as_py()))) for it in stored)
    return (json.loads(it.as_py()) for it in read_split(str(job.data), "held_out", ["pair"])["pair"])


def row_of(conversation: Conversation) -> Row:
    """Return a row that awaits a conversation's last reply. `expected` is its text, or a message that calls tools."""
    *prompt, reply = conversation.messages
    tools = {"tools": conversation.tools} if conversation.tools else {}
    return {"prompt": prompt, **tools, "expected": reply if reply.get(CALLS) else reply["content"]}


class Parts:
    def __init__(self, job: PredictJob) -> None:
        self._job = job
        self._folder = storage.locate(job.output) / CHECKPOINTS_FOLDER

    def _file(self, kind: str, part: int) -> Path | UPath:
        return self._folder / f"{kind}-{part:07}.jsonl"

    def cut(self, given: Iterator[Row]) -> tuple[int, list[int]]:
        """Write the input parts. Return their count and the unanswered ones. Raise InputError if there is no prompt."""
        settings = self._job.settings
        present = {path.name for path in self._folder.iterdir()} if self._folder.is_dir() else set()
        rows = ({"row": n, **row} for n, row in enumerate(itertools.islice(given, settings.max_prompts), 1))
        count, unanswered, is_usable, problems = 0, [], False, []
        while some := list(itertools.islice(rows, _BATCHES_IN_A_PART * settings.batch_size)):
            if not (self._file("output", count).name in present and self._is_answered(count, some)):
                self._write("input", count, some)
                unanswered.append(count)
            count += 1
            is_usable = is_usable or any("error" not in row for row in some)
            problems = problems or [Problem(row["where"], row["error"]) for row in some if "error" in row][:3]
        if not is_usable:
            raise InputError([Problem(str(settings.source), "holds no prompt"), *problems])
        return count, unanswered

    def _is_answered(self, part: int, rows: list[Row]) -> bool:
        """Return whether the part's output is whole, and answers these very rows."""
        try:
            answers = self.output(part)
        except ValueError:
            return False
        return [(it["row"], it.get("prompt")) for it in answers] == [(it["row"], it.get("prompt")) for it in rows]

    def output(self, part: int) -> list[Row]:
        return [json.loads(line) for line in self._file("output", part).read_bytes().split(b"\n")[:-1]]

    def input(self, part: int) -> list[Row]:
        return [json.loads(line) for line in self._file("input", part).read_bytes().splitlines()]

    def answer(self, part: int, rows: list[Row]) -> None:
        self._write("output", part, rows)

    def _write(self, kind: str, part: int, rows: list[Row]) -> None:
        text = "".join(f"{json.dumps(row, ensure_ascii=False)}\n" for row in rows)
        storage.write_bytes(self._file(kind, part), text.encode(errors="replace"))

    def join(self, count: int) -> Iterator[Row]:
        """Write the outputs in order to one file, yielding each row, and then remove the parts."""
        with storage.writing(storage.locate(self._job.output) / PREDICTIONS_FILE) as file:
            for part in range(count):
                file.write(content := self._file("output", part).read_bytes())
                yield from map(json.loads, content.splitlines())
        storage.remove(self._folder)
