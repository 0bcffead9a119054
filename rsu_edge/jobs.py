"""What an RSU has computed."""

from dataclasses import dataclass

from broker.parcel import Parcel
from learning.learner import Learner


@dataclass(frozen=True)
class Inspect:
    """Check the updates in hand. The result maps each unsound one's vehicle to its flaw."""

    round: int
    parcels: dict[str, Parcel]

    def run(self, learner: Learner) -> dict[str, str]:
        flaws = {vehicle: parcel.flaw(learner.blank_update) for vehicle, parcel in self.parcels.items()}
        return {vehicle: found for vehicle, found in flaws.items() if found}


@dataclass(frozen=True)
class Combine:
    """The partial aggregate of the updates that the cloud gave a weight."""

    round: int
    parcels: dict[str, Parcel]
    weights: dict[str, float]

    def run(self, learner: Learner) -> Parcel:
        vehicles = sorted(self.parcels)
        updates = [self.parcels[vehicle].arrays() for vehicle in vehicles]
        return Parcel.of(learner.algorithm.partial(updates, [self.weights[vehicle] for vehicle in vehicles]))
