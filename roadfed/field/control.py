"""What an operator and the machines tell each other. Settings and numbers travel; code never does.

The operator sends a pulse to everyone twice a second, and each machine answers with a report. Both say the
whole state, so a lost one costs nothing, and either side may start first or start again.
"""

import functools
import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal, TypeAlias

import msgpack
from pydantic import Field, TypeAdapter, ValidationError

from broker import topics
from broker.chunks import Chunks
from broker.contract import Seconds
from broker.errors import ProtocolError
from broker.messages import Amount, Count, tagged
from broker.records import Witnessed
from scenarios.changes import Move, Switch
from scenarios.troupe import Questions

PULSE: Seconds = 0.5
STOPPED = "it was stopped"
"""Of a machine that may well be started again."""
MAX_ORDER_BYTES = 15_000_000
PACKAGES = ("broker", "cloud", "learning", "roadfed", "rsu_edge", "scenarios", "vehicle_obu")

State = Literal["idle", "busy", "preparing", "refused", "ready", "running", "failed", "done"]
Text = Annotated[str, Field(max_length=2000)]
if TYPE_CHECKING:
    Change: TypeAlias = Move | Switch
    Told: TypeAlias = Witnessed
else:
    Change, Told = tagged(Move | Switch), tagged(Witnessed)


@dataclass(frozen=True)
class Pulse:
    run: str
    """Empty for a roll call."""
    sent: float
    """By the operator's clock. It comes back in the report, which gives the round trip."""
    elapsed: Seconds | None
    """Of the run, once it has started."""
    is_over: bool
    heard: dict[str, int]
    """By a machine's `life`, how many of its entries have arrived."""
    most_samples: int = 1
    """The largest record count that is believed."""


@dataclass(frozen=True)
class Records:
    """What a machine must know of the operator's data, whether or not it has a copy."""

    shape: tuple[int, ...]
    outputs: int
    has_classes: bool
    checksum: int
    rows: bytes
    """Packed arrays: the validation rows under "", and the shards that this machine needs, by holder."""
    public: bytes
    """Packed arrays, `x` and `y`: the public records, where they guide the noise."""


@dataclass(frozen=True)
class Order:
    run: Annotated[str, Field(pattern="^[0-9a-f]{12}$")]
    build: str
    settings: dict[str, Any]
    """Files are named without their folders."""
    code: dict[str, str]
    """The SHA-256 of each of the user's files that the settings name, and of those that they import."""
    records: Records
    holders: tuple[str, ...]
    relays: tuple[str, ...]
    nodes: tuple[str, ...]
    """Those of the machine's that take part."""
    changes: tuple[tuple[Seconds, Change], ...]
    questions: dict[str, Questions]
    chunks: Chunks
    in_tranches: bool
    own_data: bool
    """Whether holders that have data of their own are to learn from it."""
    speed: Annotated[float, Field(gt=0)]
    reach: float
    nearer: float


@dataclass(frozen=True)
class Report:
    run: Text
    echo: float
    life: Text
    """New whenever the machine starts a run, or starts it again."""
    state: State
    detail: Text
    build: Text
    clock: Amount
    """The machine's time of day, in seconds since 1970."""
    device: Text
    samples: dict[str, Count]
    """Of its holders that learn from their own data."""
    troubles: tuple[Text, ...]
    counts: tuple[Count, Count, Count]
    """The vehicles seen, and their bytes up and down."""
    first: Count
    entries: tuple[tuple[str, Amount, Told], ...]
    """From the `first` on: the node, the run's time by the machine's clock, and what it put on record."""


Control: TypeAlias = Pulse | Order | Report
_CONTROL: TypeAdapter[Control] = TypeAdapter(tagged(Control))


def encode(message: Control) -> bytes:
    packed: bytes = msgpack.packb(
        message, default=lambda value: {"kind": type(value).__name__, **vars(value)}
    )
    return packed


def decode(payload: bytes) -> Control:
    try:
        return _CONTROL.validate_python(msgpack.unpackb(payload))
    except (ValidationError, ValueError, TypeError) as error:
        raise ProtocolError(f"not a message of this version of roadfed ({error!r:.100})") from error


def topic(recipient: str, sender: str) -> str:
    return topics.topic("testbed", topics.CONTROL, recipient, sender)


def digest(files: Sequence[Path]) -> str:
    return hashlib.sha256(b"".join(file.read_bytes() for file in files)).hexdigest()


@functools.cache
def build() -> str:
    """The version, and a digest of the code, which tells apart two checkouts of one version."""
    root = Path(__file__).parents[2]
    files = [file for package in PACKAGES for file in sorted((root / package).rglob("*.py"))]
    return f"{version('roadfed')}+{digest(files)[:8]}"
