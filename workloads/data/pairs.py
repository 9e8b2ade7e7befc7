"""The pairs of a file, and an account of the rows that gave none. This needs neither Ray nor a model."""

import itertools
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeVar

from ...specs.errors import InputError, Problem
from ...specs.work.settings import DETECTED, SavedAs
from ..message import PAIR
from .columns import AmbiguousError, Columns, ColumnsArg
from .drops import Dropped
from .label_studio import join_annotations
from .layouts import read_pair
from .pair import Pair
from .rows import read_rows

_EXAMPLES_PER_REASON = 3
_ROWS_FOR_ADVICE = 200
_BATCH_ROWS = 1024
_BATCH_CHARACTERS = 1_000_000

T = TypeVar("T")


class Tally:
    def __init__(self, noun: str = PAIR) -> None:
        self._noun, self.kept = noun, 0
        self.layouts: Counter[str] = Counter()
        self.drops: Counter[str] = Counter()
        self.cuts: Counter[str] = Counter()
        self._examples: list[tuple[str, Problem]] = []

    @property
    def examples(self) -> list[Problem]:
        return [problem for _, problem in self._examples]

    def keep(self, layout: str, cut: Iterable[str] = ()) -> None:
        """`cut` names the parts of the pair that were truncated."""
        self.kept += 1
        self.layouts[layout] += 1
        for part in cut:
            self.cuts[part] += 1

    def drop(self, where: str, dropped: Dropped) -> None:
        self.drops[dropped.reason] += 1
        if self.drops[dropped.reason] <= _EXAMPLES_PER_REASON:
            self._examples.append((dropped.reason, Problem(where, dropped.detail)))

    def extend(self, later: "Tally") -> None:
        """As if the rows of `later` had been counted here."""
        seen = self.drops.copy()
        for reason, problem in later._examples:
            seen[reason] += 1
            if seen[reason] <= _EXAMPLES_PER_REASON:
                self._examples.append((reason, problem))
        self.kept += later.kept
        self.layouts += later.layouts
        self.drops += later.drops
        self.cuts += later.cuts

    def require(self, least: int, source: str) -> None:
        if self.kept < least:
            total = self.kept + self.drops.total()
            needed = f"{self.kept} of its {total} rows give a usable {self._noun}, and at least {least} must"
            raise InputError([Problem(source, needed), *self.examples])

    def summary(self) -> dict[str, Any]:
        return {
            "layout": ", ".join(layout for layout, _ in self.layouts.most_common()),
            "dropped": dict(self.drops.most_common()),
            "dropExamples": [str(example) for example in self.examples],
        }


def read_pairs(
    location: str, name: str, columns: ColumnsArg = None, saved_as: SavedAs = DETECTED
) -> Iterator[tuple[str, tuple[str, Pair] | Dropped]]:
    """Yield each row's place, and either its layout and pair, or why it is dropped."""
    finder = Columns.of_file(location, name, columns)
    return read_each(location, name, finder, saved_as, lambda row: read_pair(row, finder))


def read_each(
    location: str, name: str, finder: Columns, saved_as: SavedAs, read: Callable[[dict[str, Any]], T]
) -> Iterator[tuple[str, T | Dropped]]:
    """Yield each row's place, and either what `read` makes of the row, or why it is dropped."""
    rows = join_annotations(read_rows(location, name, finder, saved_as), finder)
    try:
        for where, content in rows:
            try:
                yield where, content if isinstance(content, Dropped) else read(content)
            except Dropped as dropped:
                yield where, dropped
            except AmbiguousError as error:
                later = (row for _, row in itertools.islice(rows, _ROWS_FOR_ADVICE) if isinstance(row, dict))
                raise InputError(Problem(where, reason) for reason in error.reasons(later)) from None
    finally:  # A sample stops before the file's end.
        finder.remarks.finish()
    finder.check_all_seen()


def batches(rows: Iterable[T], characters: Callable[[T], int]) -> Iterator[list[T]]:
    """Large enough to be worth a call of the tokenizer, and small even where the rows are long."""
    batch, size = [], 0
    for row in rows:
        batch.append(row)
        size += characters(row)
        if len(batch) == _BATCH_ROWS or size >= _BATCH_CHARACTERS:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch
