"""Which of an RSU's vehicles it serves, and when."""

import bisect
from collections.abc import Collection
from dataclasses import dataclass, field

import numpy as np

from broker.contract import Seconds
from broker.topics import name_of
from rsu_edge.selection import Candidate, Rule

FIRST_GUESS: Seconds = 3.0
MARGIN = 2.0
"""A vehicle stays long enough if it stays for so many times what an update usually takes here."""


@dataclass
class Admission:
    """A vehicle takes a *place* once in a round, and holds one of `capacity` *slots* from its invitation
    until its update arrives. One that took its place at another RSU needs only a slot, and goes first."""

    capacity: int
    rng: np.random.Generator
    rule: Rule | None = None
    turns: dict[str, int] = field(default_factory=dict)
    attached: dict[str, Seconds] = field(default_factory=dict)
    """When each expects to leave. The one that has gone longest without a slot comes first."""
    waiting: list[tuple[Seconds, str]] = field(default_factory=list)
    """Sorted, so that the draw does not depend on the order of arrival."""
    returning: dict[str, None] = field(default_factory=dict)
    serving: dict[str, Seconds] = field(default_factory=dict)
    """Since when."""
    places: int = 0
    usual: Seconds = FIRST_GUESS
    """A running mean of how long a slot is held."""

    def attach(self, vehicle: str, leaves: Seconds) -> None:
        self._stop_waiting(vehicle)
        self.attached[vehicle] = leaves

    def detach(self, vehicle: str) -> None:
        self.release(vehicle)
        self.attached.pop(vehicle, None)
        self.turns.pop(vehicle, None)

    def queue(self, vehicle: str, has_place: bool) -> None:
        if has_place:
            self.returning[vehicle] = None
        else:
            bisect.insort(self.waiting, (self.attached[vehicle], vehicle))

    def queue_all(self, but: Collection[str]) -> None:
        """For the next round: all who are not at work wait, and the places lapse."""
        self.places = 0
        self.waiting = sorted(
            (leaves, vehicle)
            for vehicle, leaves in self.attached.items()
            if not (vehicle in self.serving or vehicle in self.returning or vehicle in but)
        )

    def finish(self, vehicle: str, now: Seconds) -> None:
        if vehicle in self.serving:
            self.usual += (now - self.serving[vehicle] - self.usual) / 4
        self.release(vehicle)

    def release(self, vehicle: str) -> None:
        self.serving.pop(vehicle, None)
        self.returning.pop(vehicle, None)
        self._stop_waiting(vehicle)

    def admit(self, now: Seconds) -> list[str]:
        """Fill the free slots. Places that nobody here can take lapse, and the cloud gives them elsewhere."""
        self.places = min(self.places, len(self.waiting))
        admitted = []
        while len(self.serving) < self.capacity and (self.returning or self.places):
            if self.returning:
                vehicle = next(iter(self.returning))
            else:
                vehicle = self._choose(now)
                self.places -= 1
            self.release(vehicle)
            self.serving[vehicle], self.attached[vehicle] = now, self.attached.pop(vehicle)
            self.turns[vehicle] = self.turns.get(vehicle, 0) + 1
            admitted.append(vehicle)
        return admitted

    def leaving(self, now: Seconds) -> int:
        """How many of the waiting will not stay long enough. They are the first of `waiting`."""
        return bisect.bisect_left(self.waiting, (now + MARGIN * self.usual, ""))

    @property
    def unplaced(self) -> int:
        return len(self.waiting) - self.places

    @property
    def busy(self) -> int:
        return len(self.serving) + len(self.returning) + self.places

    def _choose(self, now: Seconds) -> str:
        """Of those that stay: by lot, or in turn if all have a place. Failing them, who stays longest."""
        if self.rule:
            candidates = [
                Candidate(name_of(v), max(leaves - now, 0), self.turns.get(v, 0))
                for leaves, v in self.waiting
            ]
            return self.waiting[self.rule.choose(candidates, self.rng)][1]
        first = self.leaving(now)
        if self.places < len(self.waiting) - first:
            return self.waiting[first + int(self.rng.integers(len(self.waiting) - first))][1]
        in_turn = (vehicle for vehicle in self.attached if self._place_of(vehicle) >= first)
        return next(in_turn, self.waiting[-1][1])

    def _place_of(self, vehicle: str) -> int:
        """In `waiting`, or -1."""
        entry = self.attached.get(vehicle, 0.0), vehicle
        at = bisect.bisect_left(self.waiting, entry)
        return at if self.waiting[at : at + 1] == [entry] else -1

    def _stop_waiting(self, vehicle: str) -> None:
        if (at := self._place_of(vehicle)) >= 0:
            del self.waiting[at]
