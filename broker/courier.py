"""Reliable delivery of notes and their parcels, over links that lose and repeat messages.

    sender                 receiver
    Offer(note, size)  ->               repeated until it is answered
                       <-  Want(offset) or Done, if it has the parcel or no use for it
    Chunk ...          ->               a window of them, each after the last has reached the broker
    Offer              ->               and so on, while there is more
                       <-  Done

MQTT keeps one topic's messages in order, so a repeated offer arrives behind the chunks in flight, and the
answer names exactly what is missing. However slow the link, no chunk is sent twice unless it was lost.
A note is delivered once, and never after a later one of its kind, for as long as its sender stays.
"""

from dataclasses import dataclass, field
from typing import TypeAlias

from broker.chunks import SHORTEST, Chunks
from broker.contract import (
    Action,
    CancelTimer,
    Event,
    LinkUp,
    Received,
    Record,
    Seconds,
    Send,
    Sent,
    SetTimer,
    Stopped,
    TimerFired,
)
from broker.errors import Reason
from broker.messages import Chunk, Done, Gone, Invitation, Note, Offer, Open, Want
from broker.parcel import Parcel, Piece, join
from broker.records import Outcome, Refused, TransferEnded

WINDOW = 4
FIRST_RETRY: Seconds = 2.0
LONGEST_RETRY: Seconds = 32.0
MOST_SUSPENDED = 16


@dataclass(frozen=True)
class Offered:
    """A parcel is on offer. The node answers with `accept` or `decline`, or lets the sender try again."""

    link: str
    sender: str
    offer: Offer


@dataclass(frozen=True)
class Delivered:
    sender: str
    note: Note
    parcel: Parcel | None = None


@dataclass(frozen=True)
class Confirmed:
    peer: str
    note: Note


Happening: TypeAlias = Event | Offered | Delivered | Confirmed


@dataclass
class Outgoing:
    link: str
    peer: str
    serial: int
    note: Note
    parcel: Parcel | None
    attempt: int = 0
    offset: int = 0
    window_end: int = 0
    """Above zero while chunks are going out."""
    asked: tuple[int, Seconds] | None = None
    """Where the last window began, and when."""
    retry: Seconds = FIRST_RETRY

    @property
    def timer(self) -> str:
        return f"retry {self.peer} {type(self.note).__name__}"


@dataclass
class Incoming:
    offer: Offer
    round: int
    pieces: list[Piece] = field(default_factory=list)
    have: int = 0
    sender: str | None = None
    """None while the transfer is suspended."""
    resumed_from: int = 0
    resumed_at: Seconds = 0.0


