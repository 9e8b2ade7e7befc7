"""The batches of a run. They depend on the data and the seed alone, so every host builds the same ones."""

from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from ...specs import storage
from ...specs.jobs import PAIRS_FOLDER

_PARTS = ("prompt", "chosen", "rejected")
_LENGTH_STEP = 4

Batch = dict[str, np.ndarray]


def read_split(data: str, split: str) -> pa.Table:
    tables = []
    for path in (storage.locate(data) / PAIRS_FOLDER / f"split={split}").iterdir():
        if path.name.endswith(".parquet"):
            with path.open("rb") as file:
                tables.append(pq.read_table(file, columns=["pair_hash", *(f"{part}_ids" for part in _PARTS)]))
    return pa.concat_tables(tables).sort_by("pair_hash")


def _parts(table: pa.Table, row: int) -> list[np.ndarray]:
    """A pair's tokens, with any start that the replies share moved to the prompt. It cancels in the loss."""
    prompt, chosen, rejected = (table[f"{part}_ids"][row].values.to_numpy() for part in _PARTS)
    most = min(len(chosen), len(rejected)) - 1
    shared = next(iter(np.flatnonzero(chosen[:most] != rejected[:most])), most)
    return [np.concatenate([prompt, chosen[:shared]]), chosen[shared:], rejected[shared:]]


class Padder:
    """Pads every batch to one shape, so that the step is compiled once."""

    def __init__(self, *tables: pa.Table) -> None:
        lengths = np.array([[len(part) for part in _parts(t, row)] for t in tables for row in range(t.num_rows)])
        prompt, *replies = map(int, -(-lengths.max(axis=0) // _LENGTH_STEP) * _LENGTH_STEP)
        self.prompt_width, self.reply_width = prompt, max(replies)

    def __call__(self, table: pa.Table, rows: Sequence[int] | np.ndarray) -> Batch:
        """Prompts are padded on the left and replies on the right. Masks, not a pad id, mark the padding."""
        batch = {}
        pairs = [_parts(table, int(row)) for row in rows]
        for part, column in zip(_PARTS, zip(*pairs, strict=True), strict=True):
            width = self.prompt_width if part == "prompt" else self.reply_width
            ids, mask = np.zeros((2, len(rows), width), np.int32)
            for index, tokens in enumerate(column):
                span = slice(width - len(tokens), width) if part == "prompt" else slice(len(tokens))
                ids[index, span], mask[index, span] = tokens, 1
            batch |= {f"{part}_ids": ids, f"{part}_mask": mask}
        return batch


def training_order(pairs: int, batch_size: int, seed: int) -> Iterator[np.ndarray]:
    """Rows for each step, without end. A batch that crosses an epoch's end is filled from the next."""
    random = np.random.default_rng(seed)
    waiting = np.empty(0, np.int64)
    while True:
        while len(waiting) < batch_size:
            waiting = np.concatenate([waiting, random.permutation(pairs)])
        yield waiting[:batch_size]
        waiting = waiting[batch_size:]
