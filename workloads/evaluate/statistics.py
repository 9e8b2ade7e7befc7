"""How far a difference between two models can be trusted."""

import numpy as np
from scipy import optimize, special, stats

# Length explains all that it can, and only what is left counts as merit. Without these, a judge that length
# alone decides would have no best fit.
_PENALTY_ON_MERIT, _PENALTY_ON_LENGTH = 0.25, 1e-3


def sign_test(better: int, worse: int) -> float:
    """Return how likely so uneven a split is, if neither model is better."""
    return float(stats.binomtest(better, better + worse).pvalue) if better + worse else 1.0


def at_equal_length(scores: list[float], longer_by: list[int]) -> float:
    """Return the win rate that a logistic regression on the difference in length gives for no difference.

    A score is 1 for a win, 0.5 for a tie and 0 for a loss.
    """
    won, lengths = np.array(scores), np.array(longer_by, float)
    # By how much a reply is the longer, and whether it is.
    longer = np.stack([np.tanh(lengths / (np.abs(lengths).mean() or 1)), np.sign(lengths)])

    def loss(weights: np.ndarray) -> float:
        logits = weights[0] + weights[1:] @ longer
        penalty = _PENALTY_ON_MERIT * weights[0] ** 2 + _PENALTY_ON_LENGTH * weights[1:] @ weights[1:]
        return float((np.logaddexp(0, logits) - won * logits).sum() + penalty / 2)

    return float(special.expit(optimize.minimize(loss, np.zeros(3)).x[0]))
