"""Federated averaging (McMahan et al., AISTATS 2017), over two tiers."""

from collections.abc import Sequence

import numpy as np

from learning.algorithm import Algorithm
from learning.anatomy import weights_of
from learning.arrays import Arrays
from learning.task import Task


def weighted_mean(items: Sequence[Arrays], weights: Sequence[float]) -> Arrays:
    """Summed in double precision, so that an array which nobody changed comes back exactly."""
    mean = {}
    for name, like in items[0].items():
        total, term = np.zeros(like.shape), np.empty(like.shape)
        for item, weight in zip(items, weights, strict=True):
            total += np.multiply(item[name], weight, out=term, dtype=np.float64)
        total /= sum(weights)
        mean[name] = np.asarray(total if like.dtype.kind == "f" else np.rint(total), like.dtype)
    return mean


class FedAvg(Algorithm):
    def initial_state(self) -> Arrays:
        return weights_of(self.trainer.model)

    def local_steps(self, tasks: Sequence[Task]) -> list[Arrays]:
        return self.trainer.train(tasks)

    def partial(self, state: Arrays, updates: Sequence[Arrays], weights: Sequence[float]) -> Arrays:
        return weighted_mean(updates, weights)

    def final(self, state: Arrays, partials: Sequence[Arrays], weights: Sequence[float]) -> Arrays:
        return weighted_mean(partials, weights)
