"""What the three kinds of node share."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass

from broker.contract import Action, Event, Persist, Record, Seconds
from broker.courier import Courier, Happening
from broker.records import Entry


@dataclass
class CourierNode(ABC):
    """A node that talks through a courier. Its fields are its whole state, and all are plain data."""

    courier: Courier

    def handle(self, event: Event, now: Seconds) -> list[Action]:
        if happening := self.courier.translate(event, now):
            self.react(happening, now)
        actions, self.courier.actions = self.courier.actions, []
        return actions

    @abstractmethod
    def react(self, happening: Happening, now: Seconds) -> None: ...

    def do(self, *actions: Action) -> None:
        self.courier.actions += actions

    def persist(self, files: Iterable[tuple[str, bytes]]) -> None:
        self.do(*(Persist(name, data) for name, data in files))

    def record(self, entry: Entry) -> None:
        self.do(Record(entry))
