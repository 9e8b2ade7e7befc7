"""How one example lies in a row: a pair as prompt + chosen + rejected, and a conversation as it is."""

import dataclasses
from typing import Any, NamedTuple, Protocol

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ..conversations.conversation import END, TRAINED

TOKEN_COLUMNS = [f"{part}_ids" for part in ("prompt", "chosen", "rejected")]
SEQUENCE_COLUMNS = ["sequences", "trained"]


class Batch(NamedTuple):
    """Each array is (rows, passes, width) or (rows, passes, targets). Passes that are not needed are padding."""

    tokens: Any
    positions: Any
    examples: Any
    """The index in the batch of the example that a token belongs to. -1 is padding."""
    parts: Any
    """0: what all of the example sees. 1: a chosen reply. 2: a rejected one. None in a batch that has no pairs."""
    sources: Any
    """For each target, the index in the row of the token before it."""
    targets: Any
    sums: Any
    """The sum that a target counts towards: twice its example's index, plus one for its second. -1 is padding."""


class Layout(Protocol):
    has_parts: bool

    def sizes(self, table: pa.Table) -> np.ndarray:
        """Return, for each example, the most tokens and targets that it takes."""
        ...

    def __call__(self, table: pa.Table, row: int, index: int) -> Batch:
        """Lay out one example, as the batch's example number `index`."""
        ...


def _lengths(table: pa.Table, column: str) -> np.ndarray:
    return pc.call_function("list_value_length", [table[column]]).to_numpy().astype(np.int64)


@dataclasses.dataclass
class PairLayout:
    """A pair, whose two sums are its chosen and its rejected reply."""

    scores_shared_start: bool = False
    """Whether the tokens that both replies begin with are targets. If not, they count as prompt."""
    has_parts = True

    def sizes(self, table: pa.Table) -> np.ndarray:
        prompt, chosen, rejected = (_lengths(table, column) for column in TOKEN_COLUMNS)
        return np.stack([prompt + chosen + rejected - 2, chosen + rejected], axis=1)

    def __call__(self, table: pa.Table, row: int, index: int) -> Batch:
        prompt, chosen, rejected = (table[column][row].values.to_numpy() for column in TOKEN_COLUMNS)
        most = 0 if self.scores_shared_start else min(len(chosen), len(rejected)) - 1
        shared = next(iter(np.flatnonzero(chosen[:most] != rejected[:most])), most)
        prompt, chosen, rejected = np.concatenate([prompt, chosen[:shared]]), chosen[shared:], rejected[shared:]
        # Nothing follows a reply's last token, so it is a target and no more.
        start, first, second = len(prompt), len(chosen) - 1, len(rejected) - 1
        return Batch(
            tokens=np.concatenate([prompt, chosen[:-1], rejected[:-1]]),
            positions=np.concatenate([np.arange(start + first), start + np.arange(second)]),
            examples=np.full(start + first + second, index),
            parts=np.repeat([0, 1, 2], [start, first, second]),
            sources=np.concatenate([start - 1 + np.arange(first + 1), [start - 1], start + first + np.arange(second)]),
            targets=np.concatenate([chosen, rejected]),
            sums=np.repeat([2 * index, 2 * index + 1], [first + 1, second + 1]),
        )


class SequenceLayout:
    """A sequence of a conversation, whose two sums are the words of its replies and their end-of-turn tokens."""

    has_parts = False

    @staticmethod
    def counts(table: pa.Table) -> np.ndarray:
        """Return the number of targets in each of each sequence's sums."""
        marks = pc.call_function("list_flatten", [table["trained"]]).to_numpy()
        starts = np.cumsum(lengths := _lengths(table, "trained")) - lengths
        return np.stack([np.add.reduceat(marks == mark, starts, dtype=np.int64) for mark in (TRAINED, END)], axis=1)

    def sizes(self, table: pa.Table) -> np.ndarray:
        return np.stack([_lengths(table, "sequences") - 1, self.counts(table).sum(axis=1)], axis=1)

    def __call__(self, table: pa.Table, row: int, index: int) -> Batch:
        tokens, marks = (table[column][row].values.to_numpy() for column in SEQUENCE_COLUMNS)
        trained, length = np.flatnonzero(marks), len(tokens) - 1
        return Batch(
            tokens=tokens[:-1],
            positions=np.arange(length),
            examples=np.full(length, index),
            parts=np.zeros(length, np.int32),
            sources=trained - 1,
            targets=tokens[trained],
            sums=2 * index + (marks[trained] == END),
        )
