"""What the world needs of a radio, and the two simple kinds: a rate by distance, and a recording."""

import math
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np

from broker.contract import Seconds
from scenarios.throughput import Throughput
from vehicle_obu.calibrated import Link

BYTES_PER_MEGABIT = 1e6 / 8
RERATE: Seconds = 0.1
"""How often a transfer's rate is worked out again."""


class Spot(NamedTuple):
    """A vehicle at a moment, in metres from an RSU. Both are known by their numbers."""

    vehicle: int
    rsu: int
    x: float
    y: float
    now: Seconds


class Rates(Protocol):
    def __call__(self, spot: Spot, upward: bool) -> float:
        """Bytes a second, with the channel to oneself."""


@dataclass(frozen=True)
class Radio:
    range: float
    rates: Rates | None = None
    """None where the rate is `top_rate` everywhere."""
    top_rate: float = math.inf
    loss: float = 0.0
    latency: Seconds = 0.0
    handover: Seconds = 0.0
    hysteresis: float | None = None
    slope: float = 20.0
    """How many dB the signal falls over ten times the distance."""
    duplex: bool = False
    """Uplink and downlink have an airtime each."""
    is_real: bool = False
    """It stands for equipment and not for a closed form, so MQTT's and TCP's own bytes take airtime."""
    measured: Link | None = None
    """It has one rate each way, wherever a node is, and says who shares them."""
    carries_all: bool = False
    """The RSUs and the cloud are behind the measured link too, and the broker alone is beyond it."""

    @property
    def is_instant(self) -> bool:
        return not (self.rates or self.measured) and math.isinf(self.top_rate)

    @property
    def nearer(self) -> float:
        """What share of its RSU's distance another must be within, for a vehicle to change to it."""
        return 0.0 if self.hysteresis is None else float(10 ** (-self.hysteresis / self.slope))

    def rate(self, spot: Spot, upward: bool) -> float:
        """A lost packet is sent again, so loss costs airtime."""
        own = self.rates(spot, upward) if self.rates else math.inf
        return min(own * (1 - self.loss), self.steady_rate(upward))

    def steady_rate(self, upward: bool) -> float:
        """The most that it carries anywhere."""
        link = self.measured
        mbps = math.inf if link is None else link.up_mbps if upward else link.down_mbps
        return min(mbps * BYTES_PER_MEGABIT, self.top_rate) * (1 - self.loss)


@dataclass(frozen=True)
class ByDistance:
    at_each_metre: tuple[float, ...]

    def __call__(self, spot: Spot, upward: bool) -> float:
        return self.at_each_metre[min(int(math.hypot(spot.x, spot.y)), len(self.at_each_metre) - 1)]


class Replay:
    """The recording, round and round. The vehicles' starting points are spread evenly over it."""

    def __init__(self, recording: Throughput, vehicles: int) -> None:
        self._time, self._length = recording.time, float(recording.time[-1])
        self._head_start = self._length / vehicles
        self._totals = [
            np.concatenate([[0], np.cumsum(rates * np.diff(recording.time))])
            for rates in (recording.down, recording.up)
        ]

    def __call__(self, spot: Spot, upward: bool) -> float:
        """The mean until the next look, so that no burst between two looks is missed."""
        start, totals = spot.now + spot.vehicle * self._head_start, self._totals[upward]
        laps, moments = np.divmod([start, start + RERATE], self._length)
        before, after = laps * totals[-1] + np.interp(moments, self._time, totals)
        return float(after - before) / RERATE
