"""The pairs or conversations that a data run has written, for the stages after it."""

import contextlib
import hashlib
from collections.abc import Iterator

import pyarrow as pa
import pyarrow.parquet as pq

from ..specs import storage
from ..specs.errors import WorkError
from .message import PAIR

_SPLITS = ("train", "held_out")
_TOKENS = ["prompt_ids", "chosen_ids", "rejected_ids"]


def read_split(data: str, split: str, columns: list[str], noun: str = PAIR) -> pa.Table:
    """Return a split's rows in the order of their hashes, which does not depend on how Ray cut the work into files."""
    return pa.concat_tables(_tables(data, split, [f"{noun}_hash", *columns], noun)).sort_by(f"{noun}_hash")


def have_same_tokens(data: str, other: str) -> bool | None:
    """Return whether two data runs hold the same tokens in each split, or None if `other` cannot be read."""
    with contextlib.suppress(WorkError):
        return _digest(other) == _digest(data)
    return None


def _digest(data: str) -> int:
    """Return the sum of a hash of each pair, which does not depend on their order."""
    total = 0
    for split in _SPLITS:
        for batch in (batch for table in _tables(data, split, _TOKENS, PAIR) for batch in table.to_batches(256)):
            for prompt, chosen, rejected in zip(*batch.to_pydict().values(), strict=True):
                # Where the prompt ends has no effect on the loss, as long as the conversations are the same.
                content = repr((split, prompt + chosen, prompt + rejected))
                total += int.from_bytes(hashlib.sha256(content.encode()).digest())
    return total


def _tables(data: str, split: str, columns: list[str], noun: str) -> Iterator[pa.Table]:
    """Yield the content of each of a split's files. Raise WorkError if there is none, or one is damaged."""
    folder, fix = storage.locate(data) / f"{noun}s", f"and launch again to have the {noun}s written anew."
    if not (paths := list((folder / f"split={split}").glob("*.parquet"))):
        raise WorkError(f"The {split} {noun}s are missing. Delete {folder} {fix}")
    for path in paths:
        content = pa.BufferReader(path.read_bytes())
        try:
            table = pq.read_table(content, columns=columns)
        except (pa.ArrowException, OSError):
            raise WorkError(f"{path} is damaged. Delete {folder} {fix}") from None
        yield table
