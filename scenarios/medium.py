"""The time that a frame takes: on an RSU's radio, on its backhaul, on a measured link, or not at all."""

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
"""A channel's owner, such as an RSU; whether it is the backhaul; and whether it is an uplink of its own."""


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
    unspent: dict[Key, float] = field(default_factory=dict)
    """Of a measured link's burst, the bytes that were left when the channel was last used."""
    not_before: dict[Flow, Seconds] = field(default_factory=dict)
    """On a measured link, when each flow's latest frame gets to the front of the queue."""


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
        size -= self._spend_burst(key, upward, size)
        channel = state.channels.setdefault(key, Channel())
        flow = self._flow(node, link, upward)
        queued = frame, self._turn(key, flow)
        channel.add(self._clock.now, flow, size, queued, partial(self._rate, key))
        self._rebook(key)
        if radio.rates and not key[1] and key not in state.rerating:
            state.rerating.add(key)
            self._clock.after(RERATE, Rerate(key))

    def drop(self, node: str, link: str) -> None:
        """The link is gone, and with it the frames that wait for airtime."""
        for upward in (True, False):
            if (key := self._key(node, link, upward)) and key in self._state.channels:
                self._state.channels[key].drop(self._clock.now, self._flow(node, link, upward))
                self._rebook(key)

    def happen(self, item: Through | Rerate) -> None:
        key, clock = item.channel, self._clock
        channel = self._state.channels[key]
        if isinstance(item, Through):
            frame, turn = channel.take(clock.now)
            clock.after(max(turn - clock.now, 0) + self._latency(key), frame)
        elif channel.heads:
            channel.rerate(clock.now, partial(self._rate, key))
            clock.after(RERATE, item)
        else:
            self._state.rerating.remove(key)
        self._rebook(key)

    def _key(self, node: str, link: str, upward: bool) -> Key | None:
        """A vehicle's link is named after its RSU. An RSU and the cloud each sit beside their own broker."""
        radio, is_vehicle = self._world.radio, topics.role_of(node) == "vehicle"
        if not (is_vehicle or radio.carries_all):
            return (node, True, upward) if link == topics.BACKHAUL and node != topics.CLOUD else None
        owners = {"rsu": link if is_vehicle else node, "connection": f"{node} {link}", "link": ""}
        return (
            owners[radio.measured.capacity_per if radio.measured else "rsu"],
            False,
            upward and radio.duplex,
        )

    def _flow(self, node: str, link: str, upward: bool) -> Flow:
        """A measured link may carry several connections of one node."""
        return f"{node} {link}" if self._world.radio.measured else node, upward

    def _turn(self, key: Key, flow: Flow) -> Seconds:
        """When a new frame has passed what other connections have put in a measured link's buffer."""
        state, now, link = self._state, self._clock.now, self._world.radio.measured
        if key[1] or not link:
            return 0.0
        channel = state.channels[key]
        served = channel.served + (now - channel.updated) / max(len(channel.heads), 1)
        ahead = sum(through - served for through, other in channel.heads if other != flow)
        wait = min(ahead, link.up_queue if flow[1] else link.down_queue)
        # Later than the last by more than the clock rounds off, because a connection keeps its order.
        state.not_before[flow] = max(state.not_before.get(flow, 0.0) + 1e-6, now + wait)
        return state.not_before[flow]

    def _spend_burst(self, key: Key, upward: bool, size: int) -> int:
        """How many of a frame's bytes take no time, because a token bucket filled while the link was idle."""
        state, radio = self._state, self._world.radio
        if key[1] or not radio.measured:
            return 0
        burst = radio.measured.up_burst_bytes if upward else radio.measured.down_burst_bytes
        tokens = state.unspent.get(key, burst)
        if (channel := state.channels.get(key)) and not channel.heads:
            tokens += (self._clock.now - channel.updated) * radio.steady_rate(upward)
        spent = int(min(tokens, burst, size))
        state.unspent[key] = min(tokens, burst) - spent
        return spent

    def _latency(self, key: Key) -> Seconds:
        return self._world.backhaul.latency if key[1] else self._world.radio.latency

    def _rate(self, key: Key, flow: Flow) -> float:
        world = self._world
        if key[1]:
            return world.backhaul.rate
        if world.radio.measured:
            return world.radio.steady_rate(flow[1])
        return world.rate(world.numbers[flow[0]], world.numbers[key[0]], flow[1], self._clock.now)

    def _rebook(self, key: Key) -> None:
        self._clock.cancel(self._state.bookings.pop(key, None))
        if (wait := self._state.channels[key].wait()) is not None:
            self._state.bookings[key] = self._clock.after(wait, Through(key))
