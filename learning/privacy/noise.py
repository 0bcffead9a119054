"""Privacy noise, from a seed in virtual time and from the operating system in a live run."""

import math
import os

import numpy as np
import torch

from learning.arrays import Array

GRID = 2**-10
"""Noised values are multiples of this share of the noise's scale.

The low bits of a floating-point sum tell which value the noise was added to (Mironov, CCS 2012).
"""
RARE = 2**-12


class Noise:
    def __init__(self, rng: np.random.Generator | None) -> None:
        """With no generator, the draws come from the operating system."""
        self._rng = rng

    def uniform(self, count: int) -> Array:
        if self._rng:
            return self._rng.random(count)
        return np.asarray((np.frombuffer(os.urandom(8 * count), np.uint64) >> np.uint64(11)) * 2.0**-53)

    def exponential(self, count: int) -> Array:
        """With an endless tail and no holes in it: a rare draw starts afresh, as it has no memory."""
        uniform = self.uniform(count)
        values = torch.from_numpy(uniform).log().neg_().numpy()
        if len(rare := np.flatnonzero(uniform < RARE)):
            values[rare] = self.exponential(len(rare)) - math.log(RARE)
        return values

    def sample(self, count: int, rate: float) -> Array:
        """Each number below `count` with probability `rate`, in time that follows the sample's size."""
        if rate >= 1:
            return np.arange(count)
        parts, last = [], -1.0
        while last < count:
            gaps = np.floor(self.exponential(int(count * rate) + 16) / -math.log1p(-rate)) + 1
            parts.append(last + gaps.cumsum())
            last = parts[-1][-1]
        chosen = np.concatenate(parts)
        return np.asarray(chosen[chosen < count], np.int64)

    def gaussian(self, honest: Array) -> Array:
        """A standard draw for each value. Only an attacker's noise looks at which way they point."""
        pairs = (honest.size + 1) // 2
        radius = torch.from_numpy(self.exponential(pairs)).mul_(2).sqrt_()
        angle = torch.from_numpy(self.uniform(pairs)).mul_(2 * math.pi)
        both = torch.stack([angle.cos(), angle.sin()]).mul_(radius)
        return both.numpy().ravel()[: honest.size].reshape(honest.shape)

    def laplace(self, honest: Array) -> Array:
        return np.asarray(self.exponential(honest.size) - self.exponential(honest.size)).reshape(honest.shape)


def on_grid(values: Array, draws: Array, scale: float) -> Array:
    """`values + scale * draws`, rounded to the grid. Rounding after the noise costs no privacy."""
    steps = np.multiply(values, 1 / (scale * GRID), dtype=np.float64)
    steps += draws / GRID
    return np.asarray(np.rint(steps, out=steps) * (scale * GRID), np.float32)
