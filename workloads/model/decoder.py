"""The forward pass that generates, straight from Hugging Face's tensors.

The network that is trained has no cache, and one adapter for a whole batch. Here each row has
its own position, and its own adapter or none, so that any requests can share a step. Tokens are columns: for so
few of them, XLA multiplies `weights @ tokens` on a CPU twice as fast as `tokens @ weights`. One layer is compiled,
and called once for each, which leaves the weights where they are and updates the cache in place.
"""

import functools
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh

from ...specs.work.architecture import Architecture
from ...specs.work.rope import Rope
from ...specs.work.weight_files import EMBEDDING, FINAL_NORM, HEAD
from .adapter_checks import adapter_names
from .mesh import JOINING, place
from .operations import ACTIVATIONS, capped, embed, normalize, rope_frequencies, rotate
from .tensors import StoredAdapter, open_tensors

Cache = list[tuple[jax.Array, jax.Array]]
"""For each layer, keys and values: (rows, heads, positions, width)."""
_Weights = dict[str, Any]
_HEADS, _INNER = tuple(f"self_attn.{letter}_proj" for letter in "qkv"), ("mlp.gate_proj", "mlp.up_proj")


class Next(NamedTuple):
    """For each row, the likeliest next token and the logits of all tokens."""

    best: jax.Array
    logits: jax.Array


class Decoder:
    def __init__(
        self,
        folder: Path,
        architecture: Architecture,
        devices: Sequence[Any],
        dtype: Any,
    ) -> None:
        self._architecture, self._dtype = architecture, dtype
        self._mesh = Mesh(np.array(devices[: architecture.tensor_parallelism(len(devices))]), ("tp",))
        self._adapters: tuple[np.ndarray, list[_Weights]] = np.zeros(0, np.int32), [{}] * architecture.layers
        with open_tensors(folder, architecture) as stored:

            def read(name: str) -> jax.Array:
                array = stored(name).astype(dtype)
                is_joining = name.removesuffix(".weight").endswith(JOINING)
                axes = () if array.ndim == 1 else (None, "tp") if is_joining else ("tp",)
                return place(array, self._mesh, axes)

            self._embedding = read(EMBEDDING)
            self._head = self._embedding if architecture.tied_embedding else read(HEAD)
            self._norm = read(FINAL_NORM)
            self._layers = [
                self._fused({name: read(f"model.layers.{index}.{name}") for name in architecture.layer_tensors})
                for index in range(architecture.layers)
            ]

    def _fused(self, weights: _Weights) -> _Weights:
        """Return a layer with the matrices that share an input as one, which is faster, unless they are split."""
        for names in (_HEADS, _INNER) if self._mesh.size == 1 else ():
            weights["+".join(names)] = jnp.concatenate([weights.pop(f"{name}.weight") for name in names])
        return weights

    def hold(self, adapters: Mapping[int, StoredAdapter]) -> None:
        """Stack the adapters along their rank, as if they were one. A row uses the part that has its number."""
        for adapter in adapters.values():
            adapter.check_fits(self._architecture)
        owners = np.array([number for number, it in adapters.items() for _ in range(it.lora.rank)], np.int32)
        layers = [self._updates([*adapters.values()], layer) for layer in range(self._architecture.layers)]
        self._adapters = owners, layers  # In one assignment, since a step may be running.

    def _updates(self, adapters: list[StoredAdapter], layer: int) -> _Weights:
        updates = {}
        for name, shape in self._architecture.projections.items():
            down, up = adapter_names(self._architecture, layer, name)
            if any(down in it.tensors for it in adapters):
                downs = [it.tensors.get(down, np.zeros((it.lora.rank, shape[1]), np.float32)) for it in adapters]
                ups = [
                    it.tensors.get(up, np.zeros((shape[0], it.lora.rank), np.float32))
                    * np.float32(it.lora.alpha / it.lora.rank)
                    for it in adapters
                ]
                updates[f"{name}.lora_A"] = place(np.concatenate(downs), self._mesh)
                updates[f"{name}.lora_B"] = place(np.concatenate(ups, axis=1), self._mesh)
        return updates

    def empty_cache(self, rows: int, positions: int) -> Cache:
        shape = (rows, self._architecture.kv_heads, positions, self._architecture.head_width)

        def zeros() -> jax.Array:
            return place(np.zeros(shape, self._dtype), self._mesh, (None, "tp"))

        return [(zeros(), zeros()) for _ in self._layers]

    def advance(self, tokens: np.ndarray, starts: np.ndarray, adapters: np.ndarray, cache: Cache) -> jax.Array:
        """Add each row of `tokens` to `cache` at its position in `starts`, and return the hidden states as columns.

        A row may end with padding. That is cached too, but no real token attends to it, and it is overwritten.
        """
        architecture, (owners, updates) = self._architecture, self._adapters
        x, positions, gates = _enter(architecture, self._embedding, tokens, starts, owners[:, None] == adapters)
        for index, weights in enumerate(self._layers):
            kind = architecture, *architecture.attention_of(index)
            x, cache[index] = _layer(*kind, weights | updates[index], x, positions, gates, cache[index])
        return x

    def predict(self, hidden: jax.Array, column: int | None = None) -> Next:
        """Return the prediction after each column of hidden states, or after one."""
        return _leave(self._architecture, self._head, self._norm, hidden if column is None else _pick(hidden, column))

    def odds(self, hidden: jax.Array, following: np.ndarray, likeliest: int) -> tuple[jax.Array, jax.Array, jax.Array]:
        """Return the log-probability of the token that follows each column, and those and the ids of the likeliest."""
        return _odds(self.predict(hidden).logits, following, likeliest)


