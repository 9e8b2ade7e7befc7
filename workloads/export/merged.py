"""A Hugging Face folder of the base model with the adapter added to its weights.

The base's files are copied, and each changed tensor is written over its old bytes. So the names, the types and the
shards stay as they were, and one tensor is in memory at a time.
"""

import json
import shutil
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from ...specs.errors import WorkError
from ...specs.work.architecture import MODEL_FILES
from ...specs.work.tensor_headers import read_header
from ...specs.work.weight_files import INDEX_FILE, SINGLE_FILE, choose_weight_files
from ..model.chat import GENERATION_CONFIG, ChatFormat
from ..model.tensors import FLOAT_TYPES
from .source import Source

_VALUES_AT_ONCE = 2**20


def write_merged(source: Source, folder: Path, on_progress: Callable[[str], None]) -> None:
    names = [path.name for path in source.folder.iterdir() if any(map(path.match, MODEL_FILES))]
    choice = choose_weight_files(names, source.folder.joinpath, source.name)
    for name in sorted(set(names) - set(choice.left_out)):
        on_progress(f"copying {name}")
        shutil.copyfile(source.folder / name, folder / name)
    if not {SINGLE_FILE, INDEX_FILE} & set(names):
        shards = {tensor.name: name for name in choice.files for tensor in read_header(folder / name)}
        (folder / INDEX_FILE).write_text(json.dumps({"metadata": {}, "weight_map": shards}, indent=1))
    _write_stop_tokens(folder, source.name)

    tensors, changed = source.tensors_in(folder), source.updates
    for number, name in enumerate(changed, 1):
        on_progress(f"merging tensor {number} of {len(changed)}")
        tensor, random = tensors[name], np.random.default_rng(zlib.crc32(name.encode()))
        values = source.tuned(name, tensor).ravel()
        with tensor.file.open("r+b") as file:
            file.seek(tensor.offset)
            for piece in np.split(values, range(_VALUES_AT_ONCE, len(values), _VALUES_AT_ONCE)):
                if not np.isfinite(rounded := round_stochastically(piece, FLOAT_TYPES[tensor.dtype], random)).all():
                    raise WorkError(f"With the adapter added, {name} has a value that {tensor.dtype} cannot hold.")
                file.write(rounded.tobytes())


def round_stochastically(values: np.ndarray, dtype: Any, random: np.random.Generator) -> np.ndarray:
    """Round each value to one of its two neighbours in `dtype`, so that on average it is unchanged.

    The base weights lie on that type's grid already, so rounding to the nearest would undo every small change.
    """
    with np.errstate(over="ignore", invalid="ignore"):
        nearest = values.astype(dtype)
        error = values - nearest.astype(np.float32)
        other = np.nextafter(nearest, np.copysign(np.float32(np.inf), error).astype(dtype))
        gap = np.abs(other.astype(np.float32) - nearest.astype(np.float32))
        return np.where(random.random(values.shape, np.float32) * gap < np.abs(error), other, nearest)


def _write_stop_tokens(folder: Path, name: str) -> None:
    """Add the end-of-turn token to those at which generation stops. A base model's files may lack it."""
    file, stops = folder / GENERATION_CONFIG, sorted(ChatFormat(folder, name).stop_tokens)  # pyright: ignore[reportArgumentType]
    config = json.loads(file.read_bytes()) if file.exists() else {}
    if sorted(np.ravel(config.get("eos_token_id") or []).tolist()) != stops:
        file.write_text(json.dumps(config | {"eos_token_id": stops}, indent=1))
