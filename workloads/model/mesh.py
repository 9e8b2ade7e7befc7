"""How devices are arranged, and how arrays are laid out on them."""

import math
from collections.abc import Sequence

import jax
import numpy as np
from jax.experimental import mesh_utils
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from ...specs.architecture import Architecture

# Tensor parallelism talks at every layer, so it stays among the four chips that any v6e host has.
_MOST_TENSOR_PARALLEL = 4


def mesh_shape(architecture: Architecture, devices: int) -> tuple[int, int]:
    """(fsdp, tp): as much tensor parallelism as the head counts allow, and the rest for the batch."""
    tp = architecture.tensor_parallelism(math.gcd(devices, _MOST_TENSOR_PARALLEL))
    return devices // tp, tp


def make_mesh(architecture: Architecture, devices: Sequence[jax.Device]) -> Mesh:  # pyright: ignore[reportInvalidTypeForm]
    shape = mesh_shape(architecture, len(devices))
    return Mesh(mesh_utils.create_device_mesh(shape, devices, allow_split_physical_axes=True), ("fsdp", "tp"))


def place(array: np.ndarray, mesh: Mesh, axes: Sequence[str | None] = ()) -> jax.Array:
    """A global array, from a value that every process holds whole. An axis that does not divide is copied."""
    fitting = [
        axis if axis and size % mesh.shape[axis] == 0 else None for axis, size in zip(axes, array.shape, strict=False)
    ]
    sharding = NamedSharding(mesh, PartitionSpec(*fitting))
    return jax.make_array_from_callback(array.shape, sharding, lambda index: array[index])


def gather(array: jax.Array, mesh: Mesh) -> np.ndarray:
    """The whole of a global array, in every process. All of them must call this."""
    if not array.is_fully_addressable:
        array = jax.device_put(array, NamedSharding(mesh, PartitionSpec()))
    return np.asarray(array)
