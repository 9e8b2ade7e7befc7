"""The parts of a forward pass that training and generation share."""

import functools
import math

import jax
import jax.numpy as jnp
import numpy as np

from ...specs.work.architecture import Architecture
from ...specs.work.rope import Rope

ACTIVATIONS = {"silu": jax.nn.silu, "gelu_pytorch_tanh": functools.partial(jax.nn.gelu, approximate=True)}


def rope_frequencies(rope: Rope, head_width: int) -> np.ndarray:
    frequencies = rope.theta ** -(np.arange(0, head_width, 2) / head_width) / rope.linear
    if rope.llama3:
        factor, low, high, original_length = rope.llama3
        turns = original_length * frequencies / (2 * np.pi)
        kept = np.clip((turns - low) / (high - low), 0, 1)
        frequencies *= kept + (1 - kept) / factor
    return frequencies.astype(np.float32)


def rotate(heads: jax.Array, positions: jax.Array, frequencies: jax.Array | np.ndarray, factor: float = 1) -> jax.Array:
    """Apply the rotary embedding and a factor. `heads` is (..., heads, width), with a position for each `...`."""
    angles = positions[..., None, None] * frequencies
    sin, cos = factor * jnp.sin(angles), factor * jnp.cos(angles)
    real, imaginary = jnp.split(heads, 2, axis=-1)
    turned = (real * cos - imaginary * sin, imaginary * cos + real * sin)
    return jnp.concatenate(turned, axis=-1).astype(heads.dtype)


def normalize(x: jax.Array, weights: jax.Array, architecture: Architecture, axis: int = -1) -> jax.Array:
    """Apply an RMS norm, in float32, along the last axis or the first of two."""
    wide, scale = x.astype(jnp.float32), weights.astype(jnp.float32) + architecture.traits.norm_offset
    unit = wide * jax.lax.rsqrt(jnp.mean(wide**2, axis, keepdims=True) + architecture.norm_epsilon)
    return (unit * (scale[:, None] if axis == 0 else scale)).astype(x.dtype)


def embed(table: jax.Array, tokens: jax.Array, architecture: Architecture) -> jax.Array:
    return table[tokens] * math.sqrt(architecture.width) if architecture.traits.scales_embedding else table[tokens]


def capped(values: jax.Array, cap: float | None) -> jax.Array:
    """Return the values brought smoothly within plus and minus `cap`, if there is one."""
    return cap * jnp.tanh(values / cap) if cap else values
