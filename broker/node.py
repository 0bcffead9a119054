"""What the three kinds of node share."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass, field

from broker import vigil
from broker.contract import (
    Action,
    CancelTimer,
    Event,
    LinkDown,
    Persist,
    Received,
    Record,
    Seconds,
    TimerFired,
)
from broker.courier import Courier, Delivered, Happening
from broker.expected import Expected, Objection
from broker.messages import Chunk, Done, Gone, Invitation, Offer, Open, Serve, Want
from broker.parcel import Parcel
from broker.records import Entry
from broker.vigil import Vigil

FROM_ANY_PEER = frozenset({Gone, Want, Chunk, Done})


@dataclass
class CourierNode(ABC):
    """A node that talks through a courier. Its fields are its whole state, and all are plain data."""

    courier: Courier
    expected: Expected
    watch: Vigil | None = field(default=None, kw_only=True)

    def handle(self, event: Event, now: Seconds) -> list[Action]:
        if self._concerns_the_node(event) and (happening := self.courier.translate(event, now)):
            match happening:
                case Delivered(sender, Open() | Invitation() | Serve(), Parcel() as state) if (
                    flaw := self.expected.flaw(state)
                ):
                    self.courier.refuse("invalid", sender, f"the model: {flaw}")
                case _:
                    self.react(happening, now)
        actions, self.courier.actions = self.courier.actions, []
        return actions

    @abstractmethod
    def react(self, happening: Happening, now: Seconds) -> None: ...

    @abstractmethod
    def takes(self, link: str, sender: str) -> frozenset[type]:
        """The kinds of message and note that this sender may have for the node. A stranger has none."""

    def do(self, *actions: Action) -> None:
        self.courier.actions += actions

    def persist(self, files: Iterable[tuple[str, bytes]]) -> None:
        self.do(*(Persist(name, data) for name, data in files))

    def record(self, entry: Entry) -> None:
        self.do(Record(entry))

    def look_for_beacon(self, link: str, above: str) -> None:
        self.watch = Vigil(link, above)
        self.do(*self.watch.look())

    def stop_looking(self) -> None:
        if self.watch:
            self.watch = None
            self.do(CancelTimer(vigil.TIMER))

    def _concerns_the_node(self, event: Event) -> bool:
        watch = self.watch
        match event:
            case Received(_, sender, message):
                if objection := self._objection(event):
                    self.courier.refuse(objection[0], sender, objection[1])
                    return False
                if watch and sender == watch.above:
                    self.do(*watch.hear(message))
            case TimerFired(vigil.TIMER) if watch:
                self.do(*watch.look())
                return False
            case LinkDown(link) if watch and link == watch.link:
                self.stop_looking()
        return True

    def _objection(self, received: Received) -> Objection | None:
        message, kinds = received.message, self.takes(received.link, received.sender)
        kind = type(message.note if isinstance(message, Offer) else message)
        if kind not in kinds:
            return "unexpected" if kinds else "stranger", kind.__name__
        return self.expected.objection(message) if isinstance(message, Offer) else None
