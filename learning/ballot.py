"""A layer's ranking on the wire: each edge's reputation, exact or as a bucket, packed into bits."""

from collections.abc import Mapping

import numpy as np

from learning.arrays import Array
from learning.ranking import deal, kept

EXACT_SHARE = 0.02
"""The smallest layers, up to this share of all edges, are sent exactly: they matter most and cost little."""


class Ballot:
    """The form that every ranking of one layer takes."""

    def __init__(self, edges: int, keep: float, bits: int) -> None:
        self.edges, self.cut = edges, edges - kept(edges, keep)
        self.buckets = min(2**bits, edges) if bits else edges
        self.bits = max((self.buckets - 1).bit_length(), 1)
        # The cut falls between two buckets, so the mask survives bucketing exactly.
        below = min(max(round(self.buckets * self.cut / edges), 1), self.buckets - 1) if self.cut else 0
        sides = (self.cut, below, 0), (edges - self.cut, self.buckets - below, below)
        by_place = np.concatenate(
            [first + np.arange(n) * buckets // max(n, 1) for n, buckets, first in sides]
        )
        self._by_place = by_place.astype(np.min_scalar_type(self.buckets - 1))
        self._sizes = np.bincount(by_place)
        self.first_kept = below

    def pack(self, ranking: Array) -> Array:
        reputations = deal(self._by_place, ranking)
        if self.bits == 8:
            return reputations
        return np.concatenate(
            [np.packbits(((reputations >> bit) & 1).astype(np.uint8)) for bit in range(self.bits)]
        )

    def reputations(self, packed: Array) -> Array:
        if self.bits == 8:
            return packed
        reputations = np.zeros_like(self._by_place)
        for bit, plane in enumerate(packed.reshape(self.bits, -1)):
            reputations |= np.unpackbits(plane, count=self.edges).astype(reputations.dtype) << bit
        return reputations

    def is_ranking(self, packed: Array) -> bool:
        """Each bucket must hold exactly its number of edges."""
        return np.array_equal(np.bincount(self.reputations(packed)), self._sizes)

    def ranking(self, packed: Array, rng: np.random.Generator) -> Array:
        """A ranking with these reputations. `rng` orders the edges within each bucket."""
        shuffled = rng.permutation(self.edges)
        return shuffled[np.argsort(self.reputations(packed)[shuffled], kind="stable")]


def ballots(edges: Mapping[str, int], keep: float, bits: int) -> dict[str, Ballot]:
    by_size = sorted(edges, key=edges.__getitem__)
    small = np.cumsum([edges[name] for name in by_size]) <= EXACT_SHARE * sum(edges.values())
    exact = dict(zip(by_size, small, strict=True))
    return {name: Ballot(count, keep, 0 if exact[name] else bits) for name, count in edges.items()}
