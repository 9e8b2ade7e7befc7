"""The log-probabilities of the replies in a packed batch, a pass at a time."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from flax import nnx

from ..model.network import Network
from .examples import Batch


class Scorer(nnx.Module):
    def __init__(self, network: Network, batch_size: int) -> None:
        self.network = network  # Checkpoints hold this name.
        self.batch_size = batch_size

    def __call__(self, rows: Batch) -> jax.Array:
        """Return the two sums of log-probabilities of each example. They are zero for those in other passes."""
        # A token sees what comes before it in its own prompt and its own reply.
        same_example = rows.examples[:, :, None] == rows.examples[:, None, :]
        same_part = (rows.parts[:, :, None] == rows.parts[:, None, :]) | (rows.parts[:, None, :] == 0)
        hidden = self.network.hidden_states(rows.tokens, rows.positions, jnp.tril(same_example & same_part))
        scores = self.network.logits(jnp.take_along_axis(hidden, rows.sources[..., None], axis=1))
        picked = jnp.take_along_axis(scores, rows.targets[..., None], axis=2)[..., 0] - jax.nn.logsumexp(scores, axis=2)
        return jax.ops.segment_sum(picked.ravel(), rows.sums.ravel(), 2 * self.batch_size).reshape(-1, 2)


def sum_over_passes(work: Callable[[Batch], Any], batch: Batch, zero: Any) -> Any:
    """Return the sum of `work` over a batch's passes. One pass is compiled, and passes of only padding are skipped."""

    def add(index: jax.Array, total: Any) -> Any:
        return jax.tree.map(jnp.add, total, work(Batch(*(array[:, index] for array in batch))))

    return jax.lax.fori_loop(0, (batch.examples[0, :, 0] >= 0).sum(), add, zero)


@nnx.jit
def log_probabilities(scorer: Scorer, batch: Batch) -> jax.Array:
    structure, state = nnx.split(scorer)
    zero = jnp.zeros((scorer.batch_size, 2))
    return sum_over_passes(lambda rows: nnx.merge(structure, state, copy=True)(rows), batch, zero)
