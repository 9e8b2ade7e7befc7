"""The model as Tunix's DPO trainer sees it, doing less work for the same log-probabilities."""

import jax
import jax.numpy as jnp
from flax import nnx

from ..model.network import Network, hidden_states, logits


class PairScorer(nnx.Module):
    """Tunix sends each prompt twice, once before each reply, and keeps the logits of the replies alone.

    Here a pair runs as one row, prompt + chosen + rejected, in which the replies cannot see each other, and
    only the logits that are kept are computed.
    """

    def __init__(self, network: Network, reply_width: int) -> None:
        self.network = network
        self.reply_width = reply_width

    def __call__(
        self, tokens: jax.Array, positions: jax.Array, cache: None, attention_mask: jax.Array
    ) -> tuple[jax.Array, None]:
        """Logits from the prompt's last token on. The chosen rows come first, and then the rejected ones."""
        pairs, reply = len(tokens) // 2, self.reply_width
        prompt = tokens.shape[1] - reply

        def join(rows: jax.Array) -> jax.Array:
            return jnp.concatenate([rows[:pairs], rows[pairs:, prompt:]], axis=1)

        # What the prompt and chosen see, above what rejected sees.
        upper, lower = attention_mask[:pairs].astype(bool), attention_mask[pairs:, prompt:].astype(bool)
        upper = jnp.pad(upper, ((0, 0), (0, 0), (0, reply)))
        unseen = jnp.zeros((pairs, reply, reply), bool)
        lower = jnp.concatenate([lower[..., :prompt], unseen, lower[..., prompt:]], axis=2)
        hidden = hidden_states(self.network, join(tokens), join(positions), jnp.concatenate([upper, lower], axis=1))

        chosen = hidden[:, prompt - 1 : prompt + reply]
        rejected = jnp.concatenate([hidden[:, prompt - 1 : prompt], hidden[:, prompt + reply :]], axis=1)
        return logits(self.network, jnp.concatenate([chosen, rejected])), None
