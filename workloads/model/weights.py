"""Loads Hugging Face's base weights into the network, and extracts a PEFT adapter from it."""

import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh

from ...specs.work.architecture import Architecture
from ...specs.work.weight_files import EMBEDDING, FINAL_NORM, HEAD
from .adapter_checks import adapter_names
from .mesh import gather, place
from .network import Network, Update
from .tensors import Adapter, Lora, StoredAdapter, open_tensors

# The matrices that bring the heads or the MLP back together. `tp` splits their inputs, and all others' outputs.
_JOINING = ("self_attn.o_proj", "mlp.down_proj")

_Read = Callable[[str, tuple[int, int]], np.ndarray]
"""A function that returns an adapter's tensor, given its name and its shape."""


def load(folder: Path, architecture: Architecture, lora: Lora, mesh: Mesh, dtype: Any, seed: int = 0) -> Network:
    """Load the base model onto the mesh, with a fresh adapter that changes nothing yet."""

    def fresh(name: str, shape: tuple[int, int]) -> np.ndarray:
        if ".lora_B." in name:
            return np.zeros(shape)
        # PEFT's initialisation, drawn on the host so that it is the same on any mesh.
        bound = shape[1] ** -0.5
        return np.random.default_rng([seed, zlib.crc32(name.encode())]).uniform(-bound, bound, shape)

    with open_tensors(folder, architecture) as stored:

        def stack(name: str, shape: tuple[int, ...]) -> jax.Array:
            array = np.empty((architecture.layers, *shape[::-1]), dtype)
            for layer in range(architecture.layers):
                array[layer] = stored(f"model.layers.{layer}.{name}").T
            axes = ("tp",) if len(shape) == 1 else ("tp", "fsdp") if name.startswith(_JOINING) else ("fsdp", "tp")
            return place(array, mesh, (None, *axes))

        outer = {
            EMBEDDING: place(stored(EMBEDDING).astype(dtype), mesh, ("tp", "fsdp")),
            FINAL_NORM: place(stored(FINAL_NORM).astype(dtype), mesh, ("tp",)),
        }
        if not architecture.tied_embedding:
            outer[HEAD] = place(stored(HEAD).T.astype(dtype, order="C"), mesh, ("fsdp", "tp"))
        stacked = {name: stack(name, shape) for name, shape in architecture.layer_tensors.items()}
    updates = _updates(architecture, lora.rank, fresh, mesh)
    return Network(architecture, mesh, outer, stacked, updates, lora.alpha / lora.rank)


def with_adapter(network: Network, adapter: StoredAdapter | None) -> Network:
    """Return a network that shares this one's base weights, and has a stored adapter of any rank, or none."""
    architecture, mesh = network.architecture, network.mesh
    if adapter is None:
        updates, scale = (
            jax.tree.map(lambda it: place(np.zeros(it.shape, it.dtype), mesh), network.updates),
            network.scale,
        )
    else:
        adapter.check_fits(architecture)
        tensors, (rank, alpha) = adapter.tensors, adapter.lora
        updates = _updates(architecture, rank, lambda name, shape: tensors.get(name, np.zeros(shape)), mesh)
        scale = alpha / rank
    return Network(architecture, mesh, network.outer, network.stacked, updates, scale)


def _updates(architecture: Architecture, rank: int, read: _Read, mesh: Mesh) -> dict[str, Update]:
    """Return an adapter, whole on every device. It is float32 always: bfloat16 would round small updates away."""
    updates, layers, heads = {}, architecture.layers, (-1, architecture.head_width)
    for module, (outputs, inputs) in architecture.projections.items():
        names = [adapter_names(architecture, layer, module) for layer in range(layers)]
        down = np.array([read(name, (rank, inputs)).T for name, _ in names], np.float32)
        up = np.array([read(name, (outputs, rank)).T for _, name in names], np.float32)
        if module == "self_attn.o_proj":  # The shapes that checkpoints have.
            down = down.reshape(layers, *heads, rank)
        elif module.startswith("self_attn."):
            up = up.reshape(layers, rank, *heads)
        updates[module] = place(down, mesh), place(up, mesh)
    return updates


def extract_adapter(network: Network, lora: Lora) -> Adapter:
    tensors = {}
    for module, update in network.updates.items():
        for layer, (down, up) in enumerate(zip(*(gather(it, network.mesh) for it in update), strict=True)):
            matrices = (np.ascontiguousarray(it.T) for it in (down.reshape(-1, lora.rank), up.reshape(lora.rank, -1)))
            tensors.update(zip(adapter_names(network.architecture, layer, module), matrices, strict=True))
    return Adapter(lora, tensors)
