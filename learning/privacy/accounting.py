"""Gaussian noise against epsilon, by dp-accounting's privacy loss distributions (add or remove a record)."""

import functools
import math
from collections.abc import Mapping

import numpy as np
from dp_accounting import get_sigma_gaussian
from dp_accounting.pld.privacy_loss_distribution import PrivacyLossDistribution, from_gaussian_mechanism
from scipy.optimize import brentq

TOLERANCE = 1e-3


@functools.lru_cache(maxsize=32)
def _step(sigma: float, rate: float, resolution: float) -> PrivacyLossDistribution:
    return from_gaussian_mechanism(sigma, sampling_prob=rate, value_discretization_interval=resolution)


def resolution_for(epsilon: float, steps: int) -> float:
    """About a tenth of a step's privacy loss. A coarse one can only overstate epsilon."""
    return epsilon / (50 * math.sqrt(steps))


def epsilon_of(steps: Mapping[float, int], rate: float, delta: float, resolution: float) -> float:
    """Of so many Poisson-sampled steps at each noise multiplier."""
    parts = (_step(sigma, rate, resolution).self_compose(count) for sigma, count in steps.items())
    with np.errstate(over="ignore"):  # Past an epsilon of 700 it gives infinity, which errs on the safe side.
        return float(functools.reduce(PrivacyLossDistribution.compose, parts).get_epsilon_for_delta(delta))


@functools.lru_cache(maxsize=256)
def sigma_for(epsilon: float, delta: float, rate: float, steps: int) -> float:
    """The least noise multiplier, within 0.3%, at which the steps cost no more than `epsilon`."""

    @functools.cache
    def excess(sigma: float) -> float:
        return epsilon_of({sigma: steps}, rate, delta, resolution_for(epsilon, steps)) - epsilon

    # The central limit is close. Starting there keeps the accountant from tiny noise, where it is slow.
    whole = get_sigma_gaussian(epsilon, delta)
    low = high = (
        whole * math.sqrt(steps) if rate >= 1 else math.log1p(1 / (whole * rate) ** 2 / steps) ** -0.5
    )
    while excess(high) > 0:
        low, high = high, high * 1.1
    while excess(low) <= 0:
        low, high = low / 1.1, low
    sigma = float(brentq(excess, low, high, rtol=TOLERANCE))
    while excess(sigma) > 0:
        sigma *= 1 + TOLERANCE
    return sigma
