"""How a model does on some records."""

from dataclasses import dataclass

import numpy as np
import torch

from learning.arrays import Array
from learning.loss import losses
from learning.records import Records


@dataclass(frozen=True)
class Score:
    records: Records
    outputs: Array

    @property
    def losses(self) -> Array:
        return losses(torch.from_numpy(self.outputs), torch.from_numpy(self.records.y)).numpy()

    @property
    def loss(self) -> float:
        return float(self.losses.mean(dtype=np.float64))

    @property
    def probabilities(self) -> Array:
        return torch.from_numpy(self.outputs).softmax(1).numpy()

    @property
    def predicted(self) -> Array:
        return np.asarray(self.outputs.argmax(axis=1))

    @property
    def errors(self) -> Array:
        return errors(self.outputs, self.records)

    @property
    def accuracy(self) -> float | None:
        return float(np.mean(self.predicted == self.records.y)) if self.records.has_classes else None

    @property
    def mae(self) -> float | None:
        return None if self.records.has_classes else float(self.errors.mean())


def errors(outputs: Array, records: Records) -> Array:
    """For each record: 1 if its class is missed, or the absolute error in the file's units."""
    if records.has_classes:
        return np.asarray(outputs.argmax(axis=1) != records.y, float)
    return np.asarray(
        np.abs(outputs[:, 0] - records.y) * (1 if records.scale is None else records.scale), float
    )
