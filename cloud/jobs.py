"""What the cloud has computed."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from broker.messages import Plan, Step
from broker.parcel import Parcel
from broker.records import Fate, Refusal, Scores, UpdateSeen
from broker.topics import CLOUD, name_of
from learning.arrays import Array, Arrays
from learning.defences.defence import Hearing, Verdict
from learning.learner import Learner, model_file
from learning.task import Task

PROBES = 8
DIVERGED = "NaN or infinity in the aggregate or its outputs"


@dataclass(frozen=True)
class Claim:
    """An update that may count: where it is held, and its place in that RSU's manifest."""

    rsu: str
    place: int
    samples: int
    step: Step

    def seen(self, vehicle: str, round: int, fate: Fate) -> UpdateSeen:
        made_for, edge_round = self.step
        return UpdateSeen(
            made_for, vehicle, self.rsu, fate, edge_round=edge_round, staleness=round - made_for
        )


@dataclass(frozen=True)
class Ruling:
    rsu: str
    weight: float
    trust: float | None = None
    refusal: Refusal | None = None
    evidence: Arrays | None = None
    discount: float = 1.0
    """What the defence's weight was divided by, for the update's staleness."""


@dataclass(frozen=True)
class Judgement:
    rulings: dict[str, Ruling]
    memory: Mapping[str, Array]
    factors: Mapping[str, float]
    step: float
    boasters: tuple[str, ...] = ()
    """Those who claimed more records than are believed."""


@dataclass(frozen=True)
class Judge:
    """A weight for each claim, from the defence."""

    plan: Plan
    state: Parcel
    claims: dict[str, Claim]
    listed: dict[str, int]
    """How many updates each manifest had."""
    parcels: dict[str, Parcel]
    """Each manifest's evidence."""
    memory: Mapping[str, Array]

    def run(self, learner: Learner) -> Judgement:
        blank, flaws = learner.blank_evidence, {}
        for rsu, count in self.listed.items() if blank else ():
            stacked = {name: np.broadcast_to(like, (count, *like.shape)) for name, like in blank.items()}
            flaws[rsu] = self.parcels[rsu].flaw(stacked) if rsu in self.parcels else "no evidence"
        rulings, heard = {}, {}
        for vehicle, claim in sorted(self.claims.items()):
            if flaw := flaws.get(claim.rsu):
                rulings[vehicle] = Ruling(claim.rsu, 0.0, refusal=("invalid", f"the RSU's manifest: {flaw}"))
            elif name_of(vehicle) in learner.adversary.left_out:
                rulings[vehicle] = Ruling(claim.rsu, 0.0, refusal=("left-out", ""))
            else:
                heard[vehicle] = {
                    name: self.parcels[claim.rsu].arrays()[name][claim.place, ...] for name in blank
                }
        verdict = self._verdict(learner, heard) if heard else Verdict(np.zeros(0))
        # FedBuff's discount (Nguyen et al., AISTATS 2022).
        discounts = np.sqrt([1 + self.plan.round - self.claims[v].step[0] for v in heard])
        weights = verdict.weights / discounts
        for place, (vehicle, evidence) in enumerate(heard.items()):
            weight = float(weights[place])
            trust = None if verdict.trust is None else float(verdict.trust[place])
            refusal: Refusal | None = None if weight else ("distrusted", "")
            rulings[vehicle] = Ruling(
                self.claims[vehicle].rsu, weight, trust, refusal, evidence, float(discounts[place])
            )
        boasters = tuple(
            v for v in heard if self.claims[v].samples > learner.believed(self.claims[v].samples)
        )
        return Judgement(rulings, verdict.memory, verdict.factors, verdict.step, boasters)

    def _verdict(self, learner: Learner, heard: dict[str, dict[str, Array]]) -> Verdict:
        task = Task(CLOUD, state=self.state.arrays(), **vars(self.plan))
        rsus = [self.claims[vehicle].rsu for vehicle in heard]
        samples = np.array([learner.believed(self.claims[vehicle].samples) for vehicle in heard])
        weights = np.array([learner.algorithm.vote_weight(int(count)) for count in samples])
        verdict = learner.defence.weigh(
            Hearing(task, list(heard), rsus, samples, weights, _stacked(list(heard.values())), self.memory)
        )
        given = np.asarray(verdict.weights, float)
        if given.shape != weights.shape or not (np.isfinite(given) & (given >= 0)).all():
            raise ValueError("the defence must give each update a finite weight of 0 or more")
        return replace(verdict, weights=given)


