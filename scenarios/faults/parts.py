"""Crashes of nodes and brokers, and cuts of links, at random."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from broker.topics import CLOUD, role_of
from scenarios.clock import Clock
from scenarios.faults.settings import OF_PARTS, FaultSettings
from scenarios.network import BROKER, Part


@dataclass(frozen=True)
class Strike:
    setting: str


@dataclass(frozen=True)
class Repair:
    part: Part


class Breakable(Protocol):
    clock: Clock

    def parts(self) -> Mapping[str, list[str]]:
        """The running nodes, with the links that each wants."""

    def disable(self, part: Part) -> None: ...

    def enable(self, part: Part) -> None: ...


class Saboteur:
    def __init__(self, faults: FaultSettings, rng: np.random.Generator, victim: Breakable) -> None:
        self._faults, self._rng, self._victim = faults, rng, victim
        self._until = math.inf if faults.until is None else faults.until

    def begin(self) -> None:
        for setting in OF_PARTS:
            self._await(setting)

    def happen(self, item: Strike | Repair) -> None:
        victim = self._victim
        if isinstance(item, Repair):
            victim.enable(item.part)
            return
        if targets := self._targets(item.setting.removesuffix("_every")):
            victim.disable(part := targets[self._rng.integers(len(targets))])
            length = min(self._rng.exponential(self._faults.length), self._until - victim.clock.now)
            victim.clock.after(length, Repair(part))
        self._await(item.setting)

    def _targets(self, kind: str) -> list[Part]:
        nodes = self._victim.parts()
        if kind == "partition":
            return [(node, link) for node, links in nodes.items() for link in links]
        if kind == "broker":
            return [(node, BROKER) for node in nodes if node == CLOUD or role_of(node) == "rsu"]
        return [(node, "") for node in nodes if role_of(node) == kind]

    def _await(self, setting: str) -> None:
        clock = self._victim.clock
        if (every := getattr(self._faults, setting)) and clock.now + (
            wait := self._rng.exponential(every)
        ) < self._until:
            clock.after(wait, Strike(setting))
