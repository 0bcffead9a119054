"""Privacy noise, from a seed in virtual time and from the operating system in a live run."""

import functools
import math
import os
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from learning.arrays import Array

GRID = 2**-10
"""Noised values are multiples of this share of the noise's scale.

The low bits of a floating-point sum tell which value the noise was added to (Mironov, CCS 2012).
"""
RARE = 2**-12
BLOCK = 2**16
"""Gaussian draws are made so many at a time: few enough for the cache, and enough to spread the overhead."""


class Noise:
    def __init__(self, rng: np.random.Generator | None) -> None:
        """With no generator, the draws come from the operating system."""
        self._rng, self._spare = rng, np.zeros(0, np.float32)

    def uniform(self, count: int, single: bool = False) -> Array:
        """From 0 up to 1, in float64 or, if `single`, float32."""
        size, bits = (4, 24) if single else (8, 53)
        raw: Any
        if not self._rng:
            raw = os.urandom(size * count)
        else:
            raw = self._keystream(bytes(4 * count)) if single else self._rng.bit_generator.random_raw(count)
        values: Array = (np.frombuffer(raw, f"i{size}") & (2**bits - 1)).astype(f"f{size}")
        values *= 2.0**-bits
        return values

    @functools.cached_property
    def _keystream(self) -> Callable[[bytes], bytes]:
        """A step takes a draw for every weight, and AES makes seeded bytes twice as fast as NumPy does."""
        from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes  # Not on a board.

        assert self._rng
        return Cipher(algorithms.AES(self._rng.bytes(16)), modes.CTR(bytes(16))).encryptor().update

    def exponential(self, count: int, single: bool = False) -> Array:
        """With an endless tail and no holes in it: a rare draw starts afresh, as it has no memory."""
        values = self.uniform(count, single)
        rare = np.flatnonzero(values < RARE)
        values[rare] = RARE
        np.negative(np.log(values, out=values), out=values)
        if len(rare):
            values[rare] += self.exponential(len(rare), single)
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
        if (spare := len(self._spare)) < honest.size:
            draws = np.empty(spare + math.ceil((honest.size - spare) / BLOCK) * BLOCK, np.float32)
            draws[:spare], self._spare = self._spare, draws
            for block in draws[spare:].reshape(-1, 2, BLOCK // 2):
                self._box_muller(block)
        draws, self._spare = self._spare[: honest.size], self._spare[honest.size :]
        return draws.reshape(honest.shape)

    def _box_muller(self, pairs: Array) -> None:
        """A radius and an angle of 24 bits each leave no hole that the grid could show."""
        radius, angle = self.exponential(BLOCK // 2, single=True), self.uniform(BLOCK // 2, single=True)
        radius *= 2
        angle *= 2 * math.pi
        np.cos(angle, out=pairs[0])
        np.sin(angle, out=pairs[1])
        pairs *= np.sqrt(radius, out=radius)

    def laplace(self, honest: Array) -> Array:
        return np.asarray(self.exponential(honest.size) - self.exponential(honest.size)).reshape(honest.shape)


def on_grid(values: torch.Tensor, draws: Array, scale: float) -> torch.Tensor:
    """`values + scale * draws`, in whole steps of `scale * GRID`. Rounding costs no privacy."""
    return torch.from_numpy(draws).add_(values, alpha=1 / scale).mul_(1 / GRID).round_().float()
