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
    """The round closes short of its target once nobody in reach is left to wait for."""
    crew: int | None = None
    """With a buffer: how many vehicles are to be at work at any time, whichever round they began in."""
    keeps_surplus: bool = False
    places: dict[str, int] = field(default_factory=dict)
    arrived: dict[str, int] = field(default_factory=dict)
    """Vehicles whose updates are at some RSU, with their order of arrival."""
    counts: dict[str, tuple[int, int, int]] = field(default_factory=dict)
    """By RSU: the vehicles without a place, those with one, and those without that are about to leave."""
    free: int = 0
    busy: int = 0

    def hear(self, rsu: str, status: Status) -> None:
        current = status.round == self.round
        for vehicle in status.arrived if current else ():
            self.arrived.setdefault(vehicle, len(self.arrived))
        busy = status.busy if current or self.crew else 0
        waiting = min(status.waiting if current else max(status.attached - busy, 0), MOST_WAITING)
        # Places that the RSU has not heard of yet will go to its waiting vehicles.
        on_the_way = min(max(self.places.get(rsu, 0) - (status.places if current else 0), 0), waiting)
        self.count(rsu, waiting - on_the_way, on_the_way + busy, status.leaving)

    def count(self, rsu: str, free: int, busy: int, leaving: int = 0) -> None:
        was_free, was_busy, _ = self.counts.get(rsu, (0, 0, 0))
        self.counts[rsu] = free, busy, min(leaving, free)
        self.free += free - was_free
        self.busy += busy - was_busy

    def grant(self, rng: np.random.Generator) -> dict[str, int]:
        """Give out the places that are still needed. Returns the new totals of RSUs that got any.

        They are drawn as if from one urn of all vehicles that stay, so each has the same chance. Those that
        are about to leave get what is left.
        """
        needed = min((self.crew or self.target - len(self.arrived)) - self.busy, self.free)
        if needed <= 0:
            return {}
        rsus, totals = sorted(self.counts), {}
        free, _, leaving = np.array([self.counts[rsu] for rsu in rsus]).T
        staying = free - leaving
        if needed <= staying.sum():
            drawn = rng.multivariate_hypergeometric(staying, needed)
        else:
            drawn = staying + rng.multivariate_hypergeometric(leaving, needed - int(staying.sum()))
        for rsu, more in zip(rsus, drawn.tolist(), strict=True):
            if more:
                totals[rsu] = self.places[rsu] = self.places.get(rsu, 0) + more
                was_free, busy, soon_gone = self.counts[rsu]
                self.count(rsu, was_free - more, busy + more, soon_gone)
        return totals

    @property
    def is_met(self) -> bool:
        nobody_left = self.takes_all and bool(self.arrived) and self.free + self.busy == 0
        return len(self.arrived) >= self.target or nobody_left
