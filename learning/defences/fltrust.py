"""FLTrust (Cao et al., NDSS 2021): trust what agrees with the cloud's own update, at that update's size."""

from collections.abc import Sequence

import numpy as np

from learning.arrays import Arrays
from learning.defences.defence import Hearing, ReadsWholeUpdate, Verdict
from learning.defences.geometry import LEAST_LENGTH, lengths, unit


class FLTrust(ReadsWholeUpdate):
    def weigh(self, hearing: Hearing) -> Verdict:
        state, updates = hearing.task.state, hearing.evidence["whole"]
        root = self.evidence(state, self.tools.train_on_public(hearing.task))["whole"].astype(np.float64)
        # If the cloud's own training diverged, nobody agrees with it.
        root = root if np.isfinite(root).all() else np.zeros_like(root)
        sizes = np.maximum(lengths(updates), LEAST_LENGTH)
        trust = np.clip(np.einsum("ij,j->i", updates, unit(root[None])[0]) / sizes, 0, 1)
        if not trust.any():
            return Verdict(trust, trust)
        weights = trust * np.linalg.norm(root) / sizes
        # The tiers divide by the sum of the weights, and the method by the sum of the trust.
        return Verdict(weights, trust, step=float(weights.sum() / trust.sum()))

    def final(
        self, state: Arrays, partials: Sequence[Arrays], weights: Sequence[float], step: float
    ) -> Arrays:
        mean = self.tools.final(state, partials, weights)
        stepped = {
            name: state[name] + step * change for name, change in self.tools.change(state, mean).items()
        }
        return {name: np.asarray(stepped.get(name, own), own.dtype) for name, own in mean.items()}
