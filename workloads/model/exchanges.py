"""What devices exchange inside `shard_map`. Along an axis of one device these do nothing, where XLA would copy."""

import jax

from .mesh import Axis


def _is_alone(axis: Axis) -> bool:
    return jax.lax.axis_size(axis) == 1


def joined(part: jax.Array, axis: str, dimension: int = 0) -> jax.Array:
    """Return all devices' parts, end to end."""
    return part if _is_alone(axis) else jax.lax.all_gather(part, axis, axis=dimension, tiled=True)


def summed(own: jax.Array, axis: Axis) -> jax.Array:
    return own if _is_alone(axis) else jax.lax.psum(own, axis)


def part_of_sum(own: jax.Array, axis: str) -> jax.Array:
    """Return this device's part, along the first dimension, of the sum over all devices."""
    return own if _is_alone(axis) else jax.lax.psum_scatter(own, axis, tiled=True)


def own_part(whole: jax.Array, axis: str, dimension: int) -> jax.Array:
    """Return this device's part of an array that all of them hold."""
    size = whole.shape[dimension] // jax.lax.axis_size(axis)
    return (
        whole
        if _is_alone(axis)
        else jax.lax.dynamic_slice_in_dim(whole, jax.lax.axis_index(axis) * size, size, dimension)
    )
