"""Which column of a row holds which part of a pair."""

import dataclasses
import functools
import logging
import math
import re
import shlex
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from pydantic.alias_generators import to_camel

from ...specs import storage
from ...specs.errors import InputError, show, suggest
from ...specs.work.columns import DESCRIPTION_FILE, DataColumns, described_columns
from .drops import Cells, Dropped, notes
from .literals import structured
from .messages import Dialect
from .names import MORE_NAMES, NAMES, REASONING_WORDS, companion, plain
from .remarks import Remarks

ColumnsArg = DataColumns | Mapping[str, str] | None
MAP_THEM = "name yours with data.columns (--column NAME=COLUMN)"

_ALL_NAMES = {part: NAMES.get(part, ()) + MORE_NAMES.get(part, ()) for part in NAMES | MORE_NAMES}
_KNOWN = frozenset(name for names in NAMES.values() for name in names)
_AFTER_INSTRUCTION = ("input", "question", "query")
# These count as read only where the row's layout says so.
_IDLE = ("turns", "candidates")
_IDLE_BESIDE_CHOSEN = (*_IDLE, "text", "label", "replies", "winner")
_OF_A_VOTE = ("reply_a", "reply_b", "score_a", "score_b", "won_a", "won_b")
_USELESS_ALONE = (("score_chosen", "score_rejected"), ("rank_chosen", "rank_rejected"))
_PARTS = (*NAMES, "input")
_OPTIONAL = ("input", "system", "history", "replies", "score_chosen", "score_rejected")
# Each of these gives the two replies. To name a column of one rules out the others.
_WAYS = (("chosen", "rejected"), ("reply_a", "reply_b"), ("replies", "candidates"))
_MISSING = object()


class AmbiguousError(ValueError):
    """A row can be read in two ways. Other rows may have been misread already, so the whole file is refused."""

    def reasons(self, later: Iterable[dict[str, Any]]) -> list[str]:
        """Return the lines for the user. A subclass may look at some `later` rows to give better advice."""
        return list(self.args)


@dataclasses.dataclass
class Shape:
    """What is known of a file's rows that have the same columns."""

    keys: tuple[str, ...]
    sources: dict[str, str]
    paths: list[str]
    """The parts whose mapping is not the name of a column."""
    reasoning: dict[str, str]
    """For a column, the one that holds its reasoning."""
    is_noted: bool = False
    has_labels: bool = False
    """Some row's `chosen` and `rejected` were labels of other columns."""
    rows_of_text: int = 0
    """In so many rows they were not."""
    counts_from: int | None = None
    """The label of the first reply in a list."""


class Fields(NamedTuple):
    """A row, by the parts of a pair."""

    values: dict[str, Any]
    sources: dict[str, str]
    """The column that each came from."""
    row: dict[str, Any]
    columns: "Columns"
    shape: Shape

    def has(self, *parts: str) -> bool:
        return all(map(self.values.__contains__, parts))

    def named(self, part: str) -> str:
        return plain(self.sources.get(part, ""))

    def taking(self, **columns: str) -> "Fields":
        """Return these fields with each given part taken from the given column."""
        values = {part: _null_for_nan(self.row[column]) for part, column in columns.items()}
        return self._replace(values=self.values | values, sources=self.sources | columns)

    def unpack(self, value: Any, column: str) -> Any:
        """Return the messages that a table's cell spells, or else the value as it is."""
        return self.columns.dialect.unpack(value, column) if self.is_cells else value

    @property
    def unread(self) -> list[str]:
        idle = _IDLE_BESIDE_CHOSEN if self.has("chosen", "rejected") else _IDLE
        read = {column for part, column in self.sources.items() if part not in idle}
        read |= {path.partition(".")[0] for path in read}
        return [column for column in self.row if column not in read]

    @property
    def is_cells(self) -> bool:
        return isinstance(self.row, Cells)

    def note_unread(self, also_read: Iterable[str] = ()) -> None:
        """Name the columns that are not read, once for each shape of row."""
        if self.shape.is_noted:
            return
        self.shape.is_noted = True
        idle = [part for parts in _USELESS_ALONE if not self.has(*parts) for part in parts]
        idle += _OF_A_VOTE if self.has("chosen", "rejected") else ()
        unread = {*self.unread, *map(self.sources.get, idle)}
        unread -= {name for it in also_read for name in (it, it.partition(".")[0], self.shape.reasoning.get(it))}
        self.columns.remarks.unread("columns", (column for column in self.row if column in unread), logging.INFO)


