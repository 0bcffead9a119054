"""Where every vehicle is, over time, as arrays. Between two joined samples it moves in a straight line."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from learning.arrays import Array
from scenarios.frame import Frame

MAX_POSITIONS = 100_000_000
FOREVER = 1e9


@dataclass(frozen=True)
class Tracks:
    names: Sequence[str]
    vehicle: Array
    """Each sample's place in `names`. Samples are sorted by vehicle, then by time."""
    time: Array
    xy: Array
    legs: Array
    """The samples from which the vehicle drives on to the next. At other times it is off the road."""
    duration: float
    frame: Frame | None = None
    """Where on Earth the metres lie, if that is known."""

    @classmethod
    def from_samples(cls, names: Sequence[str], vehicle: Array, time: Array, xy: Array) -> "Tracks":
        order = np.lexsort((time, vehicle))
        vehicle, time = vehicle[order], time[order]
        legs = np.flatnonzero((np.diff(vehicle) == 0) & (np.diff(time) > 0))
        return cls(names, vehicle, time, xy[order], legs, float(time.max()))

    def until(self, duration: float) -> "Tracks":
        """The same tracks, with each leg cut off where the world ends."""
        legs = self.legs[self.time[self.legs] < duration]
        cut = legs[self.time[legs + 1] > duration]
        xy = self.xy.copy()
        xy[cut + 1] = self.along(cut, np.full(len(cut), duration))
        time = np.minimum(self.time, duration)
        return replace(self, time=time, xy=xy, legs=legs, duration=min(duration, self.duration))

    def only(self, vehicles: Array) -> "Tracks":
        """The tracks of some vehicles, given in ascending order."""
        kept = np.isin(self.vehicle, vehicles)
        legs = (np.cumsum(kept) - 1)[self.legs[kept[self.legs]]]
        renumbered = np.searchsorted(vehicles, self.vehicle[kept])
        names = [self.names[v] for v in vehicles]
        return replace(
            self, names=names, vehicle=renumbered, time=self.time[kept], xy=self.xy[kept], legs=legs
        )

    @cached_property
    def leg_seconds(self) -> Array:
        return np.asarray(self.time[self.legs + 1] - self.time[self.legs])

    @cached_property
    def first_sample(self) -> Array:
        """Of each vehicle, and one more for the end."""
        return np.searchsorted(self.vehicle, np.arange(len(self.names) + 1, dtype=self.vehicle.dtype))

    @property
    def mean_speed(self) -> float:
        distance = np.linalg.norm(self.xy[self.legs + 1] - self.xy[self.legs], axis=1).sum()
        return float(distance / self.leg_seconds.sum())

    def along(self, legs: Array, time: Array) -> Array:
        share = (time - self.time[legs]) / (self.time[legs + 1] - self.time[legs])
        return np.asarray(self.xy[legs] + share[:, None] * (self.xy[legs + 1] - self.xy[legs]))

    def position(self, vehicle: int, time: float) -> Array:
        own = slice(self.first_sample[vehicle], self.first_sample[vehicle + 1])
        return np.array([np.interp(time, self.time[own], axis) for axis in self.xy[own].T])

    def positions(self, time: float) -> Array:
        """Of all vehicles that are on the road at `time`."""
        legs = self.legs[(self.time[self.legs] <= time) & (time < self.time[self.legs + 1])]
        return self.along(legs, np.full(len(legs), time))

    def scatter(self, count: int, rng: np.random.Generator) -> Array:
        """Positions drawn evenly from all vehicle time."""
        drawn = rng.choice(len(self.legs), count, p=self.leg_seconds / self.leg_seconds.sum())
        legs = self.legs[drawn]
        return self.along(legs, self.time[legs] + rng.random(count) * self.leg_seconds[drawn])
