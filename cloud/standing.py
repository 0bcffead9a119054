"""What the cloud must remember over a crash."""

import copy
from dataclasses import dataclass, replace

import numpy as np

from broker.parcel import Parcel
from cloud.claims import Claims
from cloud.course import Course
from cloud.steering import Steering
from learning.arrays import Array


@dataclass(frozen=True)
class Standing:
    """Between two versions of the model. The fields are those of `Cloud`."""

    version: int
    course: Course
    steering: Steering
    rng: np.random.Generator
    state: Parcel
    sent: Parcel
    claims: Claims
    memory: dict[str, Array]
    factors: dict[str, float]
    spent: set[str]

    def copy(self) -> "Standing":
        """One that the cloud's later work leaves as it is."""
        return replace(
            self,
            course=replace(self.course),
            steering=self.steering.copy(),
            rng=copy.deepcopy(self.rng),
            claims=replace(self.claims, settled={n: own.copy() for n, own in self.claims.settled.items()}),
            memory=self.memory.copy(),
            factors=self.factors.copy(),
            spent=self.spent.copy(),
        )
