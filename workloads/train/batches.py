"""The batches of a run. They depend on the data and the seed alone, so every host builds the same ones.

Examples are packed side by side into rows, so little is padding. A batch takes as many passes over such rows as it
needs. A run has a few shapes of row, each compiled once, so a long example widens only the steps that it is in.
"""

import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from ...specs.work.sharding import WIDE_ENOUGH
from .examples import Batch, Layout

_STRETCHES = (1, 1.1, 1.2, 1.35, 1.5, 1.75, 2, 2.5, 3, 4)
_EXAMPLES_TRIED, _MOST_SHAPES = 512, 3
# The cost of compiling one more shape, in passes over a row. It is much the same on a CPU and on an accelerator.
_PASSES_IN_A_COMPILATION = 32
_PADDING = Batch(0, 0, -1, 0, 0, 0, -1)


class Shape(NamedTuple):
    width: int
    targets: int
    """The tokens of replies that a row may hold. Logits are computed for these alone."""

    @property
    def cost(self) -> float:
        """Estimate a pass's cost, in tokens: the layers with their attention, the logits, and reading the weights."""
        return self.width * (1 + self.width / 4096) + self.targets / 4 + 32

    def assign(self, sizes: np.ndarray) -> list[list[int]]:
        """Return the examples of each row. The longest goes first, into the first row that has room."""
        rows: list[list[int]] = [[] for _ in sizes]
        room = np.tile(self, (len(sizes), 1))
        for example in np.argsort(-sizes[:, 0], kind="stable"):
            row = (room >= sizes[example]).all(axis=1).argmax()
            rows[row].append(int(example))
            room[row] -= sizes[example]
        return [row for row in rows if row]


class Packer(NamedTuple):
    layout: Layout
    batch_size: int
    rows: int
    """The rows in one pass: one for each group of devices that shares a batch."""
    shapes: tuple[Shape, ...] = ()

    def fit(self, sizes: Sequence[np.ndarray], order: Iterable[np.ndarray], steps: int, block: int) -> "Packer":
        """Return a packer with the shapes that cost least on the first batches, and whose widths `block` divides.

        `sizes` are those of each split's examples, the training split's first. One of the shapes holds any of them.
        """
        batches = [sizes[0][it] for it in itertools.islice(order, 1 + _EXAMPLES_TRIED // max(16, self.batch_size))]
        share, most = sizes[0][:, 1].sum() / sizes[0][:, 0].sum(), np.concatenate(sizes).max(axis=0)
        usual = np.quantile([it.max(axis=0) for it in batches], (0.5, 0.9), axis=0)

        def shapes_for(longest: np.ndarray) -> list[Shape]:
            widths = {_rounded(max(longest[0], min(it * longest[0], WIDE_ENOUGH)), block) for it in _STRETCHES}
            rooms = itertools.product(sorted(widths), (1, 1.15, 1.3))
            return [Shape(width, _rounded(max(longest[1], room * width * share), 8)) for width, room in rooms]

        widest, others = shapes_for(most), [shape for it in usual for shape in shapes_for(it)]
        costs = {it: np.array([self._cost(it, batch) for batch in batches]) for it in dict.fromkeys(widest + others)}

        def run_cost(shapes: tuple[Shape, ...]) -> float:
            compiling = _PASSES_IN_A_COMPILATION * sum(it.cost for it in shapes[1:])
            return steps * np.min([costs[it] for it in shapes], axis=0).mean() + compiling

        more = [it for count in range(_MOST_SHAPES) for it in itertools.combinations(dict.fromkeys(others), count)]
        return self._replace(
            shapes=min(((first, *rest) for first in dict.fromkeys(widest) for rest in more), key=run_cost)
        )

    def _cost(self, shape: Shape, sizes: np.ndarray) -> float:
        return math.ceil(len(shape.assign(sizes)) / self.rows) * shape.cost if (sizes <= shape).all() else math.inf

    def __call__(self, table: pa.Table, chosen_rows: Sequence[int] | np.ndarray) -> Batch:
        laid_out = [self.layout(table, int(row), index) for index, row in enumerate(chosen_rows)]
        sizes = np.array([(len(it.tokens), len(it.targets)) for it in laid_out])
        batch = self.padding(shape := min(self.shapes, key=lambda it: self._cost(it, sizes)))
        for number, members in enumerate(shape.assign(sizes)):
            examples = [laid_out[member] for member in members]
            starts = np.cumsum([0] + [len(it.tokens) for it in examples[:-1]])
            moved = [it._replace(sources=it.sources + start) for it, start in zip(examples, starts, strict=True)]
            for array, pieces in zip(batch, zip(*moved, strict=True), strict=True):
                if array is not None:
                    values = np.concatenate(pieces)
                    array[number % self.rows, number // self.rows, : len(values)] = values
        return batch

    def padding(self, shape: Shape) -> Batch:
        """Return a batch that holds no example."""
        grid, lengths = (self.rows, math.ceil(self.batch_size / self.rows)), [shape.width] * 4 + [shape.targets] * 3
        batch = Batch(*(np.full((*grid, n), fill, np.int32) for n, fill in zip(lengths, _PADDING, strict=True)))
        return batch if self.layout.has_parts else batch._replace(parts=None)


def _rounded(length: float, multiple: int) -> int:
    return math.ceil(length / multiple) * multiple


def training_order(pairs: int, batch_size: int, seed: int) -> Iterator[np.ndarray]:
    """Yield the rows for each step, without end. A batch that crosses an epoch's end is filled from the next epoch."""
    random = np.random.default_rng(seed)
    waiting = np.empty(0, np.int64)
    while True:
        while len(waiting) < batch_size:
            waiting = np.concatenate([waiting, random.permutation(pairs)])
        yield waiting[:batch_size]
        waiting = waiting[batch_size:]
