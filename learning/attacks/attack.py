"""The seam for attacks."""

from collections.abc import Callable, Sequence

import numpy as np

from learning.algorithm import Algorithm
from learning.arrays import Array, Arrays
from learning.records import Records
from learning.settings import AttackSettings


class Attack:
    """Override `poison`, `forge` or both. Methods are pure, as an algorithm's are."""

    def __init__(self, algorithm: Algorithm, settings: AttackSettings) -> None:
        self.algorithm, self.settings = algorithm, settings

    def poison(self, records: Records, rng: np.random.Generator) -> Records:
        """What attacking vehicles train on in place of `records`, row for row."""
        return records

    def forge(self, state: Arrays, honest: Sequence[Arrays]) -> Arrays:
        """What attackers send, given the updates that some of them would honestly have sent."""
        raise NotImplementedError

    def success(self, test: Records, predict: Callable[[Records], Array]) -> float | None:
        """The attack success rate, for an attack that has an aim other than low accuracy."""
        return None

    @property
    def poisons(self) -> bool:
        return type(self).poison is not Attack.poison

    @property
    def forges(self) -> bool:
        return type(self).forge is not Attack.forge
