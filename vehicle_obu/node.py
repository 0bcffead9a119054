"""A vehicle that trains. It carries its work on from one RSU to the next."""

import math
from dataclasses import dataclass, replace

from broker.contract import JobDone, Moved, RunJob, Seconds, Started
from broker.courier import Confirmed, Delivered, Happening, Offered
from broker.messages import Hello, Invitation, Offer, Plan, Spent, Step, Update
from broker.parcel import Parcel
from broker.records import Charged, Fate, UpdateSeen
from broker.topics import name_of
from learning.privacy.ledger import Charge, Ledger
from learning.privacy.release import Release
from vehicle_obu.jobs import Train
from vehicle_obu.outlook import is_news
from vehicle_obu.roaming import Roaming


@dataclass
class Vehicle(Roaming):
    samples: int
    ledger: Ledger | None = None
    grace: int = 0
    """For how many more rounds than its own an update counts."""
    told: Seconds | None = None
    """While it is in contact: when the RSU was told that it leaves."""
    invited: bool = False
    """This RSU is serving it, so it may upload."""
    step: Step = (0, 0)
    """The last that it joined."""
    passed_up: int = 0
    """The round of the last invitation that was too early for that."""
    home: str = ""
    """The only RSU that can take the update, if there is such a one."""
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
            case Moved(str(rsu), stay) if self.told is not None and not self.invited:
                if is_news(self.told - now, stay):
                    self.greet(rsu, now)
            case Offered(offer=Offer(note=Invitation(plan))):
                self._consider(happening, plan, now)
            case Delivered(_, Invitation(plan, factor, home), Parcel() as state) if (
                plan.step == self.step and not self.has_model
            ):
                self.has_model, self.home = True, home
                self.next_job = Train(name_of(self.address), plan, state, factor)
                self._train()
            case JobDone(Release(charge=charge), tranche):
                self.training = False
                self._pay(charge, tranche)
                self._train()
            case JobDone(Train(plan=plan), update):
                self.training = False
                if plan.step == self.step and not self.finished:
                    self.update = update
                    self.unpaid = self.ledger.price_of_update(plan.round, plan.level) if self.ledger else None
                    self._upload()
                self._train()
            case Confirmed(rsu, Update(round, _, edge_round)) if (round, edge_round) == self.step:
                self.finished, self.update, self.invited = True, None, False
                if self._is_spent or (self.told is not None and is_news(self.told - now, self.leaves - now)):
                    self.greet(rsu, now)

    @property
    def _is_spent(self) -> bool:
        return bool(self.ledger and self.ledger.is_spent)

    @property
    def _is_at_work(self) -> bool:
        return self.has_model and not self.finished

    def lose_contact(self) -> None:
        self.invited, self.told = False, None
        if self.rsu:
            self.courier.suspend(self.rsu)
            self._note("out-of-range")

    def _arrive_at(self, rsu: str) -> None:
        if self._is_at_work and self.home not in ("", rsu):
            self._note("handed-over")
            self.finished, self.update, self.next_job, self.unpaid = True, None, None, None

    def greet(self, rsu: str, now: Seconds) -> None:
        self._arrive_at(rsu)
        self._note("late")
        self.told = self.leaves
        stay = max(self.leaves - now, 0.0) if math.isfinite(self.leaves) else None
        hello = Hello(self.step[0], self.finished, self.step[1], stay)
        # An update that is already paid for may still be delivered.
        self.courier.post(rsu, rsu, Spent((self.address,)) if self._is_spent and not self.update else hello)

    def _consider(self, offered: Offered, plan: Plan, now: Seconds) -> None:
        self._arrive_at(offered.sender)  # Its beacon may have been lost.
        still_counts = self._is_at_work and self.grace > 0 and plan.round <= self.step[0] + self.grace
        # Round after round goes by far behind its own, so an RSU has lied to it.
        was_misled = 0 < self.passed_up < plan.round < self.step[0] - 1
        if (plan.step > self.step and not still_counts) or was_misled:
            self.passed_up = 0
            self.step, self.has_model, self.finished = plan.step, False, self._is_spent
            self.update = self.next_job = self.unpaid = None
        if plan.step == self.step and not (self.has_model or self._is_spent):
            self.invited = True
            self.courier.accept(offered, now)
            return
        self.courier.decline(offered)
        if plan.step < self.step:
            self.passed_up = plan.round
            self.courier.refuse("old-round", offered.sender, f"an invitation to round {plan.round}")
        if self.finished or plan.step < self.step:
            self.greet(offered.sender, now)  # So that the RSU gives the slot to another.
        elif not self.invited:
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
            note = Update(self.step[0], self.samples, self.step[1], self.courier.life)
            self.courier.post(self.rsu, self.rsu, note, self.update)

    def _pay(self, charge: Charge, tranche: bytes | None = None) -> None:
        assert self.ledger
        self.persist(self.ledger.charge(charge, tranche))
        self.record(Charged(self.ledger.levels))

    def _note(self, fate: Fate) -> None:
        """Say what becomes of the update in hand if the round closes now."""
        if self._is_at_work and not self.next_job and (rsu := self.home or self.last_rsu or self.rsu):
            round, edge_round = self.step
            self.record(
                UpdateSeen(round, self.address, rsu, fate, edge_round=edge_round, staleness=self.grace)
            )
