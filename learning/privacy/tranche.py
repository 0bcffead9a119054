"""Records with noise on their inputs and labels: how they are drawn, stored and made ready for training."""

import math
from dataclasses import dataclass

import numpy as np
import safetensors.numpy

from learning.arrays import Array
from learning.privacy.noise import Noise
from learning.records import Records

TOP = 255
"""A noised value is a whole number from 0 to this, across its feature's range."""
ROOM = 2.0
"""For training, a feature keeps 1 + ROOM * its epsilon times the clean records' spread."""


@dataclass(frozen=True)
class Design:
    """Which features are released, and at what cost. All of it is public before a record is read."""

    centre: Array
    """The mean record, flat. It stands in for whatever is dropped."""
    kept: Array
    """The inputs that are released, or else `[features, inputs]`: the directions that are."""
    low: Array
    span: Array
    spread: Array
    """The clean records' deviation within a class, as a share of `span`."""
    epsilons: Array
    label: Array
    """The label's epsilon, and then the number of classes; or for regression, the target's low and span."""

    def features(self, x: Array) -> Array:
        return features_of(x, self.centre, self.kept)


def features_of(x: Array, centre: Array, kept: Array) -> Array:
    flat = x.reshape(len(x), len(centre))
    with np.errstate(all="ignore"):
        return np.asarray(flat[:, kept] if kept.ndim == 1 else (flat - centre) @ kept.T)


def noised_levels(values: Array, epsilons: Array, noise: Noise, honest: Array) -> Array:
    """The Laplace mechanism for `values`, which are first confined to 0..1, so that the sensitivity is 1."""
    noised = np.clip(np.nan_to_num(values), 0, 1) + noise.laplace(honest) / epsilons
    return np.asarray(np.rint(np.clip(noised, 0, 1) * TOP), np.uint8)


def randomised_response(labels: Array, classes: int, epsilon: float, noise: Noise) -> Array:
    """The true label is `exp(epsilon)` times as likely as each other one."""
    redrawn = noise.uniform(len(labels)) < classes / (math.expm1(epsilon) + classes)
    return np.where(redrawn, (noise.uniform(len(labels)) * classes).astype(np.int64), labels)


@dataclass(frozen=True)
class Tranche:
    design: Design
    levels: Array
    labels: Array
    """Class numbers, or for regression, levels."""

    @classmethod
    def draw(cls, design: Design, x: Array, y: Array, noise: Noise) -> "Tranche":
        values = (design.features(x) - design.low) / design.span
        if y.dtype.kind == "f":
            epsilon, low, span = design.label
            honest = values - values.sum(axis=0) / max(len(y), 1)
            labels = noised_levels((y - low) / span, epsilon, noise, np.zeros(len(y)))
        else:
            honest = _class_means(values, y)[0] - values.sum(axis=0) / max(len(y), 1)
            labels = randomised_response(y, int(design.label[1]), design.label[0], noise)
        return cls(design, noised_levels(values, design.epsilons, noise, honest), labels)

    def dump(self) -> bytes:
        arrays = {**vars(self.design), "levels": self.levels, "labels": self.labels}
        return safetensors.numpy.save({name: np.ascontiguousarray(array) for name, array in arrays.items()})

    @classmethod
    def load(cls, data: bytes) -> "Tranche":
        arrays = safetensors.numpy.load(data)
        levels, labels = arrays.pop("levels"), arrays.pop("labels")
        return cls(Design(**arrays), levels, labels)

    def records(self, shape: tuple[int, ...]) -> Records:
        """For training. This reads only what is already noised, so it costs no budget."""
        design, y = self.design, self.labels
        values = _unbiased(self.levels, design.epsilons)
        if y.dtype == np.uint8:
            classes = np.zeros(len(y), np.int64)
            y = (design.label[1] + design.label[2] * _unbiased(y, design.label[0])).astype(np.float32)
        else:
            classes = y
        middle = (design.features(design.centre[None])[0] - design.low) / design.span
        room = ((1 + ROOM * design.epsilons) * design.spread).astype(np.float32)
        features = design.low + design.span * _tamed(values, classes, middle, room)
        x = np.tile(design.centre, (len(y), 1))
        if design.kept.ndim == 1:
            x[:, design.kept] = features
        else:
            x += features @ design.kept
        return Records(x.reshape(len(y), *shape), y)


def _unbiased(levels: Array, epsilons: Array) -> Array:
    """Confining a noised value to its range halves its variance, and pulls its mean to the middle."""
    slope = (1 + np.expm1(-epsilons) / epsilons).astype(np.float32)
    return np.asarray(0.5 + (levels / np.float32(TOP) - 0.5) / slope, np.float32)


def _tamed(values: Array, classes: Array, middle: Array, room: Array) -> Array:
    """Keep each class's mean, and shrink the noise around it to the size of clean data.

    A model that is trained on the raw noise is fitted to inputs far wider than those it will be given.
    """
    if not len(values):
        return values
    means, counts = _class_means(values, classes)
    within = values - means
    deviation = np.sqrt(np.square(within).sum(axis=0) / max(len(values) - len(np.unique(classes)), 1))
    shrink = room / np.maximum(deviation, room)
    # In a small tranche the means are mostly noise as well.
    trust = np.minimum(shrink * np.sqrt(counts, dtype=np.float32)[:, None], 1)
    return np.asarray(middle + trust * (means - middle) + shrink * within, np.float32)


def _class_means(values: Array, classes: Array) -> tuple[Array, Array]:
    """For each record, the mean and the size of its class."""
    _, place, counts = np.unique(classes, return_inverse=True, return_counts=True)
    sums = np.add.reduceat(values[np.argsort(place, kind="stable")], counts.cumsum() - counts, axis=0)
    return (sums / counts[:, None].astype(np.float32))[place], counts[place]


def spread_within(values: Array, classes: Array) -> Array:
    return np.asarray((values - _class_means(values, classes)[0]).std(axis=0))
