"""A model's files, on this machine's disk."""

from pathlib import Path

from huggingface_hub import snapshot_download

from ...specs.architecture import MODEL_FILES
from ...specs.jobs import Model
from ...specs.workloads import source_kind


def fetch(model: Model, *, weights: bool = True) -> Path:
    if source_kind(model.source) != "hub":
        return Path(model.source)
    wanted = [pattern for pattern in MODEL_FILES if weights or pattern != "*.safetensors"]
    return Path(
        snapshot_download(model.source, revision=model.revision, allow_patterns=wanted, ignore_patterns="*/*")
    )
