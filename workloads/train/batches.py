"""The batches of a run. They depend on the data and the seed alone, so every host builds the same ones.

Examples are packed side by side into rows of one width.
A batch takes as many passes over such rows as it needs. So little is padding, and one shape is compiled.
"""

import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from .examples import Batch, Layout

_LENGTH_STEP = 8
_STRETCHES = (1, 1.25, 1.5, 2, 3, 4)
_BATCHES_TRIED = 16


class Packer(NamedTuple):
    layout: Layout
    batch_size: int
    rows: int
    """The rows in one pass: one for each group of devices that shares a batch."""
    width: int
    targets: int
    """The tokens of replies that a row may hold. Logits are computed for these alone."""

    @classmethod
    def fit(
        cls, layout: Layout, tables: Sequence[pa.Table], order: Iterable[np.ndarray], batch_size: int, rows: int
    ) -> "Packer":
        """Return the packer that holds any example of the tables, and costs least on the first one's first batches."""
        sizes = [layout.sizes(table) for table in tables]
        longest, most_targets = np.concatenate(sizes).max(axis=0)
        tokens, targets = sizes[0].sum(axis=0)
        widths = [_rounded(stretch * longest) for stretch in _STRETCHES]
        shapes = [
            cls(layout, batch_size, rows, width, _rounded(max(most_targets, room * width * targets / tokens)))
            for width in widths
            for room in (1, 1.15, 1.3)
        ]
        batches = [sizes[0][batch] for batch in itertools.islice(order, 1 + _BATCHES_TRIED * 16 // max(16, batch_size))]
        return min(shapes, key=lambda shape: sum(map(shape._cost, batches)))

    def _cost(self, sizes: np.ndarray) -> float:
        """Estimate a batch's cost, in tokens: the layers with their attention, the logits, and reading the weights."""
        passes = math.ceil(len(self._assign(sizes)) / self.rows)
        return passes * (self.width * (1 + self.width / 4096) + self.targets / 4 + 32)

    def _assign(self, sizes: np.ndarray) -> list[list[int]]:
        """Return the examples of each row. The longest goes first, into the first row that has room."""
        rows: list[list[int]] = [[] for _ in sizes]
        room = np.tile([self.width, self.targets], (len(sizes), 1))
        for pair in np.argsort(-sizes[:, 0], kind="stable"):
            row = (room >= sizes[pair]).all(axis=1).argmax()
            rows[row].append(int(pair))
            room[row] -= sizes[pair]
        return [row for row in rows if row]

    def __call__(self, table: pa.Table, chosen_rows: Sequence[int] | np.ndarray) -> Batch:
        laid_out = [self.layout(table, int(row), index) for index, row in enumerate(chosen_rows)]
        shape = (self.rows, math.ceil(self.batch_size / self.rows))
        lengths, padding = [self.width] * 4 + [self.targets] * 3, Batch(0, 0, -1, 0, 0, 0, -1)
        batch = Batch(*(np.full((*shape, n), fill, np.int32) for n, fill in zip(lengths, padding, strict=True)))
        for number, members in enumerate(self._assign(np.array([(len(p.tokens), len(p.targets)) for p in laid_out]))):
            pairs = [laid_out[member] for member in members]
            starts = np.cumsum([0] + [len(pair.tokens) for pair in pairs[:-1]])
            moved = [pair._replace(sources=pair.sources + start) for pair, start in zip(pairs, starts, strict=True)]
            for array, pieces in zip(batch, zip(*moved, strict=True), strict=True):
                values = np.concatenate(pieces)
                array[number % self.rows, number // self.rows, : len(values)] = values
        return batch


def _rounded(length: float) -> int:
    return math.ceil(length / _LENGTH_STEP) * _LENGTH_STEP


def training_order(pairs: int, batch_size: int, seed: int) -> Iterator[np.ndarray]:
    """Yield the rows for each step, without end. A batch that crosses an epoch's end is filled from the next epoch."""
    random = np.random.default_rng(seed)
    waiting = np.empty(0, np.int64)
    while True:
        while len(waiting) < batch_size:
            waiting = np.concatenate([waiting, random.permutation(pairs)])
        yield waiting[:batch_size]
        waiting = waiting[batch_size:]
