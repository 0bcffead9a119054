"""Sampling: how many places each RSU gets, and when a round has all that it can get."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from broker.messages import Status


@dataclass
class Quota:
    round: int
    target: int
    takes_all: bool
    """The target is whoever was in reach at the start, so the round does not wait for vehicles that left."""
    places: dict[str, int] = field(default_factory=dict)
    arrived: dict[str, int] = field(default_factory=dict)
    """Vehicles whose updates are at some RSU, with their order of arrival."""

    def hear(self, status: Status) -> None:
        if status.round == self.round:
            for vehicle in status.arrived:
                self.arrived.setdefault(vehicle, len(self.arrived))

    def grant(self, rsus: Mapping[str, Status], rng: np.random.Generator) -> dict[str, int]:
        """Give out the places that the target still needs. Returns the new totals of the RSUs that got any.

        They are drawn as if from one urn of all waiting vehicles, so each vehicle has the same chance.
        """
        names, free, busy = self._count(rsus)
        needed = min(self.target - len(self.arrived) - busy, sum(free))
        if needed <= 0:
            return {}
        drawn = dict(zip(names, rng.multivariate_hypergeometric(free, needed).tolist(), strict=True))
        totals = {rsu: self.places.get(rsu, 0) + more for rsu, more in drawn.items() if more}
        self.places |= totals
        return totals

    def is_met(self, rsus: Mapping[str, Status]) -> bool:
        if len(self.arrived) >= self.target:
            return True
        if not (self.takes_all and self.arrived):
            return False
        _, free, busy = self._count(rsus)
        return sum(free) + busy == 0

    def _count(self, rsus: Mapping[str, Status]) -> tuple[list[str], list[int], int]:
        """The RSUs, the vehicles without a place at each, and the vehicles with one in all."""
        names, free, busy = sorted(rsus), [], 0
        for rsu in names:
            status = rsus[rsu]
            current = status.round == self.round
            waiting = min(status.waiting if current else status.attached, 10**5)
            # Places that the RSU has not heard of yet will go to its waiting vehicles.
            on_the_way = min(max(self.places.get(rsu, 0) - (status.places if current else 0), 0), waiting)
            free.append(waiting - on_the_way)
            busy += on_the_way + (status.busy if current else 0)
        return names, free, busy
