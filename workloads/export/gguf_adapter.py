"""An adapter in llama.cpp's format, which `llama-server --lora` applies to a GGUF file of the base model."""

from collections.abc import Callable
from pathlib import Path

import gguf
import numpy as np

from ...specs.work.architecture import Architecture
from .source import Source

ADAPTER_FILE = "adapter.gguf"
_ROTATED = ("q_proj.weight", "k_proj.weight")


def write_gguf(source: Source, folder: Path, on_progress: Callable[[str], None]) -> None:
    on_progress(f"writing {ADAPTER_FILE}")
    architecture = source.architecture
    writer = gguf.GGUFWriter(folder / ADAPTER_FILE, architecture.traits.gguf_name)
    writer.add_type(gguf.GGUFType.ADAPTER)
    writer.add_string(gguf.Keys.Adapter.TYPE, "lora")
    writer.add_float32(gguf.Keys.Adapter.LORA_ALPHA, source.adapter.lora.alpha)
    writer.add_base_model_count(1)
    writer.add_base_model_name(0, source.name)
    for name, (down, up) in source.updates.items():
        writer.add_tensor(f"{tensor_name(architecture, name)}.lora_a", down)
        writer.add_tensor(f"{tensor_name(architecture, name)}.lora_b", in_gguf_order(architecture, name, up))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def tensor_name(architecture: Architecture, name: str) -> str:
    """Return llama.cpp's name for a tensor of the base model."""
    [kind] = (kind for kind, it in gguf.MODEL_ARCH_NAMES.items() if it == architecture.traits.gguf_name)
    return str(gguf.get_tensor_name_map(kind, architecture.layers).get_name(name, (".weight", ".bias")))


def in_gguf_order(architecture: Architecture, name: str, rows: np.ndarray) -> np.ndarray:
    """Return a projection's rows in llama.cpp's order. For some families it rotates neighbours, and not halves."""
    if not (architecture.traits.gguf_interleaves and name.endswith(_ROTATED)):
        return rows
    return rows.reshape(-1, 2, architecture.head_width // 2, rows.shape[1]).swapaxes(1, 2).reshape(rows.shape)
