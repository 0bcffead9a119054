"""One RSU's channel. Each flow with something to send gets an equal share of the airtime."""

import heapq
from dataclasses import dataclass, field
from typing import Any

from broker.contract import Seconds


@dataclass
class Channel:
    served: Seconds = 0.0
    """The airtime that a flow would have had if it had been sending all along."""
    updated: Seconds = 0.0
    queues: dict[str, list[tuple[Seconds, Any]]] = field(default_factory=dict)
    """Each active flow's frames in order, with the airtime that each needs."""
    heads: list[tuple[Seconds, str]] = field(default_factory=list)
    """A heap of the value of `served` at which each flow's first frame is through."""

    def add(self, now: Seconds, flow: str, airtime: Seconds, frame: Any) -> None:
        self._advance(now)
        if flow not in self.queues:
            heapq.heappush(self.heads, (self.served + airtime, flow))
        self.queues.setdefault(flow, []).append((airtime, frame))

    def drop(self, now: Seconds, flow: str) -> None:
        self._advance(now)
        if self.queues.pop(flow, None):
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
            heapq.heappush(self.heads, (through + queue[0][0], flow))
        else:
            del self.queues[flow]
        return frame

    def _advance(self, now: Seconds) -> None:
        self.served = self.served + (now - self.updated) / len(self.heads) if self.heads else 0.0
        self.updated = now
