"""Checks that this machine can run a rehearsal, made before anything big is downloaded or started."""

import importlib.util
import shutil
from pathlib import Path

import psutil

from ..specs.errors import WorkError
from ..specs.work.architecture import Architecture

_GB = 10**9
_LIBRARIES = {
    "rehearse": ("jax", "orbax", "optax", "transformers", "pyarrow", "fastapi"),
    "rllib": ("torch", "gymnasium", "tree", "lz4", "ormsgpack"),
}
_WORKING_DISK = _GB


def check_libraries(extra: str, subject: str = "A rehearsal", *more: str) -> None:
    """Raise WorkError unless the libraries of an extra are installed, and `more` of it that only `subject` needs."""
    if missing := [name for name in (*_LIBRARIES[extra], *more) if importlib.util.find_spec(name) is None]:
        raise WorkError(
            f"{subject} needs {', '.join(missing)}. Install sliceyard with its `{extra}` extra: "
            f"`pip install '.[{extra}]'` in a checkout, or `make rehearse{' STACK=rllib' * (extra == 'rllib')}`."
        )


def memory_needed(parameters: int, hosts: int) -> float:
    """Estimate the bytes for Ray's services, plus a worker on each host with float32 weights and their working copies.

    That is half again the peak that benchmarks/rehearsal.py measures, which leaves room for longer texts and for torch.
    """
    return 3.0 * _GB + hosts * (1.0 * _GB + 16 * parameters)


def memory_available() -> float:
    available = psutil.virtual_memory().available
    limit = Path("/sys/fs/cgroup/memory.max")  # In a container, psutil sees the whole host.
    text = limit.read_text().strip() if limit.exists() else ""
    return min(available, int(text)) if text.isdigit() else available


def check_memory(architecture: Architecture, model: str) -> None:
    needed, available = memory_needed(architecture.parameters, 1), memory_available()
    if needed > available:
        raise WorkError(
            f"Rehearsing {model} takes about {needed / _GB:.1f} GB of memory, and {available / _GB:.1f} GB is "
            "free. Close other programs, or choose a smaller --model."
        )


def check_disk(folder: Path, download: int = 0) -> None:
    existing = next(path for path in (folder, *folder.absolute().parents) if path.exists())
    needed, free = _WORKING_DISK + download, shutil.disk_usage(existing).free
    if needed > free:
        raise WorkError(f"{folder} needs {needed / _GB:.1f} GB of disk, and {free / _GB:.1f} GB is free.")
