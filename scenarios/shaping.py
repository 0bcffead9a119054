"""The virtual medium on a real clock: it holds back live messages for as long as the world's links would."""

import asyncio
from collections.abc import Callable
from typing import Any

from broker import topics
from broker.contract import Seconds
from scenarios.medium import Medium, MediumState
from scenarios.world import World


class Shaping:
    """A host's `Shaper`, and its medium's `Schedule`."""

    def __init__(self, world: World, clock: Callable[[], Seconds], speed: float) -> None:
        self._world, self._clock, self._speed = world, clock, speed
        self._medium = Medium(MediumState(), world, self)
        self._booked, self._pending = 0, dict[int, asyncio.TimerHandle]()
        self.latency, self.drop = self._medium.latency, self._medium.drop

    def attaching(self, node: str) -> Seconds:
        return self._world.radio.handover if topics.role_of(node) == "vehicle" else 0.0

    def carry(
        self, node: str, link: str, upward: bool, topic: str, size: int, then: Callable[[], None]
    ) -> None:
        if self._medium.delays(node, link) or self.latency(node, link):
            self._medium.carry(node, link, upward, topic, size, then)
        else:
            then()

    @property
    def now(self) -> Seconds:
        return self._clock()

    def after(self, delay: Seconds, item: Any) -> int:
        self._booked += 1
        loop = asyncio.get_running_loop()
        self._pending[self._booked] = loop.call_later(
            max(delay, 0) / self._speed, self._due, self._booked, item
        )
        return self._booked

    def cancel(self, booking: int | None) -> None:
        if timer := self._pending.pop(booking or 0, None):
            timer.cancel()

    def _due(self, booking: int, item: Any) -> None:
        del self._pending[booking]
        item() if callable(item) else self._medium.happen(item)
