"""The cloud runs the rounds: open, close, manifests, weights, partials, conclusion."""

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
from broker.messages import Beacon, Close, Gone, Manifest, Offer, Open, Partial, Places, Plan, Status, Weights
from broker.node import CourierNode
from broker.parcel import Parcel
from broker.records import Ending, Fate, RoundEnded, RunEnded, UpdateSeen
from broker.topics import ANYONE, BACKHAUL, CLOUD, EVERYONE
from cloud.jobs import Conclude, Conclusion
from cloud.quota import Quota
from cloud.weighing import weigh
from learning.settings import TrainingSettings

MODEL_FILE = "model.safetensors"
MUSTER: Seconds = 20.0
"""How long round 1 waits for the RSUs and the expected vehicles to connect."""
LEAST_WAIT: Seconds = 30.0
"""Manifests, and then partials, are awaited for a deadline's length but no less than this."""

Phase = Literal["muster", "idle", "open", "manifests", "partials", "concluding", "ended"]


@dataclass
class Cloud(CourierNode):
    training: TrainingSettings
    roster: frozenset[str]
    fleet: int
    expected_vehicles: int
    most_samples: int
    partial_bytes: int
    rng: np.random.Generator
    state: Parcel
    phase: Phase = "muster"
    rsus: dict[str, Status] = field(default_factory=dict)
    """The RSUs that are there, with their last status."""
    quota: Quota = field(default_factory=lambda: Quota(0, 0, takes_all=False))
    closed_by: Literal["target", "deadline"] = "target"
    awaited: set[str] = field(default_factory=set)
    manifests: dict[str, Manifest] = field(default_factory=dict)
    weights: dict[str, dict[str, float]] = field(default_factory=dict)
    partials: dict[str, Parcel] = field(default_factory=dict)
    empty_rounds: int = 0

    @property
    def round(self) -> int:
        return self.quota.round

    def react(self, happening: Happening, now: Seconds) -> None:
        match happening:
            case Started():
                self.do(Connect(BACKHAUL, tell=EVERYONE, keep_session=True), SetTimer("phase", MUSTER))
            case LinkUp():
                self.do(Subscribe(BACKHAUL, CLOUD, ANYONE), Send(BACKHAUL, EVERYONE, Beacon()))
            case TimerFired():
                self._next_phase(timed_out=True)
            case JobDone(_, conclusion):
                self._end_round(conclusion)
            case Received(sender=rsu) | Offered(sender=rsu) | Delivered(sender=rsu) if rsu in self.roster:
                self._hear(happening, now)
        while self._phase_is_over():
            self._next_phase(timed_out=False)
        if self.phase == "open":
            for rsu, total in self.quota.grant(self.rsus, self.rng).items():
                self.courier.post(BACKHAUL, rsu, Places(self.round, total))

    def _hear(self, happening: Happening, now: Seconds) -> None:
        match happening:
            case Delivered(rsu, Status() as status):
                if rsu not in self.rsus:
                    self.courier.hasten(rsu)
                self.rsus[rsu] = status
                self.quota.hear(status)
            case Received(_, rsu, Gone()):
                self.rsus.pop(rsu, None)
                self.awaited.discard(rsu)
            case Delivered(rsu, Manifest(self.round) as manifest) if self.phase == "manifests":
                self.manifests[rsu] = manifest
                self.awaited.discard(rsu)
            case Offered(_, rsu, Offer(size=self.partial_bytes, note=Partial(self.round))) if (
                self._owes_partial(rsu)
            ):
                self.courier.accept(happening, now)
            case Offered():
                self.courier.decline(happening)
            case Delivered(rsu, Partial(self.round), Parcel() as partial) if self._owes_partial(rsu):
                self.partials[rsu] = partial
                self.awaited.discard(rsu)

    def _owes_partial(self, rsu: str) -> bool:
        return self.phase == "partials" and rsu in self.weights and rsu not in self.partials

    def _in_reach(self) -> int:
        return sum(status.attached for status in self.rsus.values())

    def _phase_is_over(self) -> bool:
        match self.phase:
            case "muster":
                return len(self.rsus) == len(self.roster) and self._in_reach() >= self.expected_vehicles
            case "idle":
                return self._in_reach() > 0
            case "open":
                return self.quota.is_met(self.rsus)
            case "manifests" | "partials":
                return not self.awaited
        return False

    def _next_phase(self, timed_out: bool) -> None:
        self.do(CancelTimer("phase"))
        match self.phase:
            case "muster":
                self.phase = "idle"
            case "idle":
                self._open()
            case "open":
                self.closed_by = "deadline" if timed_out else "target"
                self._close()
            case "manifests":
                self._weigh()
            case "partials":
                self._conclude()

    def _plan(self) -> Plan:
        training = self.training
        rate = training.learning_rate * training.decay ** (self.round - 1)
        return Plan(self.round, training.epochs, training.batch_size, rate, training.momentum)

    def _open(self) -> None:
        wanted = self.training.vehicles_per_round
        self.quota = Quota(self.round + 1, min(wanted or self._in_reach(), self.fleet), takes_all=not wanted)
        self.phase = "open"
        self.do(SetTimer("phase", self.training.deadline))
        for rsu in sorted(self.roster):
            self.courier.withdraw(rsu)
            self.courier.post(BACKHAUL, rsu, Open(self._plan()), self.state)

    def _close(self) -> None:
        self._await("manifests", set(self.rsus))
        for rsu in sorted(self.roster):
            self.courier.withdraw(rsu)
            self.courier.post(BACKHAUL, rsu, Close(self.round))

    def _weigh(self) -> None:
        for rsu, weights in weigh(self.manifests, self.quota, self.most_samples).items():
            for vehicle, weight in weights.items():
                self.record(UpdateSeen(self.round, vehicle, rsu, "rsu-lost" if weight else "surplus"))
            if counted := {vehicle: weight for vehicle, weight in weights.items() if weight}:
                self.weights[rsu] = counted
                self.courier.post(BACKHAUL, rsu, Weights(self.round, counted))
        self._await("partials", self.weights.keys() & self.rsus.keys())

    def _await(self, phase: Phase, rsus: set[str]) -> None:
        self.phase, self.awaited = phase, rsus
        self.do(SetTimer("phase", max(self.training.deadline, LEAST_WAIT)))

    def _conclude(self) -> None:
        self.phase = "concluding"
        for rsu in list(self.courier.incoming):
            self.courier.discard(rsu)
        # An RSU's share is the sum of the weights given here, never a figure of its own.
        shares = {rsu: sum(self.weights[rsu].values()) for rsu in self.partials}
        test = self.round % self.training.evaluate_every == 0 or self.round == self.training.rounds
        validate = test or self.training.target_accuracy is not None
        self.do(RunJob(Conclude(self.state, self.partials, shares, validate, test)))

    def _end_round(self, conclusion: Conclusion) -> None:
        for rsu in sorted(self.partials):
            flaw = conclusion.flaws.get(rsu, "")
            fate: Fate = "invalid" if flaw else "accepted"
            for vehicle, weight in self.weights[rsu].items():
                self.record(UpdateSeen(self.round, vehicle, rsu, fate, 0.0 if flaw else weight, flaw))
        self.empty_rounds = 0 if len(self.partials) > len(conclusion.flaws) else self.empty_rounds + 1
        self.state, self.manifests, self.weights, self.partials = conclusion.state, {}, {}, {}
        test, validation = conclusion.test, conclusion.validation
        self.do(Persist(MODEL_FILE, conclusion.model_file))
        self.record(
            RoundEnded(
                self.round,
                self.closed_by,
                self._plan().learning_rate,
                accuracy=test.accuracy if test else None,
                loss=test.loss if test else None,
                validation_accuracy=validation.accuracy if validation else None,
            )
        )
        ending = self._ending(validation.accuracy if validation else 0.0)
        self.phase = "ended" if ending else "idle"
        if ending:
            self.record(RunEnded(ending))

    def _ending(self, accuracy: float) -> Ending | None:
        training = self.training
        if training.target_accuracy is not None and accuracy >= training.target_accuracy:
            return "target"
        if self.empty_rounds >= min(training.patience, training.rounds):
            return "stalled"
        return "rounds" if self.round >= training.rounds else None
