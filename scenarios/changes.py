"""What the world does to the nodes."""

from dataclasses import dataclass

from broker.contract import Moved, Seconds

LAPSE: Seconds = 3.0
"""How long a broker takes to notice a silent client: one and a half keepalives of 2 s."""


@dataclass(frozen=True)
class Move:
    vehicle: str
    moved: Moved
    breaks: bool = False
    """The link that it had is lost."""
    is_last: bool = False


@dataclass(frozen=True)
class Switch:
    """An RSU, or only its backhaul, fails or comes back."""

    rsu: str
    is_backhaul: bool
    works: bool


def whose(change: Move | Switch) -> str:
    return change.vehicle if isinstance(change, Move) else change.rsu
