"""A vehicle in the edge service. It holds no data, and asks its RSU for predictions."""

from dataclasses import dataclass

import numpy as np

from broker.contract import Received, Seconds, Send, SetTimer, Started, TimerFired
from broker.courier import Happening
from broker.messages import Answer, Ask
from broker.parcel import Parcel
from broker.records import Answered
from vehicle_obu.roaming import Roaming


@dataclass
class Asker(Roaming):
    questions: tuple[tuple[int, bytes], ...]
    """Test records to ask about in turn, by number and packed."""
    outputs: int
    every: Seconds
    first: Seconds
    in_contact: bool = False
    serial: int = 0
    asked: Seconds | None = None
    """When the unanswered question left."""

    def work(self, happening: Happening, now: Seconds) -> None:
        match happening:
            case Started():
                self.do(SetTimer("ask", self.first))
            case TimerFired():
                self.do(SetTimer("ask", self.every))
                if self.rsu and self.in_contact:
                    self.serial, self.asked = self.serial + 1, now
                    self.do(Send(self.rsu, self.rsu, Ask(self.serial, self._question[1])))
            case Received(_, rsu, Answer(self.serial, round, outputs, "")) if self.asked is not None:
                blank = {"outputs": np.zeros((1, self.outputs), np.float32)}
                if flaw := Parcel(len(outputs), encoded=outputs).flaw(blank):
                    self.courier.refuse("invalid", rsu, f"an answer: {flaw}")
                    return
                self.record(Answered(rsu, round, self._question[0], self.asked, outputs))
                self.asked = None

    @property
    def _question(self) -> tuple[int, bytes]:
        return self.questions[self.serial % len(self.questions)]

    def greet(self, rsu: str, now: Seconds) -> None:
        self.in_contact = True

    def lose_contact(self) -> None:
        self.in_contact = False
