"""The size of chunks. A broken link loses the one in flight, so none should take long."""

from dataclasses import dataclass, replace

from broker.contract import Seconds
from broker.topics import BACKHAUL

SMALLEST, FIRST, USUAL, LARGEST = 2**12, 2**16, 2**18, 2**20
"""Mosquitto 2.1 disconnects the sender of a packet over 2,000,000 bytes."""
SHORTEST = 256
"""Of any chunk but a parcel's last. Many shorter ones would take far more memory than the parcel."""
FAST = 2e7
"""Bytes a second, beyond which the cost of each message outweighs its airtime."""


def fitting(rate: float) -> int:
    """For a link of so many bytes a second."""
    size = USUAL
    while size > max(rate, SMALLEST):
        size //= 2
    return size


@dataclass(frozen=True)
class Chunks:
    road: int
    backhaul: int = USUAL
    adapt: bool = False
    """The links are real ones of unknown speed, so the sizes follow what is measured."""

    def on(self, link: str) -> int:
        return self.backhaul if link == BACKHAUL else self.road

    def after(self, link: str, arrived: int, seconds: Seconds) -> "Chunks":
        if not (self.adapt and seconds > 0):
            return self
        # Most links keep the usual size, which makes their times easier to foresee.
        size = LARGEST if (rate := arrived / seconds) > FAST else fitting(2 * rate)
        return replace(self, backhaul=size) if link == BACKHAUL else replace(self, road=size)
