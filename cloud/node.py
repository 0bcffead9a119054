"""The cloud runs the rounds: open, close, manifests, weights, partials, conclusion."""

import bisect
from dataclasses import dataclass, field
from typing import Literal

import numpy as np

from broker.contract import (
    CancelTimer,
    Connect,
    JobDone,
    LinkUp,
    Persist,
    Received,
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
    Spent,
    Status,
    Weights,
)
from broker.node import CourierNode
from broker.parcel import Parcel
from broker.records import ClosedBy, Ending, RoundEnded, RunEnded, Scores, UpdateSeen
from broker.topics import ANYONE, BACKHAUL, CLOUD, EVERYONE
from cloud.claims import settle
from cloud.jobs import Conclude, Conclusion, Judge, Judgement, Refusal
from cloud.quota import Quota
from cloud.steering import Steering
from learning.arrays import Array
from learning.settings import TrainingSettings

MODEL_FILE = "model.safetensors"
MUSTER: Seconds = 20.0
"""How long round 1 waits for the RSUs and the expected vehicles to connect."""
LEAST_WAIT: Seconds = 30.0
"""Manifests, and then partials, are awaited for a deadline's length but no less than this."""

Phase = Literal["muster", "idle", "open", "manifests", "judging", "partials", "concluding", "ended"]


