"""What an RSU has computed."""

from dataclasses import dataclass

import numpy as np

from broker.messages import Plan
from broker.parcel import Parcel
from broker.records import Refusal
from broker.topics import name_of
from learning.arrays import Arrays
from learning.learner import Learner
from learning.task import Task


@dataclass(frozen=True)
class Base:
    """The model that an RSU's vehicles start from."""

    sent: Parcel
    exact: Parcel | None = None
    """Before any compression, where the RSU made the model itself."""

    def arrays(self, learner: Learner) -> Arrays:
        return self.exact.arrays() if self.exact else learner.unpacked(self.sent)


@dataclass(frozen=True)
class Inspection:
    flaws: dict[str, str]
    """By vehicle, for the unsound updates."""
    evidence: Parcel | None
    """The defence's, for the others: each array stacked in order of vehicle."""


@dataclass(frozen=True)
class Inspect:
    """Check the updates in hand, and take from them what the cloud's defence needs."""

    round: int
    base: Base
    parcels: dict[str, Parcel]

    def run(self, learner: Learner) -> Inspection:
        flaws, sound, state = {}, [], self.base.arrays(learner)
        for vehicle, parcel in sorted(self.parcels.items()):
            update = _opened(learner, state, parcel)
            if isinstance(update, str):
                flaws[vehicle] = update
                continue
            with np.errstate(all="ignore"):
                evidence = Parcel.of(learner.defence.evidence(state, update))
            # Finite but huge values can overflow here, and must not spoil the other vehicles' evidence.
            if flaw := evidence.flaw(learner.blank_evidence):
                flaws[vehicle] = flaw
            else:
                sound.append(evidence.arrays())
        if not (sound and learner.blank_evidence):
            return Inspection(flaws, None)
        return Inspection(
            flaws, Parcel.of({name: np.stack([own[name] for own in sound]) for name in sound[0]})
        )


@dataclass(frozen=True)
class Combine:
    """The partial aggregate of the updates that the cloud gave a weight."""

    plan: Plan
    rsu: str
    base: Base
    parcels: dict[str, Parcel]
    weights: dict[str, float]

    def run(self, learner: Learner) -> Parcel:
        vehicles, state = sorted(self.parcels), self.base.arrays(learner)
        updates = [learner.packing.unpacking(state, self.parcels[v].arrays()) for v in vehicles]
        if self.rsu in (adversary := learner.adversary).rsus:
            if adversary.attack.forges:
                return Parcel.of(adversary.forge(state, updates))
            task = Task(self.rsu, state=state, **vars(self.plan))
            updates = [adversary.shifted(task, update) for update in updates]
        return Parcel.of(
            learner.defence.partial(state, updates, [self.weights[vehicle] for vehicle in vehicles])
        )


@dataclass(frozen=True)
class Blended:
    base: Base
    weights: dict[str, float]
    refusals: dict[str, Refusal]


@dataclass(frozen=True)
class Blend:
    """An edge round: the next model of this RSU, from its own vehicles' updates."""

    plan: Plan
    base: Base
    parcels: dict[str, Parcel]
    samples: dict[str, int]

    def run(self, learner: Learner) -> Blended:
        state, refusals, updates, weights = self.base.arrays(learner), dict[str, Refusal](), [], {}
        for vehicle, parcel in sorted(self.parcels.items()):
            if isinstance(update := _opened(learner, state, parcel), str):
                refusals[vehicle] = "invalid", update
            elif name_of(vehicle) in learner.adversary.left_out:
                refusals[vehicle] = "left-out", ""
            else:
                updates.append(update)
                weights[vehicle] = float(
                    learner.algorithm.vote_weight(learner.believed(self.samples[vehicle]))
                )
        if not updates:
            return Blended(self.base, {}, refusals)
        partial = learner.defence.partial(state, updates, list(weights.values()))
        state = learner.algorithm.final(state, [partial], [sum(weights.values())])
        return Blended(Base(Parcel.of(learner.packing.pack(state)), Parcel.of(state)), weights, refusals)


def _opened(learner: Learner, state: Arrays, parcel: Parcel) -> Arrays | str:
    """The update as the algorithm knows it, or else its flaw."""
    if flaw := parcel.flaw(learner.blank_upload):
        return flaw
    update = learner.packing.unpack_update(state, parcel.arrays())
    overflow = Parcel.of(update).flaw(learner.blank_update) if learner.packing.changes else None
    return overflow or learner.algorithm.flaw(update) or update
