"""Stored values, in a folder or a bucket alike."""

import uuid
from pathlib import Path
from typing import TypeVar

from upath import UPath

from .base import Spec

S = TypeVar("S", bound=Spec)


def locate(location: str) -> Path | UPath:
    """A plain path is never parsed as a URL, whatever characters it holds."""
    return UPath(location, use_listings_cache=False) if location.startswith("gs://") else Path(location)


def write_bytes(path: Path | UPath, content: bytes) -> None:
    """A reader sees the old content or the new, never a part."""
    if isinstance(path, Path):
        path.parent.mkdir(parents=True, exist_ok=True)
        draft = path.with_name(f".{uuid.uuid4().hex}")
        draft.write_bytes(content)
        draft.replace(path)
    else:
        path.write_bytes(content)


def write(path: Path | UPath, value: Spec) -> None:
    write_bytes(path, value.model_dump_json(indent=1).encode())


def read(path: Path | UPath, kind: type[S]) -> S | None:
    try:
        return kind.model_validate_json(path.read_bytes())
    except FileNotFoundError:
        return None
