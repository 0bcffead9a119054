"""The time that a frame takes: on an RSU's radio, on its backhaul, or not at all."""

import math
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Protocol, TypeAlias

from broker import topics
from broker.contract import Seconds
from scenarios.channel import Channel, Flow
from scenarios.radios.overhead import wire_bytes
from scenarios.radios.radio import RERATE
from scenarios.world import World

Key: TypeAlias = tuple[str, bool, bool]
"""A channel's RSU, whether it is the backhaul, and whether it is an uplink of its own."""


class Schedule(Protocol):
    @property
    def now(self) -> Seconds: ...

    def after(self, delay: Seconds, item: Any) -> int: ...

    def cancel(self, booking: int | None) -> None: ...


@dataclass(frozen=True)
class Through:
    channel: Key


@dataclass(frozen=True)
class Rerate:
    channel: Key


@dataclass
class MediumState:
    channels: dict[Key, Channel] = field(default_factory=dict)
    bookings: dict[Key, int] = field(default_factory=dict)
    """Of each busy channel's next `Through`."""
    rerating: set[Key] = field(default_factory=set)


class Medium:
    """It books each frame on the clock for when it arrives. `Through` and `Rerate` are to be handed back."""

    def __init__(self, state: MediumState, world: World, clock: Schedule) -> None:
        self._state, self._world, self._clock = state, world, clock

    def latency(self, node: str, link: str) -> Seconds:
        key = self._key(node, link, False)
        return self._latency(key) if key else 0.0

    def delays(self, node: str, link: str) -> bool:
        """Whether a frame's size matters on this link."""
        if not (key := self._key(node, link, False)):
            return False
        radio = self._world.radio
        return math.isfinite(self._world.backhaul.rate) if key[1] else not radio.is_instant

    def carry(self, node: str, link: str, upward: bool, topic: str, size: int, frame: Any) -> None:
        key, state, radio = self._key(node, link, upward), self._state, self._world.radio
        if not (key and self.delays(node, link)):
            self._clock.after(self.latency(node, link), frame)
            return
        size = wire_bytes(topic, size) if radio.is_real else size
        channel = state.channels.setdefault(key, Channel())
        channel.add(self._clock.now, (node, upward), size, frame, partial(self._rate, key))
        self._rebook(key)
        if radio.rates and not key[1] and key not in state.rerating:
            state.rerating.add(key)
            self._clock.after(RERATE, Rerate(key))

    def drop(self, node: str, link: str) -> None:
        """The link is gone, and with it the frames that wait for airtime."""
        for upward in (True, False):
            if (key := self._key(node, link, upward)) and key in self._state.channels:
                self._state.channels[key].drop(self._clock.now, (node, upward))
                self._rebook(key)

    def happen(self, item: Through | Rerate) -> None:
        key, clock = item.channel, self._clock
        channel = self._state.channels[key]
        if isinstance(item, Through):
            clock.after(self._latency(key), channel.take(clock.now))
        elif channel.heads:
            channel.rerate(clock.now, partial(self._rate, key))
            clock.after(RERATE, item)
        else:
            self._state.rerating.remove(key)
        self._rebook(key)

    def _key(self, node: str, link: str, upward: bool) -> Key | None:
        """A vehicle's link is named after its RSU. An RSU and the cloud each sit beside their own broker."""
        if topics.role_of(node) == "vehicle":
            return link, False, upward and self._world.radio.duplex
        return (node, True, upward) if link == topics.BACKHAUL and node != topics.CLOUD else None

    def _latency(self, key: Key) -> Seconds:
        return self._world.backhaul.latency if key[1] else self._world.radio.latency

    def _rate(self, key: Key, flow: Flow) -> float:
        world = self._world
        if key[1]:
            return world.backhaul.rate
        return world.rate(world.numbers[flow[0]], world.numbers[key[0]], flow[1], self._clock.now)

    def _rebook(self, key: Key) -> None:
        self._clock.cancel(self._state.bookings.pop(key, None))
        if (wait := self._state.channels[key].wait()) is not None:
            self._state.bookings[key] = self._clock.after(wait, Through(key))
