"""What an operator and the machines tell each other. Settings and numbers travel; code never does.

The operator sends a pulse to everyone twice a second, and each machine answers with a report. Both say the
whole state, so a lost one costs nothing, and either side may start first or start again.
"""

import functools
import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal, TypeAlias

import msgpack
from pydantic import AfterValidator, Field

from broker import topics
from broker.chunks import LARGEST, Chunks
from broker.contract import Seconds
from broker.messages import Amount, Count, tagged
from broker.reading import Validator, unpack
from broker.records import Witnessed
from scenarios.changes import Move, Switch
from scenarios.troupe import Questions

PULSE: Seconds = 0.5
STOPPED = "it was stopped"
"""Of a machine that may well be started again."""
MAX_ORDER_BYTES = 15_000_000
MAX_ORDER_VALUES = 3_000_000
MAX_REPORT_BYTES = 2_000_000
MAX_REPORT_VALUES = 400_000
MOST_TROUBLES = 20
LONGEST_TEXT = 2000
PACKAGES = ("broker", "cloud", "learning", "roadfed", "rsu_edge", "scenarios", "vehicle_obu")

State = Literal["idle", "busy", "preparing", "refused", "ready", "running", "failed", "done"]
Text = Annotated[str, Field(max_length=LONGEST_TEXT)]
Name = Annotated[str, Field(pattern="^([0-9a-f]{12})?$")]
"""Of a run or a life, or empty."""
if TYPE_CHECKING:
    Change: TypeAlias = Move | Switch
    Told: TypeAlias = Witnessed
else:
    Change, Told = tagged(Move | Switch), tagged(Witnessed)


@dataclass(frozen=True)
class Pulse:
    run: Name
    """Empty for a roll call."""
    sent: Amount
    """By the operator's clock. It comes back in the report, which gives the round trip."""
    elapsed: Amount | None
    """Of the run, once it has started."""
    is_over: bool
    heard: dict[str, tuple[Name, Count]]
    """By machine, its latest `life` and how many entries of that have arrived."""
    most_samples: Count = 1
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


def _can_be_sent(chunks: Chunks) -> Chunks:
    if not all(0 < size <= LARGEST for size in (chunks.road, chunks.backhaul)):
        raise ValueError(f"a chunk has from 1 to {LARGEST} bytes")
    return chunks


@dataclass(frozen=True)
class Order:
    run: Annotated[Name, Field(min_length=1)]
    first_life: Annotated[Name, Field(min_length=1)]
    """The name under which the run began. Its ledgers are the same however often it is resumed."""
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
    changes: tuple[tuple[Amount, Change], ...]
    questions: dict[str, Questions]
    chunks: Annotated[Chunks, AfterValidator(_can_be_sent)]
    in_tranches: bool
    own_data: bool
    """Whether holders that have data of their own are to learn from it."""
    speed: Annotated[Amount, Field(gt=0)]
    reach: Annotated[float, Field(gt=0)]
    nearer: Amount


@dataclass(frozen=True)
class Report:
    run: Name
    echo: Amount
    life: Name
    """New whenever the machine starts a run, or starts it again."""
    state: State
    detail: Text
    build: Text
    clock: Amount
    """The machine's time of day, in seconds since 1970."""
    device: Text
    samples: dict[str, Count]
    """Of its holders that learn from their own data."""
    troubles: Annotated[tuple[Text, ...], Field(max_length=MOST_TROUBLES)]
    counts: tuple[Count, Count, Count]
    """The vehicles seen, and their bytes up and down."""
    first: Count
    entries: tuple[tuple[str, Amount, Told], ...]
    """From the `first` on: the node, the run's time by the machine's clock, and what it put on record."""


Control: TypeAlias = Pulse | Order | Report
_from_operator, _from_machine = Validator(tagged(Pulse | Order)), Validator(Report)


def encode(message: Control) -> bytes:
    packed: bytes = msgpack.packb(
        message, default=lambda value: {"kind": type(value).__name__, **vars(value)}
    )
    return packed


def encode_report(report: Report) -> bytes:
    """With as many of its entries as the operator will take at once. The rest follow in later ones."""
    while len(payload := encode(report)) > MAX_REPORT_BYTES // 2 and len(report.entries) > 1:
        report = replace(report, entries=report.entries[: len(report.entries) // 2])
    return payload


def decode_from_operator(payload: bytes) -> Pulse | Order:
    message: Pulse | Order = _from_operator(unpack(payload, MAX_ORDER_BYTES, MAX_ORDER_VALUES))
    return message


def decode_report(payload: bytes) -> Report:
    report: Report = _from_machine(unpack(payload, MAX_REPORT_BYTES, MAX_REPORT_VALUES))
    return report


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
