"""The losses that train on preference pairs, and the learning rate's schedule. docs/workloads.md has the formulas."""

import math
from collections.abc import Callable
from typing import NamedTuple

import jax
import optax

from ...specs.work.tuning import TrainArgs, Tuning

_NLL_WEIGHT, _SIMPO_GAMMA = 1.0, 0.5


class Scores(NamedTuple):
    """What a loss is computed from. Each array has a row for each pair of the step: (chosen, rejected)."""

    rewards: jax.Array
    log_probabilities: jax.Array
    lengths: jax.Array

    @property
    def margins(self) -> jax.Array:
        return self.rewards[:, 0] - self.rewards[:, 1]


class Loss(NamedTuple):
    of_pairs: Callable[[Scores, TrainArgs], jax.Array]
    """Return a value for each pair. The step's loss is their mean."""
    is_per_token: bool = False
    """Whether a reward is divided by its reply's length."""
    has_reference: bool = True
    scores_shared_start: bool = True
    """Whether the tokens that both replies begin with count. Where they cancel, they are not computed twice."""

    def scores(self, gains: jax.Array, log_probabilities: jax.Array, lengths: jax.Array, beta: float) -> Scores:
        """Return the scores of replies that have gained this much log-probability over the reference."""
        return Scores(beta * (gains / lengths if self.is_per_token else gains), log_probabilities, lengths)


def _sigmoid(scores: Scores, _: TrainArgs) -> jax.Array:
    return -jax.nn.log_sigmoid(scores.margins)


def _sigmoid_and_nll(scores: Scores, settings: TrainArgs) -> jax.Array:
    # Over the mean length, so that each chosen token of the step weighs the same.
    nll = -scores.log_probabilities[:, 0] / scores.lengths[:, 0].mean()
    return _sigmoid(scores, settings) + (settings.nll_weight or _NLL_WEIGHT) * nll


def _squared(scores: Scores, settings: TrainArgs) -> jax.Array:
    return ((scores.margins - 0.5) / settings.beta) ** 2


def _sigmoid_past_gamma(scores: Scores, settings: TrainArgs) -> jax.Array:
    gamma = _SIMPO_GAMMA if settings.simpo_gamma is None else settings.simpo_gamma
    return -jax.nn.log_sigmoid(scores.margins - gamma)


LOSSES = {
    "dpo": Loss(_sigmoid, scores_shared_start=False),
    "dpoNll": Loss(_sigmoid_and_nll),
    "normalized": Loss(_sigmoid, is_per_token=True),
    "ipo": Loss(_squared, is_per_token=True),
    "simpo": Loss(_sigmoid_past_gamma, is_per_token=True, has_reference=False),
}
_DECAYS: dict[str, Callable[[float, int], optax.Schedule]] = {
    "linear": lambda rate, steps: optax.linear_schedule(rate, 0, steps),
    "cosine": optax.cosine_decay_schedule,
}


def loss_of(settings: TrainArgs) -> Loss:
    return LOSSES[settings.loss or "dpo"]


def learning_rates(settings: Tuning, steps: int) -> optax.Schedule:
    """Return the rate at each step, as transformers has it, except that the warm-up never takes a run's last step."""
    warmup = min(math.ceil(steps * (settings.warmup_fraction or 0)), steps - 1)
    decay = _DECAYS[settings.schedule or "linear"](settings.learning_rate, steps - warmup)
    if not warmup:
        return decay
    return optax.join_schedules([optax.linear_schedule(0, settings.learning_rate, warmup), decay], [warmup])
