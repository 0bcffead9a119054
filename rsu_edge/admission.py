"""Which of an RSU's vehicles it serves, and when."""

import bisect
from dataclasses import dataclass, field

import numpy as np


@dataclass
class Admission:
    """A vehicle takes a *place* once in a round, and holds one of `capacity` *slots* from its invitation
    until its update arrives. One that took its place at another RSU needs only a slot, and goes first."""

    capacity: int
    rng: np.random.Generator
    attached: set[str] = field(default_factory=set)
    waiting: list[str] = field(default_factory=list)
    """Sorted, so that the draw does not depend on the order of arrival."""
    returning: dict[str, None] = field(default_factory=dict)
    serving: set[str] = field(default_factory=set)
    places: int = 0

    def begin_round(self) -> None:
        self.waiting = sorted(self.attached)

    def end_round(self) -> None:
        self.waiting, self.returning, self.serving, self.places = [], {}, set(), 0

    def queue(self, vehicle: str, has_place: bool) -> None:
        if has_place:
            self.returning[vehicle] = None
        else:
            bisect.insort(self.waiting, vehicle)

    def release(self, vehicle: str) -> None:
        """The vehicle has finished or left."""
        self.serving.discard(vehicle)
        self.returning.pop(vehicle, None)
        at = bisect.bisect_left(self.waiting, vehicle)
        if self.waiting[at : at + 1] == [vehicle]:
            del self.waiting[at]

    def admit(self) -> list[str]:
        """Fill the free slots. Places that nobody here can take lapse, and the cloud gives them elsewhere."""
        self.places = min(self.places, len(self.waiting))
        admitted = []
        while len(self.serving) < self.capacity and (self.returning or self.places):
            if self.returning:
                vehicle = next(iter(self.returning))
                del self.returning[vehicle]
            else:
                vehicle = self.waiting.pop(int(self.rng.integers(len(self.waiting))))
                self.places -= 1
            self.serving.add(vehicle)
            admitted.append(vehicle)
        return admitted

    @property
    def unplaced(self) -> int:
        return len(self.waiting) - self.places

    @property
    def busy(self) -> int:
        return len(self.serving) + len(self.returning) + self.places