@dataclass
class Cloud(CourierNode):
    training: TrainingSettings
    roster: frozenset[str]
    fleet: int
    departures: tuple[Seconds, ...]
    """When each vehicle that starts in range leaves it, in order. Round 1 waits for those still there."""
    world_ends: Seconds
    most_samples: int
    partial_bytes: int
    evidence_bytes: int
    steering: Steering
    rng: np.random.Generator
    state: Parcel
    phase: Phase = "muster"
    rsus: dict[str, Status] = field(default_factory=dict)
    """The RSUs that are there, with their last status."""
    quota: Quota = field(default_factory=lambda: Quota(0, 0, takes_all=False))
    closed_by: ClosedBy = "target"
    owing: set[str] = field(default_factory=set)
    awaited: set[str] = field(default_factory=set)
    """Those of `owing` that are there to be waited for."""
    manifests: dict[str, Manifest] = field(default_factory=dict)
    parcels: dict[str, Parcel] = field(default_factory=dict)
    """By RSU: its manifest's evidence, and later its partial."""
    judgement: Judgement | None = None
    memory: dict[str, Array] = field(default_factory=dict)
    """The defence's record of each vehicle, which follows it from RSU to RSU."""
    factors: dict[str, float] = field(default_factory=dict)
    spent: set[str] = field(default_factory=set)
    """Holders whose privacy budget is used up."""
    empty_rounds: int = 0
    world_has_ended: bool = False

    @property
    def round(self) -> int:
        return self.quota.round

    def react(self, happening: Happening, now: Seconds) -> None:
        match happening:
            case Started():
                self.do(Connect(BACKHAUL, tell=EVERYONE, keep_session=True), SetTimer("phase", MUSTER))
                self.do(SetTimer("world", self.world_ends - now))
            case LinkUp():
                self.do(Subscribe(BACKHAUL, CLOUD, ANYONE), Send(BACKHAUL, EVERYONE, Beacon()))
            case TimerFired("world"):
                self._outlive_the_world()
            case TimerFired():
                self._next_phase(timed_out=True)
            case JobDone(Judge(), judgement):
                self._send_weights(judgement)
            case JobDone(job, conclusion):
                self._end_round(job, conclusion)
            case Received(sender=rsu) | Offered(sender=rsu) | Delivered(sender=rsu) if rsu in self.roster:
                self._hear(happening, now)
        while self._phase_is_over(now):
            self._next_phase(timed_out=False)
        if self.phase == "open":
            for rsu, total in self.quota.grant(self.rng).items():
                self.courier.post(BACKHAUL, rsu, Places(self.round, total))

    def _hear(self, happening: Happening, now: Seconds) -> None:
        match happening:
            case Delivered(rsu, Status() as status):
                if rsu not in self.rsus:
                    self.courier.hasten(rsu)
                self.rsus[rsu] = status
                self.quota.hear(rsu, status)
            case Delivered(_, Spent(holders)):
                self.spent.update(holders)
            case Received(_, rsu, Gone()):
                self.rsus.pop(rsu, None)
                self.quota.count(rsu, 0, 0)
                self.awaited.discard(rsu)
            case Offered(_, rsu, Offer(size=size, note=note)) if self._is_due(rsu, note, size):
                self.courier.accept(happening, now)
            case Offered():
                self.courier.decline(happening)
            case Delivered(rsu, note, parcel) if self._is_due(rsu, note, parcel.size if parcel else 0):
                self.owing.discard(rsu)
                self.awaited.discard(rsu)
                if isinstance(note, Manifest):
                    self.manifests[rsu] = note
                if parcel:
                    self.parcels[rsu] = parcel

    def _is_due(self, rsu: str, note: Note, size: int) -> bool:
        match note:
            case Manifest(self.round, samples) if self.phase == "manifests":
                # Stacking adds an axis to each array's header, which one spare share covers.
                return rsu in self.owing and size <= (len(samples) + 1) * self.evidence_bytes
            case Partial(self.round) if self.phase == "partials":
                return rsu in self.owing and size == self.partial_bytes
        return False

    def _in_reach(self) -> int:
        return sum(status.attached for status in self.rsus.values())

    @property
    def _all_spent(self) -> bool:
        return len(self.spent) >= self.fleet

    @property
    def _longest_round(self) -> Seconds:
        return self.training.deadline

    def _closed_by(self, timed_out: bool) -> ClosedBy | None:
        if timed_out:
            return "deadline"
        return "target" if self.quota.is_met or self._all_spent else None

    def _phase_is_over(self, now: Seconds) -> bool:
        match self.phase:
            case "muster":
                expected = len(self.departures) - bisect.bisect(self.departures, now)
                return len(self.rsus) == len(self.roster) and self._in_reach() + len(self.spent) >= expected
            case "idle":
                return self._in_reach() > 0 or self._all_spent
            case "open":
                return self._closed_by(timed_out=False) is not None
            case "manifests" | "partials":
                return not self.awaited
        return False

    def _next_phase(self, timed_out: bool) -> None:
        self.do(CancelTimer("phase"))
        match self.phase:
            case "muster":
                self.phase = "idle"
            case "idle" if self._all_spent:
                self._end("budget")
            case "idle":
                self._open()
            case "open":
                self.closed_by = self._closed_by(timed_out) or self.closed_by
                self._close()
            case "manifests":
                self._judge()
            case "partials":
                self._conclude()

    def _outlive_the_world(self) -> None:
        """Updates that have reached an RSU still make a last round."""
        self.world_has_ended = True
        if self.phase == "open" and self.quota.arrived:
            self._next_phase(timed_out=True)
        elif self.phase in ("muster", "idle", "open"):
            self._end("world-ended")

    def _plan(self) -> Plan:
        return self.steering.plan(self.training, self.round)

    def _open(self) -> None:
        wanted = self.training.vehicles_per_round
        self.quota = Quota(self.round + 1, min(wanted or self._in_reach(), self.fleet), takes_all=not wanted)
        for rsu, status in self.rsus.items():
            self.quota.hear(rsu, status)
        self.phase = "open"
        self.steering.begin_round()
        self.do(SetTimer("phase", self._longest_round))
        for rsu in sorted(self.roster):
            self.courier.withdraw(rsu)
            self.courier.post(BACKHAUL, rsu, Open(self._plan(), self.factors), self.state)

    def _close(self) -> None:
        self.owing = set(self.roster)
        self._await("manifests", set(self.rsus))
        for rsu in sorted(self.roster):
            self.courier.withdraw(rsu)
            self.courier.post(BACKHAUL, rsu, Close(self.round))

    def _judge(self) -> None:
        self._work("judging")
        claims, surplus = settle(self.manifests, self.quota, self.most_samples)
        for vehicle, claim in surplus.items():
            self.record(UpdateSeen(self.round, vehicle, claim.rsu, "surplus"))
        listed = {rsu: len(manifest.samples) for rsu, manifest in self.manifests.items()}
        self.do(RunJob(Judge(self._plan(), self.state, claims, listed, self.parcels, self.memory)))
        self.manifests, self.parcels = {}, {}

    def _send_weights(self, judgement: Judgement) -> None:
        self.judgement = judgement
        self.memory.update(judgement.memory)
        self.factors = {v: f for v, f in {**self.factors, **judgement.factors}.items() if f != 1}
        weights: dict[str, dict[str, float]] = {}
        for vehicle, ruling in sorted(judgement.rulings.items()):
            if ruling.weight:
                weights.setdefault(ruling.rsu, {})[vehicle] = ruling.weight
        for rsu, own in sorted(weights.items()):
            self.courier.post(BACKHAUL, rsu, Weights(self.round, own))
        self.owing = set(weights)
        self._await("partials", self.owing & self.rsus.keys())

    def _await(self, phase: Phase, rsus: set[str]) -> None:
        self.phase, self.awaited = phase, rsus
        self.do(SetTimer("phase", max(self.training.deadline, LEAST_WAIT)))

    def _work(self, phase: Phase) -> None:
        """What has not arrived by now is too late."""
        self.phase, self.owing = phase, set()
        for rsu in list(self.courier.incoming):
            self.courier.discard(rsu)

    def _conclude(self) -> None:
        assert self.judgement
        self._work("concluding")
        test = self.round % self.training.evaluate_every == 0 or self.round == self.training.rounds
        validate = test or bool(
            self.training.target_accuracy or self.training.target_mae or self.steering.agent
        )
        self.do(RunJob(Conclude(self.state, self.parcels, self.judgement, validate, test)))

    def _end_round(self, job: Conclude, conclusion: Conclusion) -> None:
        if self._all_spent and not job.judgement.rulings:
            self._end("budget")  # The round opened just before the last holder said so.
            return
        for vehicle, ruling in sorted(job.judgement.rulings.items()):
            arrived: Refusal = ("accepted" if ruling.rsu in job.parcels else "rsu-lost"), ""
            fate, detail = ruling.refusal or conclusion.refusals.get(ruling.rsu, arrived)
            weight = ruling.weight if fate == "accepted" else 0.0
            self.record(UpdateSeen(self.round, vehicle, ruling.rsu, fate, weight, detail, ruling.trust))
        self.empty_rounds = 0 if len(job.parcels) > len(conclusion.refusals) else self.empty_rounds + 1
        conclusion, alarm = self.steering.review(conclusion)
        self.state, self.judgement, self.parcels = conclusion.state, None, {}
        self.do(Persist(MODEL_FILE, conclusion.model_file))
        plan = self._plan()
        self.record(
            RoundEnded(self.round, self.closed_by, plan.learning_rate, conclusion.scores, plan.level, alarm)
        )
        self.phase = "idle"
        if ending := self._ending(conclusion.scores):
            self._end(ending)

    def _ending(self, scores: Scores) -> Ending | None:
        training, accuracy, mae = self.training, scores.validation_accuracy, scores.validation_mae
        if training.target_accuracy and accuracy is not None and accuracy >= training.target_accuracy:
            return "target"
        if training.target_mae and mae is not None and mae <= training.target_mae:
            return "target"
        if self.empty_rounds >= min(training.patience, training.rounds):
            return "stalled"
        if self.round >= training.rounds:
            return "rounds"
        return "world-ended" if self.world_has_ended else None

    def _end(self, ending: Ending) -> None:
        self.phase = "ended"
        self.record(RunEnded(ending))
