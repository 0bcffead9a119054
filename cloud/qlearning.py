"""From episodes to the agent's tables: Q-learning with replay, and each situation's usual loss."""

import dataclasses
import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from cloud.agent import MOVES, SITUATIONS, TRENDS, Agent, situation
from cloud.settings import TuneSettings
from learning.arrays import Array

DISCOUNT = 0.8
SWEEPS = 30
PRIOR_VISITS = 3
LEAST_DEVIATION = 0.01
MARGIN = 1.5
"""The alarm's threshold, over the most suspicion that a clean run of the tuning reached."""


@dataclass(frozen=True)
class Episode:
    levels: list[int]
    """Each round's, as a place among the agent's."""
    losses: list[float]
    """From the initial model's on, so one more than `levels`."""
    clean: list[float]
    """The losses of the same run with no attacker."""

    @property
    def situations(self) -> list[int]:
        return [situation(self.losses[:end]) for end in range(1, len(self.losses) + 1)]

    @property
    def twin(self) -> "Episode":
        return Episode(self.levels, self.clean, self.clean)


def rewards(episode: Episode, levels: Sequence[float], weights: TuneSettings) -> Array:
    """d1 (1 - Lp/Lp_max) + d2 (1 - LFL/LFL_max) + d3 (1 - epsilon/epsilon_max), for each round.

    Both losses are measured against the initial model's, and count as no worse than that.
    """
    worst, federated = episode.losses[0], np.array(episode.losses[1:])
    attack = federated - np.array(episode.clean[1:])
    epsilon = np.array(levels)[episode.levels]
    return np.asarray(
        weights.attack_weight * (1 - np.clip(attack / worst, 0, 1))
        + weights.loss_weight * (1 - np.clip(federated / worst, 0, 1))
        + weights.privacy_weight * (1 - epsilon / levels[-1])
    )


def q_values(episodes: Sequence[Episode], levels: Sequence[float], weights: TuneSettings) -> Array:
    """Q by situation, level and move, from replaying every round until the Q-learning update settles.

    A move matters only by the level that it leads to, so one round teaches every move that leads there.
    """
    count = len(levels)
    before = np.concatenate([episode.situations[:-1] for episode in episodes])
    after = np.concatenate([episode.situations[1:] for episode in episodes])
    taken = np.concatenate([episode.levels for episode in episodes])
    reward = np.concatenate([rewards(episode, levels, weights) for episode in episodes])
    reach = np.clip(np.arange(count)[:, None] + MOVES, 0, count - 1)
    worth = np.zeros((SITUATIONS, count))
    for _ in range(SWEEPS):
        target = reward + DISCOUNT * worth[:, reach].max(axis=2)[after, taken]
        # A seldom-seen pair leans on what its situation and its level are worth apart.
        by_situation = _means(before, target, np.full(SITUATIONS, target.mean()), 1)
        by_level = _means(taken, target - by_situation[before], np.zeros(count), 1)
        prior = (by_situation[:, None] + by_level).ravel()
        worth = _means(before * count + taken, target, prior, PRIOR_VISITS).reshape(SITUATIONS, count)
    return np.asarray(worth[:, reach])


def usual_losses(clean: Sequence[Episode], count: int) -> Array:
    """By situation and level, the mean and the deviation of the next change of the log loss."""
    before = np.concatenate([episode.situations[:-1] for episode in clean])
    taken = np.concatenate([episode.levels for episode in clean])
    change = np.concatenate([np.diff(np.log(episode.losses)) for episode in clean])
    bins, trends = np.divmod(np.arange(SITUATIONS) - 1, len(TRENDS) + 1)
    # The start is like no other situation.
    bins[0] = -SITUATIONS
    usual = np.empty((SITUATIONS, count, 2))
    for now, level in np.ndindex(SITUATIONS, count):
        # Where clean runs seldom come, the nearest places where they do come speak for them.
        distance = abs(bins[before] - bins[now]) + abs(taken - level) + (trends[before] != trends[now])
        near = change[distance <= np.sort(distance)[: 4 * PRIOR_VISITS][-1]]
        usual[now, level] = near.mean(), math.hypot(near.std(), LEAST_DEVIATION)
    return usual


def most_suspicion(agent: Agent, episode: Episode) -> float:
    watcher, most = dataclasses.replace(agent, losses=episode.losses[:1], suspicion=0.0), 0.0
    for watcher.level, loss in zip(episode.levels, episode.losses[1:], strict=True):
        watcher.observe(loss)
        most = max(most, watcher.suspicion)
    return most


def threshold_for(agent: Agent, clean: Sequence[Episode]) -> float:
    """`clean` must be other runs than those that the usual losses came from."""
    return MARGIN * max(1.0, *(most_suspicion(agent, episode) for episode in clean))


def _means(cells: Array, values: Array, prior: Array, visits: float) -> Array:
    sums, counts = np.bincount(cells, values, len(prior)), np.bincount(cells, minlength=len(prior))
    return np.asarray((sums + visits * prior) / (counts + visits))
