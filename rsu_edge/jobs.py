"""What an RSU has computed."""

from dataclasses import dataclass

import numpy as np

from broker.messages import Plan
from broker.parcel import Parcel
from learning.learner import Learner
from learning.task import Task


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
    state: Parcel
    parcels: dict[str, Parcel]

    def run(self, learner: Learner) -> Inspection:
        flaws, sound = {}, []
        for vehicle, parcel in sorted(self.parcels.items()):
            flaw = parcel.flaw(learner.blank_update) or learner.algorithm.flaw(parcel.arrays())
            if not flaw:
                with np.errstate(all="ignore"):
                    evidence = Parcel.of(learner.defence.evidence(self.state.arrays(), parcel.arrays()))
                # Finite but huge values can overflow here, and must not spoil the other vehicles' evidence.
                flaw = evidence.flaw(learner.blank_evidence)
            if flaw:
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
    state: Parcel
    parcels: dict[str, Parcel]
    weights: dict[str, float]

    def run(self, learner: Learner) -> Parcel:
        vehicles, state = sorted(self.parcels), self.state.arrays()
        updates = [self.parcels[vehicle].arrays() for vehicle in vehicles]
        if self.rsu in (adversary := learner.adversary).rsus:
            if adversary.attack.forges:
                return Parcel.of(adversary.forge(state, updates))
            task = Task(self.rsu, state=state, **vars(self.plan))
            updates = [adversary.shifted(task, update) for update in updates]
        return Parcel.of(
            learner.defence.partial(state, updates, [self.weights[vehicle] for vehicle in vehicles])
        )