@dataclass
class Courier:
    chunks: Chunks
    roaming: bool = False
    """Any sender may continue a transfer that another began, as RSUs do for a vehicle."""
    serial: int = 0
    """A node that starts again must start above its last, or old answers would pass for new ones."""
    life: int = 0
    """Its first serial, which tells a node from its earlier self."""
    outgoing: dict[str, dict[str, Outgoing]] = field(default_factory=dict)
    incoming: dict[str, Incoming] = field(default_factory=dict)
    heard: dict[str, dict[str, tuple[int, bool]]] = field(default_factory=dict)
    """By sender and kind of note: the latest serial, and whether that offer has had its `Done`."""
    actions: list[Action] = field(default_factory=list)
    """What the courier and its node have decided, in order, since the last event."""

    def post(self, link: str, peer: str, note: Note, parcel: Parcel | None = None) -> None:
        """Deliver `note`, in place of any undelivered one of its kind to that peer."""
        self.serial += 1
        outgoing = Outgoing(link, peer, self.serial, note, parcel)
        self.outgoing.setdefault(peer, {})[type(note).__name__] = outgoing
        self._offer(outgoing)

    def withdraw(self, peer: str) -> None:
        for outgoing in self.outgoing.pop(peer, {}).values():
            self.actions.append(CancelTimer(outgoing.timer))

    def hasten(self, peer: str) -> None:
        """Offer again now, because the peer or the link is back."""
        for outgoing in self.outgoing.get(peer, {}).values():
            outgoing.retry = FIRST_RETRY
            self._offer(outgoing)

    def accept(self, offered: Offered, now: Seconds) -> None:
        offer, slot = offered.offer, self._slot(offered.sender)
        incoming = self.incoming.get(slot)
        if incoming is None or (incoming.offer.note, incoming.offer.size) != (offer.note, offer.size):
            self._end(incoming, "cancelled")
            incoming = self.incoming[slot] = Incoming(offer, _round_of(offer.note))
        if incoming.sender != offered.sender:
            self._end(incoming, "interrupted")
            incoming.sender, incoming.resumed_from, incoming.resumed_at = offered.sender, incoming.have, now
        incoming.offer = offer
        self.actions.append(
            Send(offered.link, offered.sender, Want(offer.serial, offer.attempt, incoming.have))
        )

    def decline(self, offered: Offered) -> None:
        self._finish(offered.link, offered.sender, offered.offer)

    def refuse(self, reason: Reason, sender: str, detail: str = "") -> None:
        self.actions.append(Record(Refused(reason, sender, detail)))

    def suspend(self, peer: str) -> None:
        """The peer is out of reach. What came from it is kept, so that the transfer can resume."""
        self.withdraw(peer)
        self._end(self.incoming.get(self._slot(peer)), "interrupted")
        suspended = [slot for slot, incoming in self.incoming.items() if not incoming.sender]
        for slot in suspended[:-MOST_SUSPENDED]:
            del self.incoming[slot]

    def discard(self, peer: str) -> None:
        incoming = self.incoming.pop(self._slot(peer), None)
        if incoming and incoming.sender:
            self.refuse("cut-off", incoming.sender, f"after {incoming.have} of {incoming.offer.size} bytes")
        self._end(incoming, "cancelled")

    def forget(self, peer: str) -> None:
        self.heard.pop(peer, None)

    def translate(self, event: Event, now: Seconds) -> Happening | None:
        """Do the courier's part of `event`, and return what is left for the node."""
        match event:
            case Received(link, sender, Offer() as offer):
                return self._consider(link, sender, offer)
            case Received(_, sender, Gone()):
                self.forget(sender)
                return event
            case Received(link, sender, Chunk() as chunk):
                return self._take(link, sender, chunk)
            case Received(_, sender, Want() as want):
                outgoing = self._find(sender, want.serial)
                if outgoing and outgoing.parcel and want.attempt == outgoing.attempt:
                    # Answers to offers made before this window are out of date from here on.
                    outgoing.attempt += 1
                    self._time(outgoing, want.offset, now)
                    outgoing.offset = min(want.offset, outgoing.parcel.size)
                    outgoing.window_end = min(
                        want.offset + WINDOW * self.chunks.on(outgoing.link), outgoing.parcel.size
                    )
                    outgoing.retry = FIRST_RETRY
                    self.actions.append(CancelTimer(outgoing.timer))
                    self._stream(outgoing)
            case Received(_, sender, Done(serial)):
                if outgoing := self._find(sender, serial):
                    self._time(outgoing, outgoing.offset, now)
                    del self.outgoing[sender][type(outgoing.note).__name__]
                    self.actions.append(CancelTimer(outgoing.timer))
                    return Confirmed(sender, outgoing.note)
            case Sent(Send(to=peer, message=Chunk() as chunk)):
                outgoing = self._find(peer, chunk.serial)
                if outgoing and outgoing.window_end and outgoing.offset == chunk.offset + chunk.piece.length:
                    self._stream(outgoing)
            case TimerFired(name) if name.startswith("retry "):
                _, peer, kind = name.split(" ")
                outgoing = self.outgoing[peer][kind]
                outgoing.retry = min(2 * outgoing.retry, LONGEST_RETRY)
                self._offer(outgoing)
            case LinkUp(link):
                for peer, by_kind in self.outgoing.items():
                    if any(outgoing.link == link for outgoing in by_kind.values()):
                        self.hasten(peer)
                return event
            case Stopped():
                for incoming in self.incoming.values():
                    self._end(incoming, "unfinished")
                return event
            case _:
                return event
        return None

    def _consider(self, link: str, sender: str, offer: Offer) -> Offered | Delivered | None:
        kind, heard = type(offer.note).__name__, self.heard.setdefault(sender, {})
        latest, is_done = heard.get(kind, (0, False))
        if offer.serial < latest:
            self.refuse("replay", sender, kind)
        elif offer.serial == latest and is_done:
            self.refuse("duplicate", sender, kind)
            self._finish(link, sender, offer)
        elif offer.size:
            heard[kind] = offer.serial, False
            return Offered(link, sender, offer)
        else:
            self._finish(link, sender, offer)
            return Delivered(sender, offer.note)
        return None

    def _finish(self, link: str, sender: str, offer: Offer) -> None:
        heard, kind = self.heard.setdefault(sender, {}), type(offer.note).__name__
        heard[kind] = max(heard.get(kind, (0, False)), (offer.serial, True))
        self.actions.append(Send(link, sender, Done(offer.serial)))

    def _time(self, outgoing: Outgoing, reached: int, now: Seconds) -> None:
        if outgoing.asked:
            began, then = outgoing.asked
            self.chunks = self.chunks.after(outgoing.link, reached - began, now - then)
        outgoing.asked = reached, now

    def _slot(self, sender: str) -> str:
        return "" if self.roaming else sender

    def _find(self, peer: str, serial: int) -> Outgoing | None:
        return next((o for o in self.outgoing.get(peer, {}).values() if o.serial == serial), None)

    def _offer(self, outgoing: Outgoing) -> None:
        outgoing.window_end = 0
        offer = Offer(
            outgoing.serial, outgoing.attempt, outgoing.parcel.size if outgoing.parcel else 0, outgoing.note
        )
        self.actions += Send(outgoing.link, outgoing.peer, offer), SetTimer(outgoing.timer, outgoing.retry)

    def _stream(self, outgoing: Outgoing) -> None:
        assert outgoing.parcel
        if outgoing.offset < outgoing.window_end:
            piece = Piece(
                outgoing.parcel,
                outgoing.offset,
                min(self.chunks.on(outgoing.link), outgoing.window_end - outgoing.offset),
            )
            self.actions.append(
                Send(outgoing.link, outgoing.peer, Chunk(outgoing.serial, outgoing.offset, piece), paced=True)
            )
            outgoing.offset += piece.length
        elif outgoing.offset < outgoing.parcel.size:
            self._offer(outgoing)
        else:
            outgoing.window_end = 0
            self.actions.append(SetTimer(outgoing.timer, outgoing.retry))

    def _take(self, link: str, sender: str, chunk: Chunk) -> Delivered | None:
        incoming = self.incoming.get(self._slot(sender))
        if (
            incoming is None
            or (incoming.sender, incoming.offer.serial, incoming.have) != (sender, chunk.serial, chunk.offset)
            or not min(SHORTEST, left := incoming.offer.size - incoming.have) <= chunk.piece.length <= left
        ):
            self.refuse("stray-chunk", sender, f"{chunk.piece.length} bytes at {chunk.offset}")
            return None
        incoming.pieces.append(chunk.piece)
        incoming.have += chunk.piece.length
        if incoming.have < incoming.offer.size:
            return None
        self._end(self.incoming.pop(self._slot(sender)), "complete")
        self._finish(link, sender, incoming.offer)
        return Delivered(sender, incoming.offer.note, join(incoming.pieces))

    def _end(self, incoming: Incoming | None, outcome: Outcome) -> None:
        """Put the running stretch of a transfer on record."""
        if incoming and incoming.sender:
            start, size = incoming.resumed_from, incoming.offer.size
            entry = TransferEnded(
                incoming.round,
                incoming.sender,
                incoming.have - start,
                start,
                size,
                incoming.resumed_at,
                outcome,
            )
            self.actions.append(Record(entry))
            incoming.sender = None


def _round_of(note: Note) -> int:
    return note.plan.round if isinstance(note, Open | Invitation) else note.round
