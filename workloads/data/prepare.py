"""The `data` stage: Ray Data reads and tokenizes the pairs, and writes them as Parquet, by split."""

import functools
import itertools
import json
from collections import Counter
from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import ray.data
from huggingface_hub import hf_hub_download

from ...specs import storage
from ...specs.errors import InputError
from ...specs.jobs import PAIRS_FOLDER, DataJob, Model
from ...specs.workloads import source_kind
from ..entry import Reporter
from ..model import files
from ..model.chat import ChatFormat
from .layouts import Pair
from .pairs import Tally, read_pairs
from .rows import Dropped
from .tokens import tokenize

_BATCH_ROWS = 1024
_SAMPLE_PROMPTS = 3
_PARTS = ("prompt", "chosen", "rejected")
_NOTES = pa.schema([(name, pa.string()) for name in ("where", "layout", "pair", "drop", "detail")])
_TOKENS = pa.schema(
    [(f"{part}_ids", pa.list_(pa.int32())) for part in _PARTS]
    + [(f"cut_{part}", pa.bool_()) for part in _PARTS]
    + [("prompt_hash", pa.int64()), ("pair_hash", pa.int64())]
)


def prepare(job: DataJob, reporter: Reporter) -> dict[str, Any]:
    reporter.progress("reading and tokenizing")
    context = ray.data.DataContext.get_current()
    context.enable_progress_bars = False
    context.raise_original_map_exception = True

    names = job.dataset.files
    # A sample is the first rows, so one task reads it. Otherwise each file has its own.
    groups = [names] if job.settings.max_pairs else [(name,) for name in names]
    rows: Any = ray.data.from_items([{"files": json.dumps(group)} for group in groups])
    rows = rows.map_batches(_read, fn_args=[job], batch_size=1)
    if not job.settings.max_pairs:  # One large file then keeps many CPUs busy.
        rows = rows.materialize().repartition(target_num_rows_per_block=8 * _BATCH_ROWS)
    rows = rows.map_batches(_tokenize, fn_args=[job], batch_size=_BATCH_ROWS, batch_format="pyarrow")
    rows = rows.materialize()

    tally, cuts, prompt_hashes, first_prompts = _count(rows)
    tally.require(2, job.dataset.source)
    threshold = _held_out_threshold(prompt_hashes, job)
    reporter.progress("writing")
    folder = storage.locate(job.output) / PAIRS_FOLDER
    storage.remove(folder)
    rows = rows.map_batches(_assign_split, fn_args=[threshold], batch_size=None, batch_format="pyarrow")
    path, filesystem = storage.for_arrow(str(folder))
    rows.write_parquet(path, filesystem=filesystem, partition_cols=["split"])

    held_out_pairs = int((prompt_hashes <= threshold).sum())
    return {
        "pairs": tally.kept,
        "trainPairs": tally.kept - held_out_pairs,
        "heldOutPairs": held_out_pairs,
        **tally.summary(),
        "truncated": {part: cuts[part] for part in _PARTS},
        "samplePrompts": [json.loads(pair)["prompt"] for key, pair in first_prompts if key <= threshold],
    }


@functools.cache
def _chat_format(model_json: str) -> ChatFormat:
    model = Model.model_validate_json(model_json)
    return ChatFormat(files.fetch(model, weights=False), model.name)


def _read(batch: dict[str, Any], job: DataJob) -> Iterator[pa.Table]:
    def notes() -> Iterator[dict[str, str]]:
        for name in json.loads(batch["files"][0]):
            location = name
            if source_kind(job.dataset.source) == "hub":
                source, revision = job.dataset.source, job.dataset.revision
                location = hf_hub_download(source, name, repo_type="dataset", revision=revision)
            for where, read in read_pairs(location, name):
                if isinstance(read, Dropped):
                    yield {"where": where, "drop": read.reason, "detail": read.detail}
                else:
                    yield {"where": where, "layout": read[0], "pair": json.dumps(read[1]._asdict())}

    wanted = itertools.islice(notes(), job.settings.max_pairs)
    while some := list(itertools.islice(wanted, _BATCH_ROWS)):
        yield pa.Table.from_pylist(some, _NOTES)


def _tokenize(batch: pa.Table, job: DataJob) -> pa.Table:
    rows, chat = batch.to_pylist(), _chat_format(job.model.model_dump_json())
    for row in rows:
        try:
            if row["pair"]:
                row |= tokenize(Pair(**json.loads(row["pair"])), chat, job.settings)
        except Dropped as dropped:
            row |= {"drop": dropped.reason, "detail": dropped.detail}
    return pa.Table.from_pylist(rows, pa.unify_schemas([_NOTES, _TOKENS]))


def _count(rows: Any) -> tuple[Tally, Counter[str], np.ndarray, list[tuple[int, str]]]:
    """The tally, the cuts by part, each pair's prompt hash, and pairs for the few lowest of those."""
    tally, cuts, prompt_hashes = Tally(), Counter[str](), []
    lowest: dict[int, str] = {}
    columns = [*_NOTES.names, "prompt_hash", *(f"cut_{part}" for part in _PARTS)]
    for batch in rows.iter_batches(batch_size=None, batch_format="pyarrow"):
        for row in batch.select(columns).to_pylist() if batch.num_rows else []:
            if row["drop"]:
                tally.drop(row["where"], Dropped(row["drop"], row["detail"]))
            else:
                tally.keep(row["layout"])
                cuts.update(part for part in _PARTS if row[f"cut_{part}"])
                prompt_hashes.append(row["prompt_hash"])
                lowest[row["prompt_hash"]] = row["pair"]
        lowest = dict(sorted(lowest.items())[:_SAMPLE_PROMPTS])
    return tally, cuts, np.array(prompt_hashes, np.int64), list(lowest.items())


def _held_out_threshold(prompt_hashes: np.ndarray, job: DataJob) -> int:
    """Prompts whose hash is at most this are held out, so no prompt is on both sides."""
    distinct = np.unique(prompt_hashes)
    if len(distinct) < 2:
        raise InputError.at(job.dataset.source, "has one prompt only; a second is needed to hold out")
    return int(distinct[max(1, int(len(distinct) * job.settings.held_out_fraction)) - 1])


def _assign_split(batch: pa.Table, threshold: int) -> pa.Table:
    kept = batch.filter(pc.field("drop").is_null())
    splits = np.where(kept["prompt_hash"].to_numpy() <= threshold, "held_out", "train")
    columns = ["pair", "pair_hash", *(f"{part}_ids" for part in _PARTS)]
    return kept.select(columns).append_column("split", pa.array(splits, pa.string()))