@dataclass(frozen=True)
class Conclusion:
    state: Parcel
    sent: Parcel
    """The state as it travels."""
    model_file: bytes
    refusals: dict[str, Refusal]
    """By RSU, for the partials that were left out."""
    scores: Scores


@dataclass(frozen=True)
class Conclude:
    """The next global state from the RSUs' partials, and its scores."""

    state: Parcel
    sent: Parcel
    parcels: dict[str, Parcel]
    judgement: Judgement
    validate: bool
    test: bool

    def run(self, learner: Learner) -> Conclusion:
        return self.score(learner, *self.aggregate(learner))

    def score(self, learner: Learner, state: Parcel, refusals: dict[str, Refusal]) -> Conclusion:
        if state is not self.state and _has_diverged(learner, state):
            diverged: Refusal = "invalid", DIVERGED
            state, refusals = self.state, dict.fromkeys(self.parcels, diverged) | refusals
        return conclusion_of(learner, state, refusals, self.validate, self.test)

    def aggregate(self, learner: Learner) -> tuple[Parcel, dict[str, Refusal]]:
        state, refusals, partials, shares = self.state, dict[str, Refusal](), [], []
        exact, rounded, moved = state.arrays(), learner.unpacked(self.sent), learner.packing.moved
        undiscounted: list[float] = []
        for rsu, parcel in sorted(self.parcels.items()):
            own = [r for _, r in sorted(self.judgement.rulings.items()) if r.rsu == rsu and r.weight]
            evidence, weights = _stacked([r.evidence or {} for r in own]), np.array([r.weight for r in own])
            if flaw := parcel.flaw(learner.blank_partial) or learner.algorithm.flaw(parcel.arrays()):
                refusals[rsu] = "invalid", f"the RSU's partial: {flaw}"
                continue
            partial = moved(exact, rounded, parcel.arrays())
            if objection := learner.defence.objection(exact, partial, evidence, weights):
                refusals[rsu] = "distrusted", f"the RSU's partial: {objection}"
            else:
                partials.append(partial)
                # An RSU's share is the sum of the weights given here, never a figure of its own.
                shares.append(float(weights.sum()))
                undiscounted.append(float(np.sum(weights * [r.discount for r in own])))
        if partials:
            goal = learner.defence.final(exact, partials, shares, self.judgement.step)
            # Stale updates shorten the way that the model moves.
            pace = sum(shares) / sum(undiscounted)
            state = Parcel.of(_like(exact, moved(exact, exact, goal, pace)))
        return state, refusals


def conclusion_of(
    learner: Learner, state: Parcel, refusals: dict[str, Refusal], validate: bool, test: bool
) -> Conclusion:
    model, evaluate, scores = (
        learner.algorithm.model_weights(state.arrays()),
        learner.trainer.evaluate,
        Scores(),
    )
    if test:
        score = evaluate(model, learner.data.test)
        scores = Scores(
            score.accuracy,
            score.loss,
            score.mae,
            learner.attack_success(model),
            metric=learner.measure(score),
        )
    if validate and len(learner.validation):
        score = evaluate(model, learner.validation)
        scores = replace(
            scores, validation_accuracy=score.accuracy, validation_loss=score.loss, validation_mae=score.mae
        )
    return Conclusion(state, as_sent(learner, state), model_file(model), refusals, scores)


def _like(last: Arrays, state: Arrays) -> Arrays:
    """Every node refuses a state that is laid out otherwise than the first."""
    if {name: np.shape(own) for name, own in state.items()} != {
        name: own.shape for name, own in last.items()
    }:
        raise ValueError("the next global state must have the names and shapes of the initial one")
    with np.errstate(all="ignore"):
        return {name: np.asarray(state[name], own.dtype) for name, own in last.items()}


def _has_diverged(learner: Learner, state: Parcel) -> bool:
    """Finite updates can still make a model that overflows."""
    if state.flaw(learner.initial_state):
        return True
    records = (learner.validation if len(learner.validation) else learner.data.test).subset(slice(PROBES))
    outputs = learner.trainer.evaluate(learner.algorithm.model_weights(state.arrays()), records).outputs
    # Minus infinity is how a model rules out a class.
    return not np.isfinite(outputs.max(axis=-1)).all()


def as_sent(learner: Learner, state: Parcel) -> Parcel:
    return state if learner.packing.compression == "none" else Parcel.of(learner.packing.pack(state.arrays()))


def _stacked(rows: list[Arrays] | list[dict[str, Array]]) -> Arrays:
    return {name: np.stack([row[name] for row in rows]) for name in rows[0]}
