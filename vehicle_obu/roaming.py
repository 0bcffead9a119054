"""A vehicle keeps a link to the RSU that its radio is with."""

import math
from abc import abstractmethod
from dataclasses import dataclass, field

from broker.contract import Connect, Disconnect, LinkDown, LinkUp, Moved, Received, Seconds, Subscribe
from broker.courier import Happening
from broker.messages import Answer, Beacon, Gone, Invitation
from broker.node import FROM_ANY_PEER, CourierNode
from broker.records import HandedOver

FROM_THE_RSU = FROM_ANY_PEER | {Beacon, Invitation, Answer}


@dataclass
class Roaming(CourierNode):
    address: str
    rsu: str | None = field(default=None, kw_only=True)
    """The RSU that it is attached to, which is also the name of the link."""
    last_rsu: str | None = field(default=None, kw_only=True)
    leaves: Seconds = field(default=math.inf, kw_only=True)
    """When it expects to be out of that RSU's range."""

    def react(self, happening: Happening, now: Seconds) -> None:
        match happening:
            case Moved(rsu, stay):
                self.leaves = now + stay
                if rsu == self.rsu:
                    self.work(happening, now)
                else:
                    self._hand_over(rsu)
            case LinkUp(rsu):
                self.do(Subscribe(rsu, self.address, rsu))
                self.look_for_beacon(rsu, rsu)
            case Received(_, rsu, Beacon()):
                self.lose_contact()
                if self.last_rsu not in (None, rsu):
                    self.record(HandedOver(rsu))
                self.last_rsu = rsu
                self.greet(rsu, now)
            case LinkDown() | Received(message=Gone()):
                self.lose_contact()
            case _:
                self.work(happening, now)

    def takes(self, link: str, sender: str) -> frozenset[type]:
        return FROM_THE_RSU if sender == self.rsu else frozenset()

    @abstractmethod
    def work(self, happening: Happening, now: Seconds) -> None: ...

    @abstractmethod
    def greet(self, rsu: str, now: Seconds) -> None: ...

    @abstractmethod
    def lose_contact(self) -> None: ...

    def _hand_over(self, rsu: str | None) -> None:
        if self.rsu:
            self.lose_contact()
            self.stop_looking()
            self.courier.forget(self.rsu)
            self.do(Disconnect(self.rsu))
        self.rsu = rsu
        if rsu:
            self.do(Connect(rsu, tell=rsu))
