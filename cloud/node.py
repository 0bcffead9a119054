"""The cloud runs the rounds: open, close, manifests, weights, partials, conclusion."""

import bisect
from dataclasses import dataclass, field, fields
from typing import Literal

import numpy as np

from broker.contract import (
    CancelTimer,
    Connect,
    JobDone,
    Keep,
    LinkUp,
    Persist,
    Received,
    Resumed,
    RunJob,
    Seconds,
    Send,
    SetTimer,
    Started,
    Subscribe,
    TimerFired,
)
from broker.courier import Delivered, Happening, Offered
from broker.messages import (
    Beacon,
    Close,
    Gone,
    Manifest,
    Note,
    Offer,
    Open,
    Partial,
    Places,
    Plan,
    Progress,
    Spent,
    Status,
    Weights,
)
from broker.node import FROM_ANY_PEER, CourierNode
from broker.parcel import Parcel
from broker.records import ClosedBy, Ending, Mustered, RoundEnded, RunEnded
from broker.topics import ANYONE, BACKHAUL, CLOUD, EVERYONE
from cloud.claims import Claims, fates, impossibility
from cloud.course import Course
from cloud.inbox import Inbox
from cloud.jobs import Claim, Conclude, Conclusion, Judge, Judgement
from cloud.quota import Quota
from cloud.standing import Standing
from cloud.steering import Steering
from learning.arrays import Array

MODEL_FILE = "model.safetensors"
MUSTER: Seconds = 20.0
"""How long round 1 waits for the RSUs and the expected vehicles to connect."""
LEAST_WAIT: Seconds = 30.0
"""Manifests, and then partials, are awaited for a deadline's length but no less than this."""
FROM_AN_RSU = FROM_ANY_PEER | {Status, Progress, Spent, Manifest, Partial}

Phase = Literal["muster", "idle", "open", "manifests", "judging", "partials", "concluding", "ended"]


