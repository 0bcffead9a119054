"""Forged rankings. Both attacks start from the colluders' own vote, and send real rankings."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

import numpy as np

from learning.algorithm import Algorithm
from learning.arrays import Array, Arrays
from learning.attacks.attack import Attack
from learning.errors import InputError
from learning.ranking import vote
from learning.rankvote import RankVote
from learning.settings import AttackSettings


class RankingAttack(Attack, ABC):
    algorithm: RankVote

    def __init__(self, algorithm: Algorithm, settings: AttackSettings) -> None:
        super().__init__(algorithm, settings)
        if not isinstance(algorithm, RankVote):
            raise InputError(
                f'{settings.kind} forges rankings, so it needs training.algorithm = "rank-vote".'
            )

    def forge(self, state: Arrays, honest: Sequence[Arrays]) -> Arrays:
        previous, forged = self.algorithm.rankings(state), {}
        for name, ballot in self.algorithm.ballots.items():
            own = vote(
                [ballot.reputations(update[name]) for update in honest], [1] * len(honest), previous[name]
            )
            forged[name] = ballot.pack(self.rearrange(own, ballot.cut))
        return forged

    @abstractmethod
    def rearrange(self, ranking: Array, cut: int) -> Array: ...


class ReverseRank(RankingAttack):
    """The worst case that FRL (Mozaffari et al., 2023) considers."""

    def rearrange(self, ranking: Array, cut: int) -> Array:
        return ranking[::-1]


class NearCut(RankingAttack):
    """After VEM (arXiv 2503.08976): only edges near the cut can be flipped, so spend the extremes on them."""

    def rearrange(self, ranking: Array, cut: int) -> Array:
        # With a share a of the vote, an edge at d above the cut c falls below it if (1 - a)(c + d) < c.
        share = self.settings.share
        reach = min((self.settings.strength or 1) * share / max(1 - share, 1e-9), 1)
        above = min(round(reach * cut), len(ranking) - cut)
        below = min(round(reach * (len(ranking) - cut)), cut)
        bottom, rising, falling, top = np.split(ranking, [cut - below, cut, cut + above])
        return np.concatenate([falling[::-1], bottom, top, rising[::-1]])
