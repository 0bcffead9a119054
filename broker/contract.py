"""The node contract: `node.handle(event, now) -> actions`.

A node reads no clock, opens no socket and starts no thread. A driver feeds it events and carries out its
actions in order, in virtual time or over MQTT, and the node cannot tell which.
"""

import math
from dataclasses import dataclass
from typing import Any, Protocol, TypeAlias

from broker.messages import Message
from broker.records import Entry

Seconds: TypeAlias = float


@dataclass(frozen=True)
class Connect:
    """Keep a link up until `Disconnect`. Whenever it ends, `Gone` goes to `tell`."""

    link: str
    tell: str
    keep_session: bool = False
    """The broker queues this link's messages while it is down, and delivers them again."""


@dataclass(frozen=True)
class Disconnect:
    link: str


@dataclass(frozen=True)
class Subscribe:
    link: str
    recipient: str
    sender: str


@dataclass(frozen=True)
class Send:
    """Publish with QoS 1. It is dropped if the link is down. What is sent to everyone is retained."""

    link: str
    to: str
    message: Message
    paced: bool = False
    """Answer with `Sent` once the broker has it."""


@dataclass(frozen=True)
class SetTimer:
    """Replaces any timer of the same name."""

    name: str
    delay: Seconds


@dataclass(frozen=True)
class CancelTimer:
    name: str


@dataclass(frozen=True)
class RunJob:
    """Have something computed. A job is plain data, and `JobDone` brings its result."""

    job: Any


@dataclass(frozen=True)
class Record:
    entry: Entry


@dataclass(frozen=True)
class Persist:
    """Store a file, durably, before any later action."""

    name: str
    data: bytes


@dataclass(frozen=True)
class Keep:
    """Plain data from which the node can be built again after a crash. It replaces what was kept before."""

    standing: Any


Action: TypeAlias = (
    Connect | Disconnect | Subscribe | Send | SetTimer | CancelTimer | RunJob | Record | Persist | Keep
)


@dataclass(frozen=True)
class Started:
    pass


@dataclass(frozen=True)
class Resumed:
    """The node goes on from a snapshot of itself. Its run may now have more rounds."""


@dataclass(frozen=True)
class Stopped:
    """The node's last event: the run is over, or the vehicle has left the road."""


@dataclass(frozen=True)
class Moved:
    rsu: str | None
    """The RSU that the vehicle's radio is with now."""
    stay: Seconds = math.inf
    """How long it would stay in range at its present speed and heading."""


@dataclass(frozen=True)
class LinkUp:
    link: str


@dataclass(frozen=True)
class LinkDown:
    link: str


@dataclass(frozen=True)
class Received:
    link: str
    sender: str
    message: Message


@dataclass(frozen=True)
class Sent:
    send: Send


@dataclass(frozen=True)
class TimerFired:
    name: str


@dataclass(frozen=True)
class JobDone:
    job: Any
    result: Any


Event: TypeAlias = (
    Started | Resumed | Stopped | Moved | LinkUp | LinkDown | Received | Sent | TimerFired | JobDone
)


class Node(Protocol):
    def handle(self, event: Event, now: Seconds) -> list[Action]: ...
