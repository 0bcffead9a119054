"""A vehicle that trains. It carries its work on from one RSU to the next."""

from dataclasses import dataclass, replace

from broker.contract import JobDone, RunJob, Seconds, Started
from broker.courier import Confirmed, Delivered, Happening, Offered
from broker.messages import Hello, Invitation, Offer, Plan, Spent, Update
from broker.parcel import Parcel
from broker.records import Charged, Fate, UpdateSeen
from broker.topics import name_of
from learning.privacy.ledger import Charge, Ledger
from learning.privacy.release import Release
from vehicle_obu.jobs import Train
from vehicle_obu.roaming import Roaming


@dataclass
class Vehicle(Roaming):
    samples: int
    ledger: Ledger | None = None
    invited: bool = False
    """This RSU is serving it, so it may upload."""
    round: int = 0
    """The last round that it joined."""
    has_model: bool = False
    finished: bool = False
    training: bool = False
    next_job: Train | None = None
    update: Parcel | None = None
    unpaid: Charge | None = None
    """What the update in hand costs. One that never leaves the vehicle costs nothing."""

    def work(self, happening: Happening, now: Seconds) -> None:
        match happening:
            case Started() if self.ledger and self.ledger.charges:
                self.record(Charged(self.ledger.levels))
            case Offered(offer=Offer(note=Invitation(plan))):
                self._consider(happening, plan, now)
            case Delivered(_, Invitation(plan, factor), Parcel() as state) if (
                plan.round == self.round and not self.has_model
            ):
                self.has_model, self.next_job = True, Train(name_of(self.address), plan, state, factor)
                self._train()
            case JobDone(Release(charge=charge), tranche):
                self.training = False
                self._pay(charge, tranche)
                self._train()
            case JobDone(Train(plan=plan), update):
                self.training = False
                if plan.round == self.round:
                    self.update = update
                    self.unpaid = self.ledger.price_of_update(plan.round, plan.level) if self.ledger else None
                    self._upload()
                self._train()
            case Confirmed(rsu, Update(round)) if round == self.round:
                self.finished, self.update = True, None
                if self._is_spent:
                    self.greet(rsu)

    @property
    def _is_spent(self) -> bool:
        return bool(self.ledger and self.ledger.is_spent)

    def lose_contact(self) -> None:
        self.invited = False
        if self.rsu:
            self.courier.suspend(self.rsu)
            self._note("out-of-range")

    def greet(self, rsu: str) -> None:
        self._note("late")
        # An update that is already paid for may still be delivered.
        retires = self._is_spent and not self.update
        self.courier.post(rsu, rsu, Spent((self.address,)) if retires else Hello(self.round, self.finished))

    def _consider(self, offered: Offered, plan: Plan, now: Seconds) -> None:
        if plan.round > self.round:
            self.round, self.has_model, self.finished = plan.round, False, self._is_spent
            self.update = self.next_job = self.unpaid = None
        if plan.round == self.round and not (self.has_model or self._is_spent):
            self.invited = True
            self.courier.accept(offered, now)
            return
        self.courier.decline(offered)
        if plan.round == self.round and self.finished:
            self.greet(offered.sender)  # So that the RSU gives the slot to another.
        elif plan.round == self.round and not self.invited:
            self.invited = True
            self._upload()

    def _train(self) -> None:
        """The device does one job at a time, so a new round waits for an overdue one."""
        if not (job := self.next_job) or self.training:
            return
        self.training = True
        if release := Release.due(self.ledger, job.vehicle, job.state, job.plan.round, job.plan.level, 1.0):
            self.do(RunJob(release))
            return
        if self.ledger:
            job = replace(job, number=len(self.ledger.charges), tranches=self.ledger.tranches)
        self.next_job = None
        self.do(RunJob(job))
        self._note("late" if self.rsu else "out-of-range")

    def _upload(self) -> None:
        if self.update and self.invited and self.rsu:
            if self.unpaid:
                # Written before the send: a crash may waste budget but never reuse it.
                self._pay(self.unpaid)
                self.unpaid = None
            self.courier.post(self.rsu, self.rsu, Update(self.round, self.samples), self.update)

    def _pay(self, charge: Charge, tranche: bytes | None = None) -> None:
        assert self.ledger
        self.persist(self.ledger.charge(charge, tranche))
        self.record(Charged(self.ledger.levels))

    def _note(self, fate: Fate) -> None:
        """Say what becomes of the update in hand if the round closes now."""
        if self.has_model and not self.next_job and not self.finished and self.last_rsu:
            self.record(UpdateSeen(self.round, self.address, self.last_rsu, fate))
