"""What nodes put on record. The run folder is written from these entries alone."""

from dataclasses import dataclass
from typing import Literal, TypeAlias

from broker.errors import Reason
from broker.messages import Plan

Fate = Literal[
    "accepted",
    "late",
    "out-of-range",
    "handed-over",
    "surplus",
    "invalid",
    "distrusted",
    "left-out",
    "rsu-lost",
    "unfinished",
]
Refusal = tuple[Fate, str]
Outcome = Literal["complete", "interrupted", "cancelled", "unfinished"]
ClosedBy = Literal["target", "deadline", "time", "data", "drop"]
Ending = Literal["rounds", "target", "budget", "stalled", "diverged", "world-ended", "interrupted", "failed"]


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
    edge_round: int = 0
    staleness: int = 0
    """How many rounds after its own it was judged or, from a lower tier, still can be."""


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
class Scores:
    """On the test records, unless named otherwise. None where one was not measured or does not apply."""

    accuracy: float | None = None
    loss: float | None = None
    mae: float | None = None
    attack_success_rate: float | None = None
    validation_accuracy: float | None = None
    validation_loss: float | None = None
    validation_mae: float | None = None
    metric: float | None = None


@dataclass(frozen=True)
class RoundEnded:
    round: int
    version: int
    """Of the model. It is what the protocol, and so every other entry, calls a round."""
    closed_by: ClosedBy
    learning_rate: float
    scores: Scores
    level: float | None
    alarm: bool
    """The round's model was suspect, and `scores` are those of the last good one."""


@dataclass(frozen=True)
class Charged:
    """A holder's ledger, whenever it is opened or written: the level of each release so far."""

    levels: tuple[float, ...]


@dataclass(frozen=True)
class Learnt:
    """An RSU has finished a lesson on its own records."""

    plan: Plan
    number: int
    until: float


@dataclass(frozen=True)
class Answered:
    """A vehicle asked for a prediction on the test record `question`, and got it."""

    rsu: str
    round: int
    question: int
    asked: float
    outputs: bytes


@dataclass(frozen=True)
class Mustered:
    """The cloud has heard of all who are expected, or has stopped waiting for them."""


@dataclass(frozen=True)
class Worked:
    """A live driver has run a job for its node."""

    job: str
    seconds: float
    cpu_seconds: float


@dataclass(frozen=True)
class Refused:
    """A node has set aside `count` messages. The sender and the detail are those of one of them."""

    reason: Reason
    sender: str
    detail: str = ""
    count: int = 1


@dataclass(frozen=True)
class RunEnded:
    ending: Ending
    detail: str = ""


Witnessed: TypeAlias = (
    UpdateSeen | TransferEnded | HandedOver | Charged | Learnt | Answered | Worked | Refused
)
"""What vehicles and RSUs can have to tell."""
Entry: TypeAlias = Witnessed | Mustered | RoundEnded | RunEnded