def score_streamed(
    read: Callable[[str], np.ndarray], architecture: Architecture, texts: Sequence[Sequence[int]]
) -> list[np.ndarray]:
    """Return the log-probability of each text's tokens after its first. One layer's weights are in memory at a time."""
    rows, length = len(texts), max(map(len, texts))
    tokens = np.array([[*text, *[0] * (length - len(text))] for text in texts], np.int32)
    x, positions, gates = _enter(architecture, read(EMBEDDING), tokens, np.zeros(rows, np.int32), np.zeros((0, rows)))
    for index in range(architecture.layers):
        weights = {name: read(f"model.layers.{index}.{name}") for name in architecture.layer_tensors}
        cache = tuple(jnp.zeros((rows, architecture.kv_heads, length, architecture.head_width)) for _ in "kv")
        x, _ = jax.block_until_ready(
            _layer(architecture, *architecture.attention_of(index), weights, x, positions, gates, cache)
        )
    head, norm = jnp.asarray(read(EMBEDDING if architecture.tied_embedding else HEAD)), read(FINAL_NORM)
    following = np.roll(tokens, -1, axis=1)
    each = (_leave(architecture, head, norm, hidden).logits for hidden in jnp.split(x, rows, axis=1))
    return [np.asarray(_odds(it, following[row], 0)[0])[: len(texts[row]) - 1] for row, it in enumerate(each)]


def rearranged(cache: Cache, rows: Sequence[int], positions: int) -> Cache:
    """Return a KV cache of these rows, cut or padded to a length of `positions`."""
    return [_rearrange(layer, np.array(rows, np.int32), positions) for layer in cache]


def with_row(cache: Cache, row: int, single: Cache) -> Cache:
    """Return the KV cache with `row` replaced by `single`. JAX reuses the buffers of `cache`: do not read it again."""
    return [_insert(layer, row, own) for layer, own in zip(cache, single, strict=True)]


def _times(matrix: jax.Array, columns: jax.Array) -> jax.Array:
    # Without the barriers, XLA folds the transposes on either side into the product, which gives the slower order.
    return jax.lax.optimization_barrier(matrix @ jax.lax.optimization_barrier(columns))


@functools.partial(jax.jit, static_argnames="architecture")
def _enter(
    architecture: Architecture, embedding: jax.Array, tokens: jax.Array, starts: jax.Array, gates: jax.Array
) -> tuple[jax.Array, jax.Array, jax.Array]:
    x, length = embed(embedding, tokens.ravel(), architecture).T, tokens.shape[1]
    return x, starts[:, None] + jnp.arange(length), jnp.repeat(gates, length, axis=1)


