"""Generation on a CPU, with a KV cache. It stands in for vLLM, which does not run there."""

import functools
from collections.abc import Iterator, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx

from ...specs.architecture import read_architecture
from ...specs.jobs import Model
from ..model import files, weights
from ..model.chat import ChatFormat
from ..model.mesh import make_mesh
from ..model.network import Lora, empty_cache

# The prompt is read in pieces of one size and the cache has a few, so that few shapes are compiled.
_PROMPT_PIECE = 32
_LEAST_CACHE = 256


class Engine:
    def __init__(self, model: Model, adapter: str | None, max_tokens: int) -> None:
        folder = files.fetch(model)
        self._architecture = read_architecture(folder / "config.json", model.name)
        self.chat = ChatFormat(folder, model.name)
        self.max_tokens = min(max_tokens, self._architecture.max_positions)

        mesh = make_mesh(self._architecture, jax.local_devices()[:1])
        tuning = weights.read_adapter(adapter) if adapter else None
        # The base runs with an adapter of zeros, so both models share weights and compiled code.
        base = weights.load(folder, self._architecture, tuning.lora if tuning else Lora(1, 1), mesh, jnp.float32)
        structure, base_weights = nnx.split(base)
        self._weights = {model.name: base_weights}
        if tuning:
            self._weights[model.tuned_name] = nnx.state(weights.with_adapter(base, tuning, mesh))
        self._advance = jax.jit(functools.partial(_advance, structure), donate_argnames="cache")

    @property
    def models(self) -> list[str]:
        return list(self._weights)

    def generate(
        self, model: str, prompt: Sequence[int], limit: int, temperature: float, seed: int | None
    ) -> Iterator[int]:
        """Up to `limit` tokens. If the model ends its turn, the last one is a stop token."""
        length = max(_LEAST_CACHE, 1 << (len(prompt) + limit + _PROMPT_PIECE).bit_length())
        cache = empty_cache(self._architecture, 1, length)
        random = np.random.default_rng(None if seed is None else seed % 2**64)
        unread, start, width = list(prompt), 0, _PROMPT_PIECE
        made = 0
        while made < limit:
            piece, unread = unread[:width], unread[width:]
            tokens = np.array([piece + [0] * (width - len(piece))], np.int32)
            logits, cache = self._advance(self._weights[model], tokens, start, len(piece), cache=cache)
            start += len(piece)
            if unread:
                continue
            scores = np.asarray(logits, np.float64)
            token = int(np.argmax(scores + temperature * random.gumbel(size=len(scores)) if temperature else scores))
            yield token
            if token in self.chat.stop_tokens:
                return
            unread, width, made = [token], 1, made + 1


def _advance(
    structure: nnx.GraphDef[Any], state: nnx.State, tokens: jax.Array, start: int, count: int, cache: Any
) -> tuple[jax.Array, Any]:
    """Read `tokens` at position `start`, and give the logits after the first `count` of them.

    The rest are padding. It lands in the cache too, but later than any real token looks, and is overwritten.
    """
    positions = start + jnp.arange(tokens.shape[1])[None]
    layers = cache["layer_0"]
    mask = jnp.arange(layers["k"].shape[2]) <= positions[..., None]
    cache = {"layer_0": {**layers, "end_index": jnp.full_like(layers["end_index"], start)}}
    logits, cache = nnx.merge(structure, state)(tokens, positions, cache, mask)
    return logits[0, count - 1], cache