@dataclass
class Cloud(CourierNode):
    course: Course
    roster: frozenset[str]
    rsus_at_start: int
    departures: tuple[Seconds, ...]
    """When each vehicle that starts in range leaves it, in order. Round 1 waits for those still there."""
    world_ends: Seconds
    inbox: Inbox
    steering: Steering
    rng: np.random.Generator
    state: Parcel
    sent: Parcel
    """The state as it travels."""
    claims: Claims
    phase: Phase = "muster"
    rsus: dict[str, Status] = field(default_factory=dict)
    """The RSUs that are there, with their last status."""
    quota: Quota = field(default_factory=lambda: Quota(0, 0, takes_all=False))
    closed_by: ClosedBy = "target"
    taken: dict[str, Claim] = field(default_factory=dict)
    judgement: Judgement | None = None
    memory: dict[str, Array] = field(default_factory=dict)
    """The defence's record of each vehicle, which follows it from RSU to RSU."""
    factors: dict[str, float] = field(default_factory=dict)
    spent: set[str] = field(default_factory=set)
    """Holders whose privacy budget is used up."""
    world_has_ended: bool = False
    ending: Ending | None = None

    @property
    def round(self) -> int:
        """As the protocol counts: see `course`."""
        return self.quota.round

    def react(self, happening: Happening, now: Seconds) -> None:
        match happening:
            case Started():
                self.do(Connect(BACKHAUL, tell=EVERYONE, keep_session=True), SetTimer("phase", MUSTER))
                self.do(SetTimer("world", self.world_ends - now))
                self._go_on()
            case Resumed() if self.ending in ("rounds", "stalled"):
                if not (self.course.ending or self.world_has_ended):
                    self.phase, self.ending = "idle", None
            case LinkUp():
                self.do(Subscribe(BACKHAUL, CLOUD, ANYONE), Send(BACKHAUL, EVERYONE, Beacon()))
            case TimerFired("world"):
                self._outlive_the_world(now)
            case TimerFired():
                self._next_phase(now, timed_out=True)
            case JobDone(Judge(), judgement):
                self._send_weights(judgement)
            case JobDone(job, conclusion):
                self._end_round(job, conclusion)
            case Offered(_, rsu, Offer(note=note)) | Delivered(rsu, note) if why := self._impossibility(
                rsu, note
            ):
                self._turn_away(rsu, note, why)
            case Received() | Offered() | Delivered():
                self._hear(happening, now)
        while self._phase_is_over(now):
            self._next_phase(now, timed_out=False)
        if self.phase == "open":
            for rsu, total in self.quota.grant(self.rng).items():
                self.courier.post(BACKHAUL, rsu, Places(self.round, total))

    def takes(self, link: str, sender: str) -> frozenset[type]:
        return FROM_AN_RSU if sender in self.roster else frozenset()

    def _hear(self, happening: Happening, now: Seconds) -> None:
        match happening:
            case Delivered(rsu, Status() as status):
                # If it has confirmed all that it was sent and is still behind, its will was lost.
                if rsu not in self.rsus or (status.round < self.round and not self.courier.outgoing.get(rsu)):
                    self._welcome_back(rsu, status)
                self.rsus[rsu] = status
                self.quota.hear(rsu, status)
            case Delivered(_, Spent(holders)):
                self.spent.update(holders)
            case Received(_, rsu, Gone()):
                self._lose(rsu)
            case Offered(_, rsu, Offer(size=size, note=note)) if self.inbox.is_due(rsu, note, size):
                self.courier.accept(happening, now)
            case Offered(_, rsu, Offer(size=size, note=note)):
                self.courier.decline(happening)
                self._turn_away(
                    rsu, note, f"{type(note).__name__} with {size} bytes", self.inbox.is_owed(rsu, note)
                )
            case Delivered(rsu, note, parcel) if self.inbox.is_due(rsu, note, parcel.size if parcel else 0):
                self.inbox.take(rsu, note, parcel)
            case Delivered(rsu, Manifest() | Partial() as note):
                self._turn_away(rsu, note, type(note).__name__, is_timely=False)

    def _impossibility(self, rsu: str, note: Note) -> str | None:
        return impossibility(rsu, note, self.expected.holders, self.course.training.edge_rounds)

    def _lose(self, rsu: str) -> None:
        self.rsus.pop(rsu, None)
        self.quota.count(rsu, 0, 0)
        self.inbox.awaited.discard(rsu)

    def _turn_away(self, rsu: str, note: Note, detail: str, is_timely: bool = True) -> None:
        self.courier.refuse("invalid" if is_timely else "old-round", rsu, detail)
        if self.inbox.is_owed(rsu, note):
            self.inbox.awaited.discard(rsu)

    def _welcome_back(self, rsu: str, status: Status) -> None:
        """One that has started again has forgotten what it once confirmed."""
        self.courier.hasten(rsu)
        if rsu in self.inbox.owing and status.round == self.round:
            self.inbox.awaited.add(rsu)
        if self.phase == "open" and status.round < self.round:
            self._send_open(rsu)
            if total := self.quota.places.get(rsu):
                self.courier.post(BACKHAUL, rsu, Places(self.round, total))

    def _in_reach(self) -> int:
        return sum(status.attached for status in self.rsus.values())

    @property
    def _all_spent(self) -> bool:
        """RSUs let go of spent vehicles, so if one lies that all are spent, the others still have some."""
        return len(self.spent) >= self.course.fleet and not self._in_reach()

    @property
    def _longest_round(self) -> Seconds:
        return self.course.training.deadline

    def _closed_by(self, timed_out: bool) -> ClosedBy | None:
        if timed_out:
            return "deadline"
        return "target" if self.quota.is_met or self._all_spent else None

    def _phase_is_over(self, now: Seconds) -> bool:
        match self.phase:
            case "muster":
                expected = len(self.departures) - bisect.bisect(self.departures, now)
                return len(self.rsus) >= self.rsus_at_start and self._in_reach() + len(self.spent) >= expected
            case "idle":
                return self._in_reach() > 0 or self._all_spent or self.course.missing > 0
            case "open":
                return self._closed_by(timed_out=False) is not None
            case "manifests" | "partials":
                return not self.inbox.awaited
        return False

    def _next_phase(self, now: Seconds, timed_out: bool) -> None:
        self.do(CancelTimer("phase"))
        match self.phase:
            case "muster":
                self.phase = "idle"
                self.record(Mustered())
            case "idle" if self._all_spent and not self.course.missing:
                self._end("budget")
            case "idle":
                self._open(now)
            case "open":
                self.closed_by = self._closed_by(timed_out) or self.closed_by
                self._close()
            case "manifests":
                self._judge()
            case "partials":
                self._conclude()

    def _outlive_the_world(self, now: Seconds) -> None:
        """Updates that have reached an RSU still make a last round."""
        self.world_has_ended = True
        if self.phase == "open" and (self.quota.arrived or self.course.is_fruitful):
            self._next_phase(now, timed_out=True)
        elif self.phase in ("muster", "idle", "open"):
            self._end("world-ended")

    def _plan(self) -> Plan:
        return self.steering.plan(self.course.training, self.course.round, self.round)

    def _open(self, now: Seconds) -> None:
        if not self.course.missing:
            self.course.begin_round(self._in_reach(), now + self._longest_round)
            self.steering.begin_round()
        self.phase, self.quota = "open", self.course.quota(self.round + 1, max(self._in_reach(), 1))
        for rsu, status in self.rsus.items():
            self.quota.hear(rsu, status)
        self.do(SetTimer("phase", 0.0 if self.world_has_ended else max(self.course.closes - now, 0.0)))
        for rsu in sorted(self.roster):
            self.courier.withdraw(rsu)
            self._send_open(rsu)

    def _send_open(self, rsu: str) -> None:
        self.courier.post(BACKHAUL, rsu, Open(self._plan(), self.factors), self.sent)

    def _close(self) -> None:
        self._await("manifests", set(self.roster))
        for rsu in sorted(self.roster):
            self.courier.withdraw(rsu)
            self.courier.post(BACKHAUL, rsu, Close(self.round))

    def _judge(self) -> None:
        evidence, manifests = self._work("judging"), self.inbox.manifests
        self.taken, surplus = self.claims.settle(manifests, self.quota)
        for vehicle, claim in surplus:
            self.record(claim.seen(vehicle, self.round, "surplus"))
        listed = {rsu: len(manifest.samples) for rsu, manifest in manifests.items()}
        self.do(RunJob(Judge(self._plan(), self.state, self.taken, listed, evidence, self.memory)))

    def _send_weights(self, judgement: Judgement) -> None:
        self.judgement = judgement
        for vehicle in judgement.boasters:
            self.courier.refuse("sample-count", vehicle, f"{self.taken[vehicle].samples} records")
        self.memory.update(judgement.memory)
        self.factors = {v: f for v, f in {**self.factors, **judgement.factors}.items() if f != 1}
        weights: dict[str, dict[str, float]] = {}
        for vehicle, ruling in sorted(judgement.rulings.items()):
            if ruling.weight:
                weights.setdefault(ruling.rsu, {})[vehicle] = ruling.weight
        for rsu, own in sorted(weights.items()):
            self.courier.post(BACKHAUL, rsu, Weights(self.round, own))
        self._await("partials", set(weights))

    def _await(self, phase: Phase, owing: set[str]) -> None:
        self.phase = phase
        self.inbox.open(self.round, phase == "manifests", owing, set(self.rsus))
        self.do(SetTimer("phase", max(self.course.training.deadline, LEAST_WAIT)))

    def _work(self, phase: Phase) -> dict[str, Parcel]:
        """What has not arrived by now is too late."""
        self.phase = phase
        for rsu in sorted(self.inbox.awaited):
            self._lose(rsu)  # Its will may be lost. If it is there, its next status says so.
        for rsu in list(self.courier.incoming):
            self.courier.discard(rsu)
        return self.inbox.close()

    def _conclude(self) -> None:
        assert self.judgement
        partials = self._work("concluding")
        course, training = self.course, self.course.training
        is_last = self.closed_by != "target" or self.world_has_ended or self._all_spent
        course.take(len(self.judgement.rulings), is_last)
        is_watched = bool(training.target_accuracy or training.target_mae or self.steering.agent)
        test, validate = course.tests, course.tests or (is_watched and not course.missing)
        self.do(RunJob(Conclude(self.state, self.sent, partials, self.judgement, validate, test)))

    def _end_round(self, job: Conclude, conclusion: Conclusion) -> None:
        if self._all_spent and not (job.judgement.rulings or self.course.is_fruitful):
            self._end("budget")  # The round opened just before the last holder said so.
            return
        for rsu, (fate, detail) in sorted(conclusion.refusals.items()):
            if fate == "invalid":
                self.courier.refuse(fate, rsu, detail)
        judged = list(fates(job, conclusion, self.taken, self.inbox.manifests, self.round))
        self.course.is_fruitful |= len(job.parcels) > len(conclusion.refusals)
        self.phase, self.judgement = "idle", None
        conclusion, alarm = (conclusion, False) if self.course.missing else self.steering.review(conclusion)
        self.state, self.sent = conclusion.state, conclusion.sent
        if not self.course.missing:
            self.do(Persist(MODEL_FILE, conclusion.model_file))
        for seen in judged:
            self.record(seen)
        if not self.course.missing:
            plan, scores = self._plan(), conclusion.scores
            self.record(
                RoundEnded(
                    self.course.round,
                    self.round,
                    self.closed_by,
                    plan.learning_rate,
                    scores,
                    plan.level,
                    alarm,
                )
            )
            self.course.end_round(scores)
        self._go_on()

    def _go_on(self) -> None:
        # Kept before the next version opens, so that a cloud that starts again never opens one twice.
        own = {field.name: getattr(self, field.name) for field in fields(Standing) if field.name != "version"}
        self.do(Keep(Standing(self.round, **own).copy()))
        outlived = self.world_has_ended and not self.course.missing
        if ending := self.course.ending or ("world-ended" if outlived else None):
            self._end(ending)

    def _end(self, ending: Ending) -> None:
        self.phase, self.ending = "ended", ending
        self.record(RunEnded(ending))
