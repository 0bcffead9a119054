"""The protocol's vocabulary. Notes are what nodes tell each other; messages are what carries them."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Annotated, Any, Literal, TypeAlias, Union

from pydantic import Discriminator, Field, InstanceOf, Tag

from broker.parcel import MAX_PARCEL_BYTES, Piece
from broker.topics import HOLDER_PATTERN, VEHICLE_PATTERN

Count = Annotated[int, Field(strict=True, ge=0, lt=2**53)]
Size = Annotated[int, Field(strict=True, ge=0, le=MAX_PARCEL_BYTES)]
Amount = Annotated[float, Field(strict=True, ge=0, allow_inf_nan=False)]
Share = Annotated[Amount, Field(le=1)]
Factor = Annotated[Amount, Field(le=1e18)]
"""PyTorch raises an error for one that float32 cannot hold."""
Vehicle = Annotated[str, Field(strict=True, pattern=VEHICLE_PATTERN)]
Holder = Annotated[str, Field(strict=True, pattern=HOLDER_PATTERN)]
Step: TypeAlias = tuple[Count, Count]
"""A round and an edge round. A vehicle makes at most one update for each."""


@dataclass(frozen=True)
class Plan:
    """How to train in a round."""

    round: Count
    epochs: Annotated[Count, Field(gt=0)]
    batch_size: Annotated[Count, Field(gt=0)]
    learning_rate: Factor
    momentum: Share
    weight_decay: Share = 0.0
    cosine: bool = False
    level: Amount | None = None
    """The epsilon that the noise should be set for. A holder never goes above its own cap."""
    edge_round: Count = 0
    """From 1, where RSUs aggregate alone within a round."""

    @property
    def step(self) -> Step:
        return self.round, self.edge_round


@dataclass(frozen=True)
class Hello:
    """Vehicle to RSU: I am here. I last joined `round`, and have `finished` with it or not."""

    round: Count
    finished: bool
    edge_round: Count = 0
    stay: Amount | None = None
    """How long I expect to be in range, unless that has no end."""


@dataclass(frozen=True)
class Status:
    """RSU to cloud: how my vehicles stand in `round`."""

    round: Count
    attached: Count
    waiting: Count
    """Vehicles that have no place yet."""
    busy: Count
    """Vehicles that have a place and no update here yet."""
    places: Count
    """The last total that I heard of."""
    arrived: tuple[Vehicle, ...]
    """Whose updates have come since the last status that you confirmed."""
    leaving: Count = 0
    """Vehicles without a place that will not stay long enough to finish."""


@dataclass(frozen=True)
class Open:
    """Cloud to RSU, with the global state: a round begins."""

    plan: Plan
    factors: dict[Vehicle, Factor] = field(default_factory=dict)
    """What the defence asks vehicles to multiply their scores by, where that is not 1."""


@dataclass(frozen=True)
class Places:
    """Cloud to RSU: you may invite `total` vehicles in this round, counting those so far."""

    round: Count
    total: Count


@dataclass(frozen=True)
class Invitation:
    """RSU to vehicle, with the global state: train, and upload here."""

    plan: Plan
    factor: Factor = 1.0
    home: Holder | Literal[""] = ""
    """The RSU whose own model this is, if it is not the cloud's. No other can take the update."""
    make: Count = 0
    """Of such a model. As with an update, two for one step are possible."""


@dataclass(frozen=True)
class Update:
    """Vehicle to RSU, with the update."""

    round: Count
    samples: Count
    edge_round: Count = 0
    make: Count = 0
    """A vehicle that starts again may make another for this step, which must not continue the transfer."""


@dataclass(frozen=True)
class Close:
    """Cloud to RSU: take no more updates, and send your manifest."""

    round: Count


@dataclass(frozen=True)
class Manifest:
    """RSU to cloud, with any evidence for the defence: my sound updates and their claimed sample counts."""

    round: Count
    samples: dict[Holder, Count]
    steps: dict[Holder, Step] = field(default_factory=dict)
    """What each was made for, where that is not plainly this round."""
    earlier: tuple[tuple[Vehicle, Count, Amount], ...] = ()
    """The vehicle, edge round and weight of each update that I have already blended in."""


@dataclass(frozen=True)
class Weights:
    """Cloud to RSU: combine these updates, and no others."""

    round: Count
    weights: dict[Holder, Annotated[Amount, Field(gt=0)]]


@dataclass(frozen=True)
class Partial:
    """RSU to cloud, with the partial aggregate."""

    round: Count


@dataclass(frozen=True)
class Spent:
    """To the tier above: these holders' privacy budgets are used up, so do not wait for them."""

    holders: tuple[Holder, ...]
    round: Count = 0


@dataclass(frozen=True)
class Progress:
    """An RSU that trains, to the cloud: how I stand since `round` opened."""

    round: Count
    lessons: Count
    new_records: Count
    drop: Amount
    """How much worse the global model does on the new records than on the earlier ones."""


@dataclass(frozen=True)
class Serve:
    """Cloud to RSU, with the last global state: training is over, so answer with this."""

    round: Count


Note: TypeAlias = (
    Hello | Status | Open | Places | Invitation | Update | Close | Manifest | Weights | Partial
) | (Spent | Progress | Serve)


def tagged(union: Any) -> Any:
    """The union as it is validated: each member is a map whose `kind` is its class name."""
    members = tuple(Annotated[member, Tag(member.__name__)] for member in union.__args__)
    by_kind = Discriminator(lambda value: str(value.get("kind")) if isinstance(value, dict) else None)
    return Annotated[Union[members], by_kind]  # noqa: UP007


if TYPE_CHECKING:
    TaggedNote = Note
else:
    TaggedNote = tagged(Note)


@dataclass(frozen=True)
class Beacon:
    """Retained, from the cloud or an RSU to everyone: I am here, so report to me."""


@dataclass(frozen=True)
class Gone:
    """Every link's will. It travels as an empty payload, which also clears a retained beacon."""


@dataclass(frozen=True)
class Offer:
    """A note, and the size of the parcel that goes with it. Repeated until it is answered."""

    serial: Count
    attempt: Count
    size: Size
    note: TaggedNote


@dataclass(frozen=True)
class Want:
    """Send the offered parcel from `offset` on."""

    serial: Count
    attempt: Count
    offset: Size


@dataclass(frozen=True)
class Chunk:
    serial: Count
    offset: Size
    piece: InstanceOf[Piece]


@dataclass(frozen=True)
class Done:
    """I have all of this offer that I want."""

    serial: Count


@dataclass(frozen=True)
class Ask:
    """Vehicle to RSU: predict for these records. It is not repeated, because a late answer is of no use."""

    serial: Count
    inputs: Annotated[bytes, Field(strict=True)]
    """Packed arrays: `x`, as float32."""


@dataclass(frozen=True)
class Answer:
    serial: Count
    round: Count
    outputs: Annotated[bytes, Field(strict=True)]
    """Packed arrays: `outputs`. Empty if there is a `refusal`."""
    refusal: str = ""


Message: TypeAlias = Beacon | Gone | Offer | Want | Chunk | Done | Ask | Answer