@functools.partial(jax.jit, static_argnames=("architecture", "window", "rope"), donate_argnames="cache")
def _layer(
    architecture: Architecture,
    window: int | None,
    rope: Rope,
    weights: _Weights,
    x: jax.Array,
    positions: jax.Array,
    gates: jax.Array,
    cache: tuple[jax.Array, jax.Array],
) -> tuple[jax.Array, tuple[jax.Array, jax.Array]]:
    (rows, length), traits, width = positions.shape, architecture.traits, architecture.head_width

    def norm(name: str | None, x: jax.Array, axis: int = 0) -> jax.Array:
        """Apply the norm of this name, if the family has it."""
        return x if (scale := weights.get(f"{name}.weight")) is None else normalize(x, scale, architecture, axis)

    def project(names: tuple[str, ...], x: jax.Array) -> list[jax.Array]:
        """Apply projections that have the same input."""
        if (fused := weights.get("+".join(names))) is None:
            products = [_times(weights[f"{name}.weight"], x) for name in names]
        else:
            products = jnp.split(_times(fused, x), np.cumsum([architecture.projections[it][0] for it in names[:-1]]))
        return [adapted(name, x, y) for name, y in zip(names, products, strict=True)]

    def adapted(name: str, x: jax.Array, y: jax.Array) -> jax.Array:
        if (bias := weights.get(f"{name}.bias")) is not None:
            y += bias[:, None]
        if (down := weights.get(f"{name}.lora_A")) is None:
            return y
        return (y + weights[f"{name}.lora_B"] @ (down @ x * gates)).astype(x.dtype)

    def rotated(letter: str, heads: jax.Array) -> jax.Array:
        return rotate(norm(f"self_attn.{letter}_norm", heads, -1), positions, rope_frequencies(rope, width))

    q, k, v = (it.T.reshape(rows, length, -1, width) for it in project(_HEADS, norm(traits.norms.before_attention, x)))
    keys, values = (
        kept.at[jnp.arange(rows)[:, None], :, positions].set(new, mode="drop")
        for new, kept in zip((rotated("k", k), v), cache, strict=True)
    )
    mixed = _attend(architecture, window, rotated("q", q), keys, values, positions)
    x += norm(traits.norms.after_attention, project(("self_attn.o_proj",), mixed)[0])
    gate, up = project(_INNER, norm(traits.norms.before_mlp, x))
    inner = ACTIVATIONS[traits.activation](gate) * up
    return x + norm(traits.norms.after_mlp, project(("mlp.down_proj",), inner)[0]), (keys, values)


def _attend(
    architecture: Architecture,
    window: int | None,
    q: jax.Array,
    keys: jax.Array,
    values: jax.Array,
    positions: jax.Array,
) -> jax.Array:
    """Return what the queries gather, as columns. In these orders, XLA reads the cache where it lies, with no copy."""
    (rows, length), (_, kv_heads, room, width) = positions.shape, keys.shape
    columns = q.reshape(rows, length, kv_heads, -1, width).transpose(0, 2, 4, 1, 3).reshape(rows, kv_heads, width, -1)
    scores = _times(keys, columns).swapaxes(2, 3).reshape(rows, kv_heads, length, -1, room).astype(jnp.float32)
    scores = capped(scores * architecture.score_scale, architecture.score_cap)
    distance = positions[:, None, :, None, None] - jnp.arange(room)
    seen = (distance >= 0) & (distance < window) if window else distance >= 0
    # Not minus infinity: padding past the cache's end may see nothing, and must not become NaN.
    attention = jax.nn.softmax(jnp.where(seen, scores, jnp.finfo(scores.dtype).min)).astype(q.dtype)
    mixed = jax.lax.optimization_barrier(jnp.einsum("rktgs,rksd->rktgd", attention, values))
    return mixed.transpose(1, 3, 4, 0, 2).reshape(-1, rows * length)


@jax.jit
def _pick(x: jax.Array, column: int) -> jax.Array:
    return x[:, column, None]


@functools.partial(jax.jit, static_argnames="likeliest")
def _odds(logits: jax.Array, following: jax.Array, likeliest: int) -> tuple[jax.Array, jax.Array, jax.Array]:
    scores = jax.nn.log_softmax(logits)
    return jnp.take_along_axis(scores, following[:, None], axis=1)[:, 0], *jax.lax.top_k(scores, likeliest)


@functools.partial(jax.jit, static_argnames="architecture")
def _leave(architecture: Architecture, head: jax.Array, norm: jax.Array, x: jax.Array) -> Next:
    logits = capped(_times(head, normalize(x, norm, architecture, 0)).astype(jnp.float32).T, architecture.logit_cap)
    return Next(logits.argmax(axis=1), logits)


def _with_room(kept: jax.Array, positions: int) -> jax.Array:
    return jnp.pad(kept[:, :, :positions], ((0, 0), (0, 0), (0, max(0, positions - kept.shape[2])), (0, 0)))


@functools.partial(jax.jit, static_argnames="positions")
def _rearrange(layer: Any, rows: jax.Array, positions: int) -> Any:
    return jax.tree.map(lambda kept: _with_room(kept[rows], positions), layer)


@functools.partial(jax.jit, donate_argnames="layer")
def _insert(layer: Any, row: int, single: Any) -> Any:
    return jax.tree.map(lambda kept, own: kept.at[row].set(_with_room(own, kept.shape[2])[0]), layer, single)
