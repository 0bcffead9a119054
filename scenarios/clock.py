"""Virtual time. SimPy schedules what is pending, but it is kept here as plain data that can be saved."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import simpy

from broker.contract import Seconds

TICKS_PER_SECOND = 10**9
"""Time is an integer, so that a restored run computes the very same times."""
MOST_CANCELLED = 10_000


@dataclass
class Agenda:
    tick: int = 0
    booked: int = 0
    pending: dict[int, tuple[int, Any]] = field(default_factory=dict)
    """Tick and item, by booking number. Items of one tick happen in the order they were booked."""


class Clock:
    def __init__(self, agenda: Agenda, happen: Callable[[Any], None]) -> None:
        self._agenda, self._happen = agenda, happen
        self._start()

    @property
    def now(self) -> Seconds:
        return self._agenda.tick / TICKS_PER_SECOND

    def after(self, delay: Seconds, item: Any) -> int:
        agenda = self._agenda
        tick = agenda.tick + max(math.ceil(delay * TICKS_PER_SECOND), 0)
        agenda.booked += 1
        agenda.pending[agenda.booked] = tick, item
        self._schedule(agenda.booked, tick)
        return agenda.booked

    def cancel(self, booking: int | None) -> None:
        if booking and self._agenda.pending.pop(booking, None):
            self._cancelled += 1

    def step(self) -> None:
        # SimPy keeps what is cancelled until it is due, which may be hundreds of short rounds away.
        if self._cancelled > len(self._agenda.pending) + MOST_CANCELLED:
            old = self._environment
            self._start()
            old.run()  # Its events refer to it, so unless it is emptied they wait for a full collection.
        self._environment.step()

    def _start(self) -> None:
        self._environment, self._cancelled = simpy.Environment(self._agenda.tick), 0
        for booking, (tick, _) in self._agenda.pending.items():
            self._schedule(booking, tick)

    def _schedule(self, booking: int, tick: int) -> None:
        self._environment.timeout(tick - self._agenda.tick, booking).callbacks.append(self._due)

    def _due(self, timeout: simpy.Event) -> None:
        booking: Any = timeout.value
        if timeout.env is self._environment and (due := self._agenda.pending.pop(booking, None)):
            self._agenda.tick = due[0]
            self._happen(due[1])
