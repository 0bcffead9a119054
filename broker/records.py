"""What nodes put on record. The run folder is written from these entries alone."""

from dataclasses import dataclass
from typing import Literal, TypeAlias

Fate = Literal[
    "accepted",
    "late",
    "out-of-range",
    "surplus",
    "invalid",
    "distrusted",
    "left-out",
    "rsu-lost",
    "unfinished",
]
Outcome = Literal["complete", "interrupted", "cancelled", "unfinished"]
Ending = Literal["rounds", "target", "stalled", "world-ended", "interrupted", "failed"]


@dataclass(frozen=True)
class UpdateSeen:
    """The fate that an update will have unless a later entry, or one from a higher tier, says otherwise."""

    round: int
    vehicle: str
    rsu: str
    fate: Fate
    weight: float = 0.0
    detail: str = ""
    trust: float | None = None


@dataclass(frozen=True)
class TransferEnded:
    """Recorded by the receiver, for each stretch of a transfer. A resumed one starts at `offset`."""

    round: int
    sender: str
    bytes: int
    offset: int
    size: int
    start: float
    outcome: Outcome


@dataclass(frozen=True)
class HandedOver:
    rsu: str


@dataclass(frozen=True)
class RoundEnded:
    round: int
    closed_by: Literal["target", "deadline"]
    learning_rate: float
    accuracy: float | None
    loss: float | None
    validation_accuracy: float | None
    attack_success_rate: float | None


@dataclass(frozen=True)
class RunEnded:
    ending: Ending
    detail: str = ""


Entry: TypeAlias = UpdateSeen | TransferEnded | HandedOver | RoundEnded | RunEnded
