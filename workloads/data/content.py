"""What a data run can hold: how its rows are read, tokenized and stored."""

import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from ..message import PAIR
from ..model.chat import ChatFormat
from .drops import Dropped
from .pair import Pair
from .pairs import Tally, read_pairs
from .tokens import PARTS, REMARKS, Tokens, tokenize_all


class Content(NamedTuple):
    noun: str
    read: Callable[[str, str, Any], Iterator[tuple[str, tuple[str, Any] | Dropped]]]
    """Yields the place of each row of a file, with its layout and its item. It takes a location, a name and settings.

    An item has `prompt` and `as_json`."""
    from_json: Callable[[dict[str, Any]], Any]
    tokenize: Callable[[Sequence[Any], ChatFormat, Any], list[Tokens | Dropped]]
    columns: Callable[[], dict[str, Any]]
    """Returns the Arrow type of each of the tokenizer's results that is stored."""
    parts: tuple[str, ...]
    """The parts of an item that may be cut short."""
    remarks: Mapping[str, str]

    @property
    def folder(self) -> str:
        return f"{self.noun}s"

    def cut_parts(self, tokens: Tokens) -> list[str]:
        return [part for part in self.parts if tokens[f"cut_{part}"]]

    def describe_remarks(self, counts: Mapping[str, int]) -> list[str]:
        """Return a sentence for each of the tokenizer's remarks, given how many items have it."""
        return [f"{counts[name]:,} of the {self.folder} {it}" for name, it in self.remarks.items() if counts.get(name)]

    def check_start(self, file: str, rows: int, settings: Any) -> None:
        """Refuse a file whose first rows hold no item, before anything slow is started for it."""
        tally = Tally(self.noun)
        for where, read in itertools.islice(self.read(file, file, settings), rows):
            if not isinstance(read, Dropped):
                return
            tally.drop(where, read)
        tally.require(1, file)


def _pair_columns() -> dict[str, Any]:
    import pyarrow as pa  # `sliceyard data` does without it.

    return {f"{part}_ids": pa.list_(pa.int32()) for part in PARTS}


PAIRS = Content(
    PAIR,
    lambda location, name, settings: read_pairs(location, name, settings.columns, settings.saved_as),
    Pair.from_json,
    tokenize_all,
    _pair_columns,
    PARTS,
    REMARKS,
)
