"""From where a vehicle is to its signal level, and from that to its rate."""

import bisect
import math

import numpy as np
from scipy.special import ndtr

from learning.arrays import Array
from scenarios.radios.pathloss import Surroundings
from scenarios.radios.radio import BYTES_PER_MEGABIT, Spot
from scenarios.radios.technologies import Technology

CELL, CELLS = 2.5, 256
"""A field is a tile of so many cells a side, each of so many metres."""
SHADOW_METRES, SIGHT_METRES = 10.0, 50.0
"""The distances over which shadowing, and having a line of sight, decorrelate."""
NEAREST, FARTHEST = 3.0, 20_000
WEAKEST, STRONGEST, STEP = -140.0, -40.0, 0.1


def field(metres: float, rng: np.random.Generator) -> Array:
    """Standard normal values whose correlation is exp(-distance / metres), after Gudmundson (1991)."""
    apart = CELL * np.minimum(np.arange(CELLS), CELLS - np.arange(CELLS))
    spectrum = np.fft.rfft2(np.exp(-np.hypot(apart[:, None], apart) / metres)).real
    values = np.fft.irfft2(np.fft.rfft2(rng.normal(size=(CELLS, CELLS))) * np.sqrt(np.maximum(spectrum, 0)))
    return np.asarray((values - values.mean()) / values.std())


class Signal:
    """Shadows belong to places: all who pass a spot meet the same one, and each RSU casts its own."""

    def __init__(
        self, technology: Technology, surroundings: Surroundings, rsus: int, rng: np.random.Generator
    ) -> None:
        self._technology, self._surroundings = technology, surroundings
        self._shadow, self._sight = field(SHADOW_METRES, rng), ndtr(field(SIGHT_METRES, rng))
        self._corners = rng.integers(CELLS, size=(rsus, 2)).tolist()
        levels = np.arange(WEAKEST, STRONGEST, STEP)
        self._rates = [
            (way.power, (way.goodput(levels) * BYTES_PER_MEGABIT).tolist())
            for way in (technology.down, technology.up)
        ]

    @property
    def range(self) -> float:
        """As far as the slowest mode carries in both directions, on a blocked path with no shadow."""
        budget = min(way.power - way.sensitivities[0] for way in (self._technology.down, self._technology.up))
        return float(bisect.bisect(range(1, FARTHEST), budget, key=self._blocked))

    @property
    def slope(self) -> float:
        """In dB a decade, over the outer half of the range, where vehicles hand over."""
        return (self._blocked(self.range) - self._blocked(self.range / 2)) / math.log10(2)

    def loss(self, spot: Spot) -> float:
        left, bottom = self._corners[spot.rsu]
        cell = (left + math.floor(spot.x / CELL)) % CELLS, (bottom + math.floor(spot.y / CELL)) % CELLS
        distance, around = max(math.hypot(spot.x, spot.y), NEAREST), self._surroundings
        path = around.clear if self._sight[cell] < around.sight(distance) else around.blocked
        return path.loss(distance, self._technology.frequency) + path.shadowing * float(self._shadow[cell])

    def __call__(self, spot: Spot, upward: bool) -> float:
        power, rates = self._rates[upward]
        return float(rates[min(max(round((power - self.loss(spot) - WEAKEST) / STEP), 0), len(rates) - 1)])

    def _blocked(self, distance: float) -> float:
        return self._surroundings.blocked.loss(distance, self._technology.frequency)
