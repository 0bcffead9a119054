"""LFighter (Jebreel et al., Neural Networks, 2024), in its form for IID and mildly skewed data."""

import numpy as np

from learning.arrays import Array
from learning.defences.defence import Hearing, ReadsLastLayer, Verdict
from learning.defences.geometry import cosines, lengths, principal_components


class LFighter(ReadsLastLayer):
    def weigh(self, hearing: Hearing) -> Verdict:
        changes = hearing.evidence["last"]
        # The two classes that move most are taken for the flipped pair.
        pair = np.argsort(lengths(changes).sum(axis=0))[-2:]
        features = changes[:, pair].reshape(len(changes), -1).astype(np.float64)
        first = _two_means(features)
        if len(changes) < 3 or first.all() or not first.any():
            return Verdict(hearing.weights)
        # Attackers share an aim, so theirs is the smaller and denser cluster.
        spread = [
            side.mean() * np.arccos(cosines(features[side]).min(axis=1)).mean() for side in (first, ~first)
        ]
        trust = (first if spread[0] >= spread[1] else ~first).astype(float)
        return Verdict(hearing.weights * trust, trust)


def _two_means(rows: Array) -> Array:
    """Lloyd's algorithm, started from a split along the first principal axis so that it needs no seed."""
    first: Array = principal_components(rows, 1)[:, 0] > 0
    for _ in range(100):
        if first.all() or not first.any():
            break
        here, there = (np.linalg.norm(rows - rows[side].mean(axis=0), axis=1) for side in (first, ~first))
        if np.array_equal(first, here < there):
            break
        first = here < there
    return first
