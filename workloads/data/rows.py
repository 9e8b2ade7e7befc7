"""Rows of a JSON Lines or Parquet file, one at a time, each with its place in the file."""

import gzip
import io
import json
import zlib
from collections.abc import Iterator
from typing import IO, Any, NamedTuple, cast

from ...specs import storage
from ...specs.errors import InputError

MAX_ROW_CHARACTERS = 4_000_000
_FORMATS = "JSON Lines (one object on each line) or Parquet"


class Dropped(Exception):
    """A row cannot be used. Rows are counted by `reason`, and `detail` explains this one."""

    def __init__(self, reason: str, detail: str) -> None:
        super().__init__(reason, detail)
        self.reason, self.detail = reason, detail


class Row(NamedTuple):
    where: str
    content: dict[str, Any] | Dropped


def read_rows(location: str, name: str) -> Iterator[Row]:
    """The format is told from the content, since files are often misnamed."""
    try:
        with storage.locate(location).open("rb") as opened:
            file = cast(IO[bytes], opened)
            if _peek(file).startswith(b"\x1f\x8b"):
                file = cast(IO[bytes], gzip.GzipFile(fileobj=file))
            yield from _parquet(file, name) if _peek(file) == b"PAR1" else _json_lines(file, name)
    except (OSError, EOFError, zlib.error, UnicodeError) as error:
        raise InputError.at(name, f"cannot be read: {getattr(error, 'strerror', None) or error}") from None


def _peek(file: IO[bytes]) -> bytes:
    start = file.read(4)
    file.seek(0)
    return start


def _parquet(file: IO[bytes], name: str) -> Iterator[Row]:
    try:
        import pyarrow
        import pyarrow.parquet
    except ImportError:
        raise InputError.at(name, "reading Parquet needs pyarrow: `pip install pyarrow`") from None
    try:
        batches = pyarrow.parquet.ParquetFile(file).iter_batches(batch_size=256)
        for number, row in enumerate((row for batch in batches for row in batch.to_pylist()), 1):
            yield Row(f"{name}, row {number}", row)
    except pyarrow.ArrowException as error:
        raise InputError.at(name, f"is a damaged Parquet file: {error}") from None


def _json_lines(file: IO[bytes], name: str) -> Iterator[Row]:
    text = io.TextIOWrapper(file, json.detect_encoding(_peek(file)), errors="surrogateescape")
    is_first = True
    for number, line in enumerate(iter(lambda: text.readline(MAX_ROW_CHARACTERS + 1), ""), 1):
        where = f"{name}, line {number}"
        # Joining files leaves byte-order marks in the middle, and DOS ends a file with Ctrl-Z.
        if not (content := line.strip("\ufeff\x1a \t\n")):
            continue
        if is_first and (content == "{" or not content.startswith("{")):
            found = {"[": "a JSON array", "{": "JSON spread over several lines"}.get(content[0], "something else")
            raise InputError.at(where, f"expected {_FORMATS}, found {found}; convert the file")
        if len(line) > MAX_ROW_CHARACTERS:
            raise InputError.at(where, f"is over {MAX_ROW_CHARACTERS:,} characters, the limit for a row")
        is_first = False
        yield Row(where, _parse(content))


def _parse(line: str) -> dict[str, Any] | Dropped:
    try:
        value = json.loads(line.removesuffix(","), strict=False)
    except RecursionError:
        return Dropped("malformed", "is nested too deeply to read")
    except ValueError as error:
        return Dropped("malformed", f"is not valid JSON: {getattr(error, 'msg', error)}")
    return value if isinstance(value, dict) else Dropped("malformed", "is not a JSON object")
