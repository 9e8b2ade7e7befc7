"""How devices are arranged, and how arrays are laid out on them."""

import math
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
from jax.experimental import mesh_utils
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from ...specs.work.jobs import Backend
from ...specs.work.sharding import Sharding

AXES = ("slices", *Sharding._fields)
BATCH = AXES[:-1]
"""The axes along which devices work on different rows."""
JOINING = ("self_attn.o_proj", "mlp.down_proj")
"""The projections that bring the heads or the MLP back together. `tp` splits their inputs, and all others' outputs."""

Axis = str | tuple[str, ...] | None


def make_mesh(sharding: Sharding, devices: Sequence[Any]) -> Mesh:
    """Return a mesh in which each slice holds all the weights, so only the adapter's gradients cross slices."""
    ordered = sorted(devices, key=lambda device: (getattr(device, "slice_index", 0), device.process_index, device.id))
    size = math.prod(sharding)
    groups = [ordered[at : at + size] for at in range(0, len(ordered), size)]
    grids = [mesh_utils.create_device_mesh(sharding, group, allow_split_physical_axes=True) for group in groups]
    return Mesh(np.stack(grids), AXES)


def precision(backend: Backend) -> Any:
    """Return the dtype of the base weights."""
    return np.float32 if backend == "cpu" else jax.numpy.bfloat16


def axis_size(mesh: Mesh, axis: Axis) -> int:
    return math.prod(mesh.shape[name] for name in ([axis] if isinstance(axis, str) else axis or []))


def place(array: np.ndarray, mesh: Mesh, axes: Sequence[Axis] = ()) -> jax.Array:
    """Shard an array that every process holds in full."""
    sharding = NamedSharding(mesh, PartitionSpec(*axes))
    return jax.make_array_from_callback(array.shape, sharding, lambda index: array[index])


def read(array: jax.Array) -> np.ndarray:
    """Wait for an array that every device holds in full, and return it. No other process need take part."""
    return np.asarray(array.addressable_data(0))
