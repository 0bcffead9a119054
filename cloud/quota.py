"""Sampling: how many places each RSU gets, and when a round has all that it can get."""

from dataclasses import dataclass, field

import numpy as np

from broker.messages import Status

MOST_WAITING = 10**5


@dataclass
class Quota:
    round: int
    target: int
    takes_all: bool
    """The target is whoever was in reach at the start, so the round does not wait for vehicles that left."""
    places: dict[str, int] = field(default_factory=dict)
    arrived: dict[str, int] = field(default_factory=dict)
    """Vehicles whose updates are at some RSU, with their order of arrival."""
    counts: dict[str, tuple[int, int]] = field(default_factory=dict)
    """By RSU, the vehicles without a place and those with one. `free` and `busy` are the sums."""
    free: int = 0
    busy: int = 0

    def hear(self, rsu: str, status: Status) -> None:
        current = status.round == self.round
        for vehicle in status.arrived if current else ():
            self.arrived.setdefault(vehicle, len(self.arrived))
        waiting = min(status.waiting if current else status.attached, MOST_WAITING)
        # Places that the RSU has not heard of yet will go to its waiting vehicles.
        on_the_way = min(max(self.places.get(rsu, 0) - (status.places if current else 0), 0), waiting)
        self.count(rsu, waiting - on_the_way, on_the_way + (status.busy if current else 0))

    def count(self, rsu: str, free: int, busy: int) -> None:
        was_free, was_busy = self.counts.get(rsu, (0, 0))
        self.counts[rsu] = free, busy
        self.free += free - was_free
        self.busy += busy - was_busy

    def grant(self, rng: np.random.Generator) -> dict[str, int]:
        """Give out the places that the target still needs. Returns the new totals of RSUs that got any.

        They are drawn as if from one urn of all waiting vehicles, so each vehicle has the same chance.
        """
        needed = min(self.target - len(self.arrived) - self.busy, self.free)
        if needed <= 0:
            return {}
        rsus, totals = sorted(self.counts), {}
        drawn = rng.multivariate_hypergeometric([self.counts[rsu][0] for rsu in rsus], needed)
        for rsu, more in zip(rsus, drawn.tolist(), strict=True):
            if more:
                totals[rsu] = self.places[rsu] = self.places.get(rsu, 0) + more
                self.count(rsu, self.counts[rsu][0] - more, self.counts[rsu][1] + more)
        return totals

    @property
    def is_met(self) -> bool:
        nobody_left = self.takes_all and bool(self.arrived) and self.free + self.busy == 0
        return len(self.arrived) >= self.target or nobody_left
