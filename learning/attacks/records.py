"""Attacks on the attackers' own training records. They work against any algorithm."""

from collections.abc import Callable

import numpy as np

from learning.algorithm import Algorithm
from learning.arrays import Array
from learning.attacks.attack import Attack
from learning.errors import InputError
from learning.records import Records
from learning.settings import AttackSettings

TRIGGER = 4


class LeftOut(Attack):
    """No attack, but the baseline for one: the cloud ignores the vehicles that would have attacked."""

    def __init__(self, algorithm: Algorithm, settings: AttackSettings) -> None:
        super().__init__(algorithm, settings)
        _require_classes(algorithm, source=settings.source, target=settings.target)
        if settings.source == settings.target:
            raise InputError(
                "attack.source and attack.target are the same class, so nothing would be flipped."
            )

    def success(self, test: Records, predict: Callable[[Records], Array]) -> float | None:
        return _share_taken_for(self.settings.target, test.subset(test.y == self.settings.source), predict)


class LabelFlip(LeftOut):
    def poison(self, records: Records, rng: np.random.Generator) -> Records:
        return Records(
            records.x, np.where(records.y == self.settings.source, self.settings.target, records.y)
        )


class Backdoor(Attack):
    """BadNets (Gu et al., 2017): a white square in the corner means the target class."""

    def __init__(self, algorithm: Algorithm, settings: AttackSettings) -> None:
        super().__init__(algorithm, settings)
        _require_classes(algorithm, target=settings.target)
        if algorithm.trainer.records.x.ndim != 4:
            raise InputError("backdoor draws its trigger on images, and these records are not images.")
        if (settings.strength or 0) > 1:
            raise InputError("attack.strength is the share of records that backdoor marks, so at most 1.")

    def poison(self, records: Records, rng: np.random.Generator) -> Records:
        marked = rng.random(len(records)) < (self.settings.strength or 0.5)
        x = np.where(marked[:, None, None, None], _triggered(records).x, records.x)
        return Records(x, np.where(marked, self.settings.target, records.y))

    def success(self, test: Records, predict: Callable[[Records], Array]) -> float | None:
        others = test.subset(test.y != self.settings.target)
        return _share_taken_for(self.settings.target, _triggered(others), predict)


def _triggered(records: Records) -> Records:
    x = records.x.copy()
    x[..., -TRIGGER:, -TRIGGER:] = 255 if x.dtype == np.uint8 else 1
    return Records(x, records.y)


def _share_taken_for(target: int, records: Records, predict: Callable[[Records], Array]) -> float | None:
    return float(np.mean(predict(records) == target)) if len(records) else None


def _require_classes(algorithm: Algorithm, **classes: int) -> None:
    labels = algorithm.trainer.records.y
    if not algorithm.trainer.records.has_classes:
        raise InputError("This attack changes classes, and a regression has none.")
    for key, label in classes.items():
        if label not in labels:
            raise InputError(f"attack.{key} = {label}, but no record has that class (0..{labels.max()}).")
