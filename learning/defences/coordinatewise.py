"""The coordinate-wise median and trimmed mean (Yin et al., ICML 2018), at each RSU and again at the cloud."""

from collections.abc import Sequence

import numpy as np

from learning.arrays import Arrays
from learning.defences.defence import Defence
from learning.fedavg import weighted_mean


class TrimmedMean(Defence):
    def cut(self, count: int) -> int:
        """How many values go from each end."""
        return max(int(self.settings.trim * count), 1)

    def partial(self, state: Arrays, updates: Sequence[Arrays], weights: Sequence[float]) -> Arrays:
        if len(updates) < 3:
            return weighted_mean(updates, weights)
        cut = self.cut(len(updates))
        ordered = {name: np.sort([update[name] for update in updates], axis=0) for name in updates[0]}
        middle = [
            {name: values[n] for name, values in ordered.items()} for n in range(cut, len(updates) - cut)
        ]
        return weighted_mean(middle, [1] * len(middle))

    def final(
        self, state: Arrays, partials: Sequence[Arrays], weights: Sequence[float], step: float
    ) -> Arrays:
        return self.tools.final(state, [self.partial(state, partials, weights)], [sum(weights)])


class Median(TrimmedMean):
    def cut(self, count: int) -> int:
        return (count - 1) // 2
