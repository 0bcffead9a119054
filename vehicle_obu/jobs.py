"""What a vehicle has computed."""

import math
from dataclasses import dataclass

from broker.messages import Plan
from broker.parcel import Parcel
from learning.learner import Learner
from learning.task import Task
from vehicle_obu.settings import Profile


@dataclass(frozen=True)
class Train:
    """The local step. Its result is a parcel with the update."""

    vehicle: str
    plan: Plan
    state: Parcel
    factor: float
    number: int = 0
    """Of the ledger's next entry."""
    tranches: tuple[bytes, ...] = ()

    def task(self, learner: Learner) -> Task:
        state = learner.unpacked(self.state)
        return Task(self.vehicle, state=state, factor=self.factor, number=self.number, **vars(self.plan))

    def run(self, learner: Learner) -> Parcel:
        [update] = learner.local_steps([(self.task(learner), self.tranches)])
        return Parcel.of(update)


def training_seconds(profile: Profile, flops: int, samples: int, epochs: int, batch_size: int) -> float:
    """How long a local step takes on the device, for a model of `flops` a sample."""
    return epochs * profile.seconds(flops * samples, steps=math.ceil(samples / batch_size))
