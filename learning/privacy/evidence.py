"""What an attacker's guesses prove: rates of membership inference, and a lower bound on epsilon."""

import numpy as np
from scipy.special import expit
from scipy.stats import binom, rankdata

from learning.arrays import Array

FALSE_POSITIVES = 0.01
CONFIDENCE = 0.95
GUESSED_SHARES = (0.05, 0.2, 0.6)
"""Of the canaries, the most extreme that are guessed on. The confidence is split among them."""


def attack_rates(scores: Array, member: Array) -> dict[str, float]:
    """For scores that should be higher on members."""
    scores = np.nan_to_num(scores)
    inside, outside = scores[member], np.sort(scores[~member])
    bar = outside[-1 - int(FALSE_POSITIVES * len(outside))]
    auc = (rankdata(scores)[member].mean() - (len(inside) + 1) / 2) / len(outside)
    return {"tpr_at_1pct_fpr": float(np.mean(inside > bar)), "auc": float(auc)}


def likelihood_ratios(target: Array, shadows: Array, inside: Array) -> Array:
    """Carlini et al. (2022), with one variance for all records. `shadows` and `inside` have a row a model."""
    densities = []
    for side in (inside, ~inside):
        mean = (shadows * side).sum(axis=0) / side.sum(axis=0)
        variance = np.square(shadows - mean)[side].mean() + 1e-12
        densities.append(-np.square(target - mean) / (2 * variance))
    return np.asarray(densities[0] - densities[1])


def epsilon_lower_bound(scores: Array, heads: Array, delta: float, confidence: float = CONFIDENCE) -> float:
    """From canaries that fair coins decided, in one run (Steinke, Nasr and Jagielski, 2023)."""
    heads, bounds = heads[np.argsort(np.nan_to_num(scores), kind="stable")], []
    for share in GUESSED_SHARES:
        each = max(int(share * len(heads) / 2), 1)
        right = int(np.sum(~heads[:each]) + np.sum(heads[-each:]))
        low, high = 0.0, 20.0
        while high - low > 1e-4:
            middle = (low + high) / 2
            chance = p_value(len(heads), 2 * each, right, middle, delta)
            low, high = (middle, high) if chance < (1 - confidence) / len(GUESSED_SHARES) else (low, middle)
        bounds.append(low)
    return max(bounds)


def p_value(canaries: int, guesses: int, right: int, epsilon: float, delta: float) -> float:
    """At most this likely are so many right guesses against an (epsilon, delta) mechanism."""
    at_least = binom.sf(np.arange(right, -1, -1) - 1, guesses, expit(epsilon))
    slack = ((at_least[1:] - at_least[0]) / np.arange(1, right + 1)).max(initial=0)
    return float(min(at_least[0] + 2 * canaries * delta * slack, 1))
