"""Federated averaging (McMahan et al., AISTATS 2017), over two tiers."""

from collections.abc import Sequence

import numpy as np
import torch

from learning.algorithm import Algorithm
from learning.anatomy import weights_of
from learning.arrays import Arrays
from learning.task import Task


def weighted_mean(items: Sequence[Arrays], weights: Sequence[float]) -> Arrays:
    """Summed in double precision, so that an array which nobody changed comes back exactly."""
    mean = {}
    for name, like in items[0].items():
        total, term = (torch.zeros(like.shape, dtype=torch.float64, device="cpu") for _ in range(2))
        widened = term.numpy()
        for item, weight in zip(items, weights, strict=True):
            widened[...] = item[name]
            total.add_(term, alpha=weight)
        exact = total.div_(sum(weights)).numpy()
        mean[name] = np.asarray(exact if like.dtype.kind == "f" else np.rint(exact), like.dtype)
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
