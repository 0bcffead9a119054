"""A vehicle stays with one RSU while it can hear it, and carries its work on to the next."""

from dataclasses import dataclass

from broker.contract import (
    Connect,
    Disconnect,
    JobDone,
    LinkDown,
    LinkUp,
    Moved,
    Received,
    RunJob,
    Seconds,
    Subscribe,
)
from broker.courier import Confirmed, Delivered, Happening, Offered
from broker.messages import Beacon, Gone, Hello, Invitation, Offer, Plan, Update
from broker.node import CourierNode
from broker.parcel import Parcel
from broker.records import Fate, HandedOver, UpdateSeen
from broker.topics import EVERYONE, name_of
from vehicle_obu.jobs import Train


@dataclass
class Vehicle(CourierNode):
    address: str
    samples: int
    rsu: str | None = None
    """The RSU that it is attached to, which is also the name of the link."""
    last_rsu: str | None = None
    invited: bool = False
    """This RSU is serving it, so it may upload."""
    round: int = 0
    """The last round that it joined."""
    has_model: bool = False
    finished: bool = False
    training: bool = False
    next_job: Train | None = None
    update: Parcel | None = None

    def react(self, happening: Happening, now: Seconds) -> None:
        match happening:
            case Moved(in_range) if self.rsu not in in_range:
                self._hand_over(in_range[0] if in_range else None)
            case LinkUp(rsu):
                self.do(Subscribe(rsu, self.address, rsu), Subscribe(rsu, EVERYONE, rsu))
            case Received(_, rsu, Beacon()):
                self._lose_contact()
                self._greet(rsu)
            case LinkDown() | Received(message=Gone()):
                self._lose_contact()
            case Offered(offer=Offer(note=Invitation(plan))):
                self._consider(happening, plan, now)
            case Delivered(_, Invitation(plan, factor), Parcel() as state) if plan.round == self.round:
                self.has_model, self.next_job = True, Train(name_of(self.address), plan, state, factor)
                self._train()
            case JobDone(Train(plan=plan), update):
                self.training = False
                if plan.round == self.round:
                    self.update = update
                    self._upload()
                self._train()
            case Confirmed(_, Update(round)) if round == self.round:
                self.finished, self.update = True, None

    def _hand_over(self, rsu: str | None) -> None:
        if self.rsu:
            self._lose_contact()
            self.do(Disconnect(self.rsu))
        self.rsu = rsu
        if rsu:
            self.do(Connect(rsu, tell=rsu))

    def _lose_contact(self) -> None:
        self.invited = False
        if self.rsu:
            self.courier.suspend(self.rsu)
            self._note("out-of-range")

    def _greet(self, rsu: str) -> None:
        if self.last_rsu not in (None, rsu):
            self.record(HandedOver(rsu))
        self.last_rsu = rsu
        self._note("late")
        self.courier.post(rsu, rsu, Hello(self.round, self.finished))

    def _consider(self, offered: Offered, plan: Plan, now: Seconds) -> None:
        if plan.round > self.round:
            self.round, self.has_model, self.finished = plan.round, False, False
            self.update = self.next_job = None
        if plan.round == self.round and not self.has_model:
            self.invited = True
            self.courier.accept(offered, now)
            return
        self.courier.decline(offered)
        if plan.round == self.round and self.finished:
            self._greet(offered.sender)  # So that the RSU gives the slot to another.
        elif plan.round == self.round and not self.invited:
            self.invited = True
            self._upload()

    def _train(self) -> None:
        """The device does one job at a time, so a new round waits for an overdue one."""
        if self.next_job and not self.training:
            self.do(RunJob(self.next_job))
            self.training, self.next_job = True, None
            self._note("late" if self.rsu else "out-of-range")

    def _upload(self) -> None:
        if self.update and self.invited and self.rsu:
            self.courier.post(self.rsu, self.rsu, Update(self.round, self.samples), self.update)

    def _note(self, fate: Fate) -> None:
        """Say what becomes of the update in hand if the round closes now."""
        if self.has_model and not self.next_job and not self.finished and self.last_rsu:
            self.record(UpdateSeen(self.round, self.address, self.last_rsu, fate))
