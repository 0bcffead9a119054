"""A channel. Each flow with something to send gets an equal share of the airtime, at its own rate."""

import heapq
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, TypeAlias

from broker.contract import Seconds

Flow: TypeAlias = tuple[str, bool]
"""A node, and whether it sends or receives."""
SLOWEST = 1e-3
"""Bytes a second. It stands in for a dead link, so that every frame has a finite airtime."""


@dataclass
class Channel:
    served: Seconds = 0.0
    """The airtime that a flow would have had if it had been sending all along."""
    updated: Seconds = 0.0
    queues: dict[Flow, list[tuple[int, Any]]] = field(default_factory=dict)
    """Each active flow's frames in order, with their bytes."""
    rates: dict[Flow, float] = field(default_factory=dict)
    heads: list[tuple[Seconds, Flow]] = field(default_factory=list)
    """A heap of the value of `served` at which each flow's first frame is through."""

    def add(self, now: Seconds, flow: Flow, size: int, frame: Any, rate_of: Callable[[Flow], float]) -> None:
        self._advance(now)
        if flow not in self.queues:
            self.rates[flow] = max(rate_of(flow), SLOWEST)
            heapq.heappush(self.heads, (self.served + size / self.rates[flow], flow))
        self.queues.setdefault(flow, []).append((size, frame))

    def rerate(self, now: Seconds, rate_of: Callable[[Flow], float]) -> None:
        self._advance(now)
        left = {flow: (through - self.served) * self.rates[flow] for through, flow in self.heads}
        self.rates = {flow: max(rate_of(flow), SLOWEST) for flow in left}
        self.heads = sorted((self.served + size / self.rates[flow], flow) for flow, size in left.items())

    def drop(self, now: Seconds, flow: Flow) -> None:
        self._advance(now)
        if self.queues.pop(flow, None):
            del self.rates[flow]
            self.heads = sorted(head for head in self.heads if head[1] != flow)

    def wait(self) -> Seconds | None:
        """From the last change until the next frame is through."""
        return (self.heads[0][0] - self.served) * len(self.heads) if self.heads else None

    def take(self, now: Seconds) -> Any:
        """The frame that `wait` announced."""
        self._advance(now)
        through, flow = heapq.heappop(self.heads)
        queue = self.queues[flow]
        _, frame = queue.pop(0)
        if queue:
            heapq.heappush(self.heads, (through + queue[0][0] / self.rates[flow], flow))
        else:
            del self.queues[flow], self.rates[flow]
        return frame

    def _advance(self, now: Seconds) -> None:
        self.served = self.served + (now - self.updated) / len(self.heads) if self.heads else 0.0
        self.updated = now
