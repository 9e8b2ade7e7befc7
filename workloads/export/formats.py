"""The formats that a run can be exported in."""

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from .gguf_adapter import write_gguf
from .merged import write_merged
from .source import Source


class Format(NamedTuple):
    write: Callable[[Source, Path, Callable[[str], None]], None]
    """Fills an empty folder, and reports its progress."""
    title: str
    """What the folder is, up to the base model's name."""
    has_weights: bool
    """Whether it holds the base model's weights, into which the adapter is rounded."""


FORMATS = {
    "merged": Format(write_merged, "a Hugging Face model, merged into", has_weights=True),
    "gguf": Format(write_gguf, "a GGUF adapter for", has_weights=False),
}
