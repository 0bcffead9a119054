"""Radios: how far an RSU is heard, and how fast at each distance."""

import math
from dataclasses import dataclass

import numpy as np

from learning import plugins
from learning.errors import InputError
from scenarios.settings import RadioSettings

FARTHEST = 20_000
LARGEST_CHUNK, SMALLEST_CHUNK = 256 * 1024, 4 * 1024
BYTES_PER_MEGABIT = 1e6 / 8


@dataclass(frozen=True)
class Radio:
    range: float
    rates: tuple[float, ...]
    """Bytes a second with the channel to oneself: at each whole metre, or one rate for all distances."""

    @property
    def is_ideal(self) -> bool:
        return math.isinf(self.range)

    @property
    def typical_rate(self) -> float:
        return float(np.median(self.rates))

    def rate(self, distance: float) -> float:
        return self.rates[min(int(distance), len(self.rates) - 1)]

    def chunk_bytes(self, capacity: int) -> int:
        """A broken link loses the chunk in flight, so none should take more than a second."""
        size = LARGEST_CHUNK
        while size > max(self.typical_rate / capacity, SMALLEST_CHUNK):
            size //= 2
        return size


def build_radio(settings: RadioSettings) -> Radio:
    if settings.kind == "ideal":
        return Radio(math.inf, (math.inf,))
    if settings.kind == "disc":
        return Radio(settings.range, (settings.rate_mbps * BYTES_PER_MEGABIT,))
    rate_mbps, rates = plugins.find(settings.kind, {}), list[float]()
    with plugins.blamed_on(settings.kind, "finding the rate"):
        # Asked at the middle of each metre, so that a path-loss formula never meets log(0).
        while len(rates) < FARTHEST and (rate := float(rate_mbps(len(rates) + 0.5))) > 0:
            rates.append(rate * BYTES_PER_MEGABIT)
    if not rates:
        raise InputError(f"{settings.kind} gives no rate even next to an RSU.")
    return Radio(len(rates), tuple(rates))
