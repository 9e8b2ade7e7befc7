"""The log-probabilities of given tokens, from logits that are in memory a tile at a time.

A token's score depends on its own hidden state alone. So its gradient is taken while its logits are at hand, and they
are neither kept nor computed again. Each device of a `tp` group has a part of the vocabulary.
"""

import functools
from typing import Any

import jax
import jax.numpy as jnp

from ...specs.work.sharding import LOGITS_TILE
from .exchanges import joined, summed
from .operations import capped


def _scores_and_slopes(
    cap: float | None, hidden: jax.Array, head: jax.Array, targets: jax.Array
) -> tuple[jax.Array, jax.Array]:
    """Return each target's score, and this device's part of its gradient. XLA drops the second if it is not used."""

    def of_token(own: Any) -> tuple[jax.Array, jax.Array]:
        state, target = own
        logits = capped(jnp.einsum("i,vi->v", state, head, preferred_element_type=jnp.float32), cap)
        highest, is_here = joined(logits.max()[None], "tp").max(), (target >= 0) & (target < len(head))
        odds, picked = jnp.exp(logits - highest), jnp.where(is_here, logits[target], 0)
        total = summed(odds.sum(), "tp")
        expected = jnp.matmul((odds * slope(logits)).astype(head.dtype), head, preferred_element_type=jnp.float32)
        change = jnp.where(is_here, slope(picked) * head[target], 0) - expected / total
        return summed(picked, "tp") - highest - jnp.log(total), change.astype(head.dtype)

    def slope(logits: jax.Array) -> jax.Array | int:
        return 1 - (logits / cap) ** 2 if cap else 1

    return jax.lax.map(of_token, (hidden, targets - jax.lax.axis_index("tp") * len(head)), batch_size=LOGITS_TILE)


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def target_scores(cap: float | None, hidden: jax.Array, head: jax.Array, targets: jax.Array) -> jax.Array:
    """Return the log-probability of each target. The head is frozen, and gets no gradient."""
    return _scores_and_slopes(cap, hidden, head, targets)[0]


@target_scores.defjvp
def _with_change(cap: float | None, given: Any, changes: Any) -> tuple[jax.Array, jax.Array]:
    scores, slopes = _scores_and_slopes(cap, *given)
    return scores, summed(jnp.sum(changes[0] * slopes, axis=1, dtype=jnp.float32), "tp")