class Columns:
    """Finds the parts in the rows of one file."""

    def __init__(self, given: ColumnsArg = None, described: DataColumns | None = None, *, name: str = "") -> None:
        self._name = name
        self._own = DataColumns.model_validate(given or {}).model_dump(by_alias=False, exclude_none=True)
        self.settings = (described or DataColumns()).model_copy(update=self._own)
        self.remarks = Remarks(name)
        self.dialect = Dialect(self.settings, self.remarks)
        self.mapped = {part: column for part in _PARTS if (column := getattr(self.settings, part, None))}
        self._unseen = {part: column for part, column in self._own.items() if part in self.mapped}
        self._known = _KNOWN | set(map(plain, self.mapped.values()))
        self._shape = functools.lru_cache(maxsize=64)(self._make_shape)
        self._first_keys: tuple[str, ...] | None = None

    @classmethod
    def of_file(cls, location: str, name: str, given: ColumnsArg, *, of_pairs: bool = True) -> "Columns":
        if described := described_columns(storage.locate(location), of_pairs=of_pairs):
            notes.info("%s: is read as the %s beside it says", name, DESCRIPTION_FILE)
        return cls(given, described, name=name)

    def is_known(self, column: str) -> bool:
        return len(column) < 1024 and plain(column) in self._known

    def flags(self, **parts: object) -> str:
        """Return the `--column` flags for `parts` and for what the user has mapped already, quoted for a shell."""
        assignments = (f"{to_camel(part)}={str(value)[:1024]}" for part, value in (self._own | parts).items())
        return " ".join(f"--column {shlex.quote(assignment)}" for assignment in assignments)

    def find(self, row: dict[str, Any]) -> Fields:
        shape = self._shape(tuple(row))
        sources = shape.sources
        values = {part: _null_for_nan(row[column]) for part, column in sources.items()}
        for part in shape.paths:
            if (value := _follow(row, self.mapped[part])) is not _MISSING:
                values[part], sources = value, sources | {part: self.mapped[part]}
        if self._first_keys is None:
            self._first_keys = shape.keys
        if self._unseen:
            self._unseen = {part: column for part, column in self._unseen.items() if part not in values}
        for part in shape.paths:
            if part not in values and part not in _OPTIONAL:
                raise Dropped("unknown layout", _absent(self.mapped[part], shape.keys))
        fields = Fields(values, sources, row, self, shape)
        # As text, a `context` is more often a document than the prompt.
        if "turns" in values and "prompt" not in values and self.dialect.holds_messages(values["turns"]):
            return fields.taking(prompt=sources["turns"])
        return fields

    def check_all_seen(self) -> None:
        """Refuse a mapping that no row of the file had. A row may lack `system`, but if all do, it is mistyped."""
        if self._unseen and self._first_keys is not None:
            raise InputError.at(self._name, _absent(next(iter(self._unseen.values())), self._first_keys))

    def _make_shape(self, keys: tuple[str, ...]) -> Shape:
        # Of `_prompt` and `prompt`, the plainer one counts.
        by_name = {plain(key): key for key in sorted(keys, key=lambda key: -len(key.strip()))}
        sources = {
            part: column if column in keys else by_name[plain(column)]
            for part, column in self.mapped.items()
            if plain(column) in by_name
        }
        free = {name: key for name, key in by_name.items() if key not in sources.values()}
        if plain(sources.get("prompt", "")) == "chosen":  # Says that the replies hold the prompt.
            free["chosen"] = sources["prompt"]
        way = next((way for way in _WAYS if self.mapped.keys() & way), None)
        ruled_out = {part for other in _WAYS if way not in (None, other) for part in other}
        for part, names in _ALL_NAMES.items():
            if part not in self.mapped and part not in ruled_out:
                found = (free[name] for name in names if name in free)
                if column := next((key for key in found if part != "reply_b" or key != sources.get("reply_a")), None):
                    sources[part] = column
        following = [free[name] for name in _AFTER_INSTRUCTION if name in free]
        if following and "input" not in self.mapped and plain(sources.get("prompt", "")) == "instruction":
            sources["input"] = following[0]
        thoughts = tuple(key for name, key in free.items() if any(word in name for word in REASONING_WORDS))
        reasoning = {key: found for key in keys if thoughts and (found := companion(thoughts, key, REASONING_WORDS))}
        return Shape(keys, sources, [part for part in self.mapped if part not in sources], reasoning)


def _null_for_nan(value: Any) -> Any:
    """Return None for NaN, which pandas has for a missing text, and Python's json writes out."""
    return None if isinstance(value, float) and math.isnan(value) else value


def _follow(value: Any, path: str) -> Any:
    for step in path.split("."):
        value = structured(value)
        if isinstance(value, dict) and step in value:
            value = value[step]
        elif isinstance(value, list) and re.fullmatch(r"-?\d{1,9}", step) and -len(value) <= int(step) < len(value):
            value = value[int(step)]
        else:
            return _MISSING
    return value


def _absent(column: str, keys: tuple[str, ...]) -> str:
    return f"has no column {show(column)}; {suggest(column, [key[:80] for key in keys[:30]])}"
