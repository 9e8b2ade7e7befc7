"""A data run's tasks: read files into blocks, tokenize each into a shard, and split the shards.

Workers run them, but the driver splits a lone shard itself.
"""

import contextlib
import functools
import itertools
import json
import posixpath
from collections import Counter
from collections.abc import Iterator, Sequence
from datetime import datetime
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from huggingface_hub import errors, hf_hub_download

from ...specs import storage
from ...specs.work.columns import DESCRIPTION_FILE
from ...specs.work.jobs import Model, SourceJob
from ...specs.work.settings import source_kind
from ..message import Message
from ..model import files
from ..model.chat import ChatFormat
from .content import Content
from .drops import Dropped
from .noting import collecting_notes
from .pairs import Tally, batches
from .tokens import markup_of

SHARDS_FOLDER = "shards"
SAMPLE_PROMPTS = 3
_NOTES_SUFFIX = ".notes"

# A row has either a layout and its content as JSON, or a drop.
_ROWS = pa.schema(
    [("file", pa.int32()), ("row", pa.int64())] + [(name, pa.string()) for name in ("where", "layout", "json", "drop")]
)


class Shard(NamedTuple):
    """All that the driver learns of a block of rows."""

    name: str
    """After its first row, so shards sort as the files do, and a task that runs again writes the same one."""
    tally: Tally
    remarks: Counter[str]
    """How many rows have each of the tokenizer's remarks."""
    prompt_hashes: np.ndarray
    lowest: dict[int, list[Message]]
    """The prompts with the lowest hashes."""


def read_files(numbers: Sequence[int], job: SourceJob, content: Content) -> Iterator[pa.Table]:
    def rows() -> Iterator[dict[str, Any]]:
        for file in numbers:
            name = job.dataset.files[file]
            for row, (where, read) in enumerate(content.read(_locate(name, job), name, job.settings)):
                if isinstance(read, Dropped):
                    yield {"file": file, "row": row, "where": where, "drop": json.dumps(read.args)}
                else:
                    text = json.dumps(read[1].as_json())
                    yield {"file": file, "row": row, "where": where, "layout": read[0], "json": text}

    with collecting_notes() as notes:
        for batch in batches(itertools.islice(rows(), job.settings.max_rows), _characters):
            yield pa.Table.from_pylist(batch, _ROWS)
    if notes:
        file = storage.locate(job.output) / SHARDS_FOLDER / f"{numbers[0]:06}{_NOTES_SUFFIX}"
        storage.write_bytes(file, json.dumps(notes).encode())


def read_notes(job: SourceJob) -> list[str]:
    """Return the notes that `read_files` has kept, in the order of the files."""
    kept = sorted((storage.locate(job.output) / SHARDS_FOLDER).glob(f"*{_NOTES_SUFFIX}"), key=str)
    return [note for file in kept for note in json.loads(file.read_bytes())]


def _characters(row: dict[str, Any]) -> int:
    return len(row.get("json") or "")


def _locate(name: str, job: SourceJob) -> str:
    if source_kind(job.dataset.source) != "hub":
        return name
    fetch = functools.partial(hf_hub_download, job.dataset.source, repo_type="dataset", revision=job.dataset.revision)
    with contextlib.suppress(errors.EntryNotFoundError):  # It lands beside the file, where the reader looks.
        fetch(posixpath.join(posixpath.dirname(name), DESCRIPTION_FILE))
    return str(fetch(name))


def _chat_format(job: SourceJob) -> ChatFormat:
    # Some templates write the date. That alone must not set these tokens apart from the earlier run's.
    made_at = job.earlier and job.earlier.made_at
    return _load_chat_format(job.model.model_dump_json(), job.settings.thinking, made_at and made_at.astimezone())


@functools.cache
def _load_chat_format(model_json: str, thinking: bool | None, now: datetime | None) -> ChatFormat:
    model = Model.model_validate_json(model_json)
    return ChatFormat(files.fetch(model, weights=False), model.name, thinking=thinking, now=now or datetime.now())


def write_shard(block: pa.Table, job: SourceJob, content: Content) -> Shard:
    tally, remarks = Tally(), Counter[str]()
    rows = (row for part in block.to_batches(max_chunksize=256) for row in part.to_pylist())
    shard = pa.concat_tables(_tokenize(batch, tally, remarks, job, content) for batch in batches(rows, _characters))
    name = f"{block['file'][0].as_py():06}-{block['row'][0].as_py():012}"
    buffer = pa.BufferOutputStream()
    with pa.ipc.new_stream(buffer, shard.schema, options=pa.ipc.IpcWriteOptions(compression="lz4")) as writer:
        writer.write_table(shard)
    storage.write_bytes(storage.locate(job.output) / SHARDS_FOLDER / name, buffer.getvalue().to_pybytes())

    hashes = shard["prompt_hash"].to_numpy()
    firsts = np.unique(hashes, return_index=True)[1][:SAMPLE_PROMPTS]
    items = {int(hashes[row]): content.from_json(json.loads(shard[content.noun][row].as_py())) for row in firsts}
    prompts = {key: it.prompt for key, it in items.items()}
    # The service is tried with these, and would put a templated one through its template again.
    lowest = {key: prompt for key, prompt in prompts.items() if not markup_of(_chat_format(job)).is_written(prompt[0])}
    return Shard(name, tally, remarks, hashes, lowest)


def _tokenize(
    rows: list[dict[str, Any]], tally: Tally, remarks: Counter[str], job: SourceJob, content: Content
) -> pa.Table:
    items = [content.from_json(json.loads(row["json"])) for row in rows if row["json"]]
    results = iter(content.tokenize(items, _chat_format(job), job.settings) if items else ())
    kept = []
    for row in rows:
        result = next(results) if row["json"] else Dropped(*json.loads(row["drop"]))
        if isinstance(result, Dropped):
            tally.drop(row["where"], result)
        else:
            tally.keep(row["layout"], content.cut_parts(result))
            remarks.update(result["remarks"])
            kept.append(result | {content.noun: row["json"]})
    hashes = [(f"{content.noun}_hash", pa.int64()), ("prompt_hash", pa.int64())]
    return pa.Table.from_pylist(kept, pa.schema([(content.noun, pa.string()), *hashes, *content.columns().items()]))


def split_shard(name: str, threshold: int, job: SourceJob, content: Content) -> None:
    """Prompts whose hash is at most `threshold` are held out."""
    run = storage.locate(job.output)
    shard = pa.ipc.open_stream((run / SHARDS_FOLDER / name).read_bytes()).read_all()
    is_held_out = pc.field("prompt_hash") <= threshold
    for split, wanted in (("held_out", is_held_out), ("train", ~is_held_out)):
        if (part := shard.filter(wanted).drop_columns("prompt_hash")).num_rows:
            buffer = pa.BufferOutputStream()
            pq.write_table(part, buffer)
            path = run / content.folder / f"split={split}" / f"{name}.parquet"
            storage.write_bytes(path, buffer.getvalue().to_pybytes())
