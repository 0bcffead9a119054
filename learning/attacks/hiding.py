"""`noise-hiding`: poison that passes for privacy noise (after Giraldo et al., NDSS 2020).

Each noised value is moved against its honest direction, as far as a KL divergence of gamma allows.
"""

import math
from collections.abc import Callable

import numpy as np

from learning.arrays import Array, Arrays
from learning.attacks.attack import Attack
from learning.privacy.gradients import Gaussian, GradientNoise
from learning.privacy.noise import Noise
from learning.task import Task

GAMMA = 0.5


def laplace_tilt(gamma: float) -> float:
    """b/k, for the k at which 2b²/(k² - b²) + ln(1 - b²/k²) = gamma."""
    return math.sqrt(_root(lambda r: 2 * r / (1 - r) + math.log1p(-r) - gamma, 1 - 1e-12))


def laplace_shift(gamma: float) -> float:
    """The m, in scales, at which a Laplace distribution moved by m is gamma away: m + exp(-m) - 1 = gamma."""
    return _root(lambda m: m + math.expm1(-m) - gamma, gamma + 2)


def _root(function: Callable[[float], float], highest: float) -> float:
    from scipy.optimize import brentq  # Slow to import, and few runs have this attack.

    return float(brentq(function, 0, highest, xtol=1e-15))


class BiasedNoise(Noise):
    """What an attacker that holds the data draws in place of honest noise."""

    def __init__(self, rng: np.random.Generator | None, gamma: float) -> None:
        super().__init__(rng)
        self._gamma = gamma

    def gaussian(self, honest: Array) -> Array:
        return np.asarray(super().gaussian(honest) - np.sign(honest) * math.sqrt(2 * self._gamma))

    def laplace(self, honest: Array) -> Array:
        tilt = np.sign(honest) * laplace_tilt(self._gamma)
        up, down = (self.exponential(honest.size).reshape(honest.shape) for _ in range(2))
        return np.asarray(up / (1 + tilt) - down / (1 - tilt))


class NoiseHiding(Attack):
    @property
    def gamma(self) -> float:
        return self.settings.strength or GAMMA

    def shifted(self, mechanism: GradientNoise, task: Task, update: Arrays) -> Arrays:
        """At an RSU or on the path. The attacker cannot take out noise that it does not know, only add."""
        # The noise of several Laplace steps is close to Gaussian.
        if isinstance(mechanism, Gaussian) or mechanism.terms.steps > 1:
            scales = mechanism.deviation * math.sqrt(2 * self.gamma)
        else:
            scales = laplace_shift(self.gamma)
        shift = np.float32(scales * mechanism.upload_scale(task))
        changes = self.algorithm.change(task.state, update)
        return {**update, **{name: update[name] - shift * np.sign(own) for name, own in changes.items()}}
