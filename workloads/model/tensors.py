"""Tensors in Hugging Face's files: a model's weights, and a PEFT adapter."""

import contextlib
import json
import logging
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import ml_dtypes
import numpy as np
import safetensors.numpy
from safetensors import SafetensorError, deserialize, safe_open
from upath import UPath

from ...specs import storage
from ...specs.errors import InputError
from ...specs.work.architecture import ADAPTER_CONFIG, Architecture
from ...specs.work.weight_files import find_weights
from .adapter_checks import ADAPTER_FIX, AdapterConfig, check_tensors, parse_config

PROJECTIONS = ("q_proj", "k_proj", "v_proj", "o_proj", "gate_proj", "up_proj", "down_proj")
_ADAPTER_WEIGHTS = "adapter_model.safetensors"
FLOAT_TYPES = {"F64": np.float64, "F32": np.float32, "F16": np.float16, "BF16": ml_dtypes.bfloat16}


class Lora(NamedTuple):
    rank: int
    alpha: float


class Adapter(NamedTuple):
    lora: Lora
    tensors: dict[str, np.ndarray]


class StoredAdapter(NamedTuple):
    """An adapter as it was read, before it is matched with a model."""

    lora: Lora
    tensors: dict[str, np.ndarray]
    config: AdapterConfig
    file: Path | UPath

    def check_fits(self, architecture: Architecture) -> None:
        """Raise InputError unless every tensor has a place in the model, and every targeted projection has its two."""
        check_tensors(self.tensors, self.config, architecture, self.file)


@contextlib.contextmanager
def open_tensors(folder: Path, architecture: Architecture) -> Iterator[Callable[[str], np.ndarray]]:
    """Yield a function that reads a model's tensor by name, once the files are known to match the architecture."""
    weights = find_weights(folder, architecture, str(folder))
    for note in weights.notes:
        logging.getLogger(__name__).warning(note)
    with contextlib.ExitStack() as stack:
        files: dict[object, Any] = {}
        for path in {tensor.file for tensor in weights.tensors.values()}:
            try:
                files[path] = stack.enter_context(safe_open(str(path), "numpy"))
            except SafetensorError as error:
                raise InputError.at(path, f"is damaged ({error}); download the model again") from None
        yield lambda name: files[weights.tensors[name].file].get_tensor(weights.tensors[name].name)


def write_adapter(adapter: Adapter, folder: str, base_model: str) -> None:
    config = {
        "peft_type": "LORA",
        "task_type": "CAUSAL_LM",
        "base_model_name_or_path": base_model,
        "r": adapter.lora.rank,
        "lora_alpha": adapter.lora.alpha,
        "lora_dropout": 0.0,
        "bias": "none",
        "target_modules": PROJECTIONS,
        "inference_mode": True,
    }
    path = storage.locate(folder)
    storage.write_bytes(path / _ADAPTER_WEIGHTS, safetensors.numpy.save(adapter.tensors, {"format": "pt"}))
    storage.write_bytes(path / ADAPTER_CONFIG, json.dumps(config, indent=1).encode())


def read_adapter(folder: str) -> StoredAdapter:
    """Read a PEFT adapter as float32. A file that is missing, damaged or unsupported raises InputError, naming it."""
    config_file, file = (storage.locate(folder) / name for name in (ADAPTER_CONFIG, _ADAPTER_WEIGHTS))
    config, tensors = parse_config(_content(config_file), config_file), {}
    try:
        stored = deserialize(_content(file))
    except SafetensorError as error:
        raise InputError.at(file, f"is damaged ({error}); {ADAPTER_FIX}") from None
    for name, tensor in stored:
        if tensor["dtype"] not in FLOAT_TYPES:
            raise InputError.at(file, f"holds {name} as {tensor['dtype']}; use an adapter that is not quantized")
        values = np.frombuffer(tensor["data"], FLOAT_TYPES[tensor["dtype"]])
        tensors[name] = values.astype(np.float32).reshape(tensor["shape"])
    return StoredAdapter(Lora(config.r, config.lora_alpha), tensors, config, file)


def _content(file: Path | UPath) -> bytes:
    try:
        return file.read_bytes()
    except (FileNotFoundError, IsADirectoryError, NotADirectoryError):
        raise InputError.at(file, f"is missing; {ADAPTER_FIX}") from None
