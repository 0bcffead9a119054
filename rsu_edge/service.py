"""The edge service: an RSU that trains without pause on its own sensor data, and answers vehicles."""

from dataclasses import dataclass

from broker.contract import JobDone, Received, RunJob, Seconds, Send, SetTimer, Started, TimerFired
from broker.courier import Confirmed, Delivered, Happening, Offered
from broker.messages import Answer, Ask, Beacon, Close, Gone, Offer, Open, Progress, Serve, Spent
from broker.parcel import Parcel
from broker.records import Charged, Learnt
from broker.topics import BACKHAUL, CLOUD, ROAD, is_vehicle, name_of
from learning.privacy.ledger import Charge, Ledger
from learning.privacy.release import Release
from rsu_edge.lessons import Learn, Outcome, Predict
from rsu_edge.node import Held, Rsu
from rsu_edge.settings import EdgeSettings

LEAST_LESSON: Seconds = 0.1
"""Lessons begin no closer than this, so that an RSU with few records does not spin."""
MOST_PENDING = 256


@dataclass(kw_only=True)
class ServingRsu(Rsu):
    edge: EdgeSettings
    ledger: Ledger | None
    first_record: Seconds
    has_records: bool = False
    opened: Seconds = 0.0
    latest: Outcome | None = None
    """Of this round's last finished lesson."""
    served: Parcel | None = None
    lessons: int = 0
    lesson_began: Seconds | None = None
    """Set while it trains, or rests before the next lesson."""
    called_in: bool = False
    """The cloud has closed the round, and waits for a first lesson to end."""
    pending: int = 0
    progress: Progress | None = None

    def react(self, happening: Happening, now: Seconds) -> None:
        match happening:
            case Started():
                if self.ledger and self.ledger.charges:
                    self.record(Charged(self.ledger.levels))
                self.do(
                    SetTimer(
                        "records", max(self.first_record - now, 0) + LEAST_LESSON * bool(self.first_record)
                    )
                )
                super().react(happening, now)
            case JobDone(Predict(asker=asker), answer):
                self.pending -= 1
                self.do(Send(ROAD, asker, answer))
            case JobDone(Release(charge=charge), tranche):
                self._pay(charge, tranche)
                self.lesson_began = None
            case JobDone(Learn() as job, outcome):
                self._finish_lesson(job, outcome, now)
            case TimerFired("records"):
                self.has_records = True
            case TimerFired("lesson"):
                self.lesson_began = None
            case Confirmed(_, Progress()):
                self.status_confirmed = True
                self._report(now)
            case _:
                super().react(happening, now)
        self._begin_lesson(now)

    def takes(self, link: str, sender: str) -> frozenset[type]:
        """Whoever the broker lets in may ask, and the RSU remembers nobody."""
        if link == ROAD:
            return frozenset({Ask, Gone} if is_vehicle(sender) else ())
        return super().takes(link, sender)

    def _hear_cloud(self, happening: Happening, now: Seconds) -> None:
        match happening:
            case Offered(offer=Offer(note=Serve(round))) if round >= self.round:
                self.courier.accept(happening, now)
            case Delivered(_, Serve(), Parcel() as state):
                self.served, self.plan = state, None
            case Delivered(_, Open(plan), Parcel() as state) if plan.round > self.round:
                super()._hear_cloud(happening, now)
                self.served, self.opened = state, now
                self.latest, self.lessons, self.called_in = None, 0, False
            case Delivered(_, Close(round)) if round == self.round and self.plan:
                self.called_in = True
                if self.latest or self._is_spent or not self.has_records:
                    self._hand_in(now)
            case Received(message=Beacon()):
                self.progress = None
                super()._hear_cloud(happening, now)
                self._retire_if_spent()
            case _:
                super()._hear_cloud(happening, now)

    def _hear_vehicle(self, happening: Happening, now: Seconds) -> None:
        match happening:
            case Received(_, vehicle, Ask(serial, inputs)) if self.served and self.pending < MOST_PENDING:
                self.pending += 1
                self.do(RunJob(Predict(vehicle, serial, self.round, self.served, inputs)))
            case Received(_, vehicle, Ask(serial)):
                if self.served:
                    self.courier.refuse("flood", vehicle, f"{MOST_PENDING} requests are waiting")
                refusal = "it has too many requests" if self.served else "it has no model yet"
                self.do(Send(ROAD, vehicle, Answer(serial, self.round, b"", refusal)))

    @property
    def _is_spent(self) -> bool:
        return bool(self.ledger and self.ledger.is_spent)

    @property
    def _pays_for_updates(self) -> bool:
        """Then a round has one lesson, and nobody is answered from it before it is paid for."""
        return bool(self.ledger and not self.ledger.terms.noises_inputs)

    def _begin_lesson(self, now: Seconds) -> None:
        if (
            not (self.plan and self.base and self.has_records)
            or self.lesson_began is not None
            or self._is_spent
        ):
            return
        if self.latest and self._pays_for_updates:
            return
        self.lesson_began, name, until = now, name_of(self.address), self.edge.arrived(now)
        if release := Release.due(self.ledger, name, self.base.sent, self.round, self.plan.level, until):
            self.do(RunJob(release))
            return
        number = len(self.ledger.charges) if self.ledger and self._pays_for_updates else self.lessons
        tranches = self.ledger.tranches if self.ledger else ()
        start = self.latest.update if self.latest else self.base.sent
        judged = self.base.sent if self.edge.drop else None
        self.do(
            RunJob(
                Learn(name, self.plan, start, number, tranches, self.edge.arrived(self.opened), until, judged)
            )
        )

    def _finish_lesson(self, job: Learn, outcome: Outcome, now: Seconds) -> None:
        self.do(SetTimer("lesson", max((self.lesson_began or 0) + LEAST_LESSON - now, 0)))
        if job.plan != self.plan:
            return
        self.latest, self.lessons = outcome, self.lessons + 1
        self.record(Learnt(job.plan, job.number, job.until))
        if not self._pays_for_updates:
            self.served = outcome.update
        if self.called_in:
            self._hand_in(now)
        self._report(now)

    def _hand_in(self, now: Seconds) -> None:
        """From here on it is the RSU of an ordinary round, with one update: its own."""
        assert self.plan
        if self.latest and self.latest.samples:
            if charge := self.ledger and self.ledger.price_of_update(self.round, self.plan.level):
                # Written before the send: a crash may waste budget but never reuse it.
                self._pay(charge)
            self._hold(self.address, Held(self.latest.update, self.latest.samples, self.plan.step))
        self._close()
        self._retire_if_spent()

    def _pay(self, charge: Charge, tranche: bytes | None = None) -> None:
        assert self.ledger
        self.persist(self.ledger.charge(charge, tranche))
        self.record(Charged(self.ledger.levels))

    def _retire_if_spent(self) -> None:
        if self._is_spent:
            self.courier.post(BACKHAUL, CLOUD, Spent((self.address,)))

    def _report(self, now: Seconds) -> None:
        latest = self.latest
        progress = Progress(
            self.round, self.lessons, *((latest.new_records, latest.drop) if latest else (0, 0.0))
        )
        if self.status_confirmed and progress != self.progress:
            self.courier.post(BACKHAUL, CLOUD, progress)
            self.progress, self.status_confirmed = progress, False
