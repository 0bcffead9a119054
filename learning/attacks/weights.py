"""Forged weights, against averaging."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

import numpy as np

from learning.algorithm import Algorithm
from learning.arrays import Array, Arrays
from learning.attacks.attack import Attack
from learning.errors import InputError
from learning.fedavg import FedAvg
from learning.settings import AttackSettings


class WeightAttack(Attack, ABC):
    def __init__(self, algorithm: Algorithm, settings: AttackSettings) -> None:
        super().__init__(algorithm, settings)
        if not isinstance(algorithm, FedAvg):
            raise InputError(f'{settings.kind} forges weights, so it needs training.algorithm = "fedavg".')

    def forge(self, state: Arrays, honest: Sequence[Arrays]) -> Arrays:
        changes = [self.algorithm.change(state, update) for update in honest]
        forged = {name: state[name] + self.push(np.stack([c[name] for c in changes])) for name in changes[0]}
        return {name: np.asarray(forged.get(name, own), own.dtype) for name, own in honest[0].items()}

    @abstractmethod
    def push(self, changes: Array) -> Array: ...


class SignFlip(WeightAttack):
    def push(self, changes: Array) -> Array:
        return np.asarray(-(self.settings.strength or 4) * changes.mean(axis=0))


class LittleIsEnough(WeightAttack):
    """Baruch et al. (2019): shift each weight by no more than honest updates differ among themselves."""

    def push(self, changes: Array) -> Array:
        return np.asarray(changes.mean(axis=0) - (self.settings.strength or 1.5) * changes.std(axis=0))
