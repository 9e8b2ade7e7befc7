"""The files of a model or a dataset in a folder or a bucket, and a hash of their content."""

import contextlib
import hashlib
import posixpath
from collections.abc import Iterator
from pathlib import Path

from upath import UPath

from ...specs import storage
from ...specs.errors import InputError
from ...specs.work.architecture import MODEL_FILES
from ...specs.work.columns import DESCRIPTION_FILE, described_columns
from ...specs.work.settings import SourceArgs
from ...specs.work.sources import choose_files

Files = dict[str, Path | UPath]
"""Files, keyed by their paths inside the model or the dataset."""


def model_files(source: str) -> Files:
    with reading(source):
        return {path.name: path for path in storage.locate(source).iterdir() if any(map(path.match, MODEL_FILES))}


def data_files(settings: SourceArgs) -> tuple[Files, list[str]]:
    """Return the files to read, and notes for the user on what is left out.

    A single file has the empty name, so that renaming it changes nothing.
    """
    source, root = settings.source, storage.locate(settings.source)
    if not root.exists():
        raise InputError.at(source, "does not exist")
    if not root.is_dir():
        return {"": root}, [f"{source}: is one file, so `split` does not apply"] if settings.split else []
    paths = {str(path.relative_to(root)): path for path in root.rglob("*")}  # pyright: ignore[reportArgumentType]
    names = (name for name, path in paths.items() if path.is_file())
    chosen, notes = choose_files(names, settings.split, source, settings.USUAL_SPLIT)
    if links := sorted(name for name, path in paths.items() if path.is_symlink() and not path.is_file()):
        notes.append(f"{source}: left out {', '.join(links)} (a link to a folder, or to nothing)")
    return {name: root / name for name in chosen}, notes


def prompt_files(source: str) -> Files:
    if not (path := storage.locate(source)).is_file():
        raise InputError.at(source, "is a folder; give one file of prompts" if path.exists() else "does not exist")
    return {"": path}


def descriptions(files: Files) -> Files:
    """Return each `dataset_info.json` that says how to read one of these files, and so is a part of the dataset."""
    return {
        posixpath.join(posixpath.dirname(name), DESCRIPTION_FILE): path.parent / DESCRIPTION_FILE
        for name, path in files.items()
        if described_columns(path)
    }


def content_hash(files: Files) -> str:
    return hashlib.sha256(repr(sorted((name, _checksum(path)) for name, path in files.items())).encode()).hexdigest()


def _checksum(path: Path | UPath) -> str:
    if not isinstance(path, Path):  # A bucket knows it, so nothing is downloaded.
        info = path.fs.info(path.path)
        return f"{info['size']}:{info['crc32c']}"
    with reading(str(path)), path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


@contextlib.contextmanager
def reading(source: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        bucket_fix = "; if it is another bucket, list it under sliceyard:buckets as `existing`"
        fix = bucket_fix if source.startswith("gs://") else ""
        raise InputError.at(source, f"cannot be read ({error.strerror or error}){fix}") from None
