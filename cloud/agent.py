"""RLaFL's budget agent: it sets each round's level, and knows from the loss when a round was poisoned.

The paper's formulas were not available, so this is a reconstruction. It sees only the validation loss.
"""

import math
from dataclasses import dataclass, field

import numpy as np

from learning.arrays import Array

MOVES = (0, -1, 1, -2, 2)
"""Keep, decrease or increase epsilon, by one step or two."""
BINS = 16
"""Each is a fall of the loss by the root of 2, from the loss that the run began with."""
TRENDS = (-0.15, 0.0)
"""Of the log of the loss in the last round: falling fast, falling, rising."""
SITUATIONS = 1 + BINS * (len(TRENDS) + 1)
SLACK = 1.0
"""Deviations above the usual loss that a round is allowed before it counts towards an alarm."""


def situation(losses: list[float]) -> int:
    """The loss's bin and trend, as one number. Before round 1 it is 0."""
    if len(losses) < 2:
        return 0
    fallen = min(max(math.floor(2 * math.log2(losses[0] / losses[-1])) + 2, 0), BINS - 1)
    return 1 + fallen * (len(TRENDS) + 1) + int(np.searchsorted(TRENDS, math.log(losses[-1] / losses[-2])))


@dataclass
class Agent:
    levels: tuple[float, ...]
    """Rising. The agent takes none above the cap."""
    values: Array
    """Q, by situation, level and move."""
    usual: Array
    """By situation and the level chosen in it: the mean and the deviation of the log loss's next change."""
    threshold: float
    level: int
    losses: list[float] = field(default_factory=list)
    """On the validation records, from the initial model's on."""
    earned: list[float] = field(default_factory=list)
    """In each episode of its tuning, for the report."""
    exploration: float = 0.0
    rng: np.random.Generator | None = None
    schedule: list[int] = field(default_factory=list)
    """Levels to take in turn, in place of choosing."""
    suspicion: float = 0.0
    floor: int = 0
    """The lowest level that it will take."""

    def choose(self) -> float:
        """The next round's level."""
        if self.schedule:
            self.level = self.schedule.pop(0)
            return self.levels[self.level]
        possible = [
            place for place, move in enumerate(MOVES) if self.floor <= self.level + move < len(self.levels)
        ]
        if self.rng and self.rng.random() < self.exploration:
            self.level += MOVES[self.rng.choice(possible)]
        else:
            values = self.values[situation(self.losses), self.level]
            self.level += MOVES[max(possible, key=values.__getitem__)]
        return self.levels[self.level]

    def observe(self, loss: float) -> bool:
        """Whether the round's loss raises an alarm. Small departures add up (Page's cumulative sum)."""
        loss = sound(loss)
        mean, deviation = self.usual[situation(self.losses), self.level]
        departure = float((math.log(loss / self.losses[-1]) - mean) / deviation)
        self.losses.append(loss)
        self.suspicion = max(self.suspicion + departure - SLACK, 0.0)
        return self.suspicion > self.threshold

    def go_back(self, loss: float) -> None:
        """The older model hides the attack from the agent, so it also gives up the poisoned level."""
        self.losses[-1], self.suspicion = sound(loss), 0.0
        self.floor = min(self.level + 1, len(self.levels) - 1)


def sound(loss: float) -> float:
    """A model that has diverged has the worst loss there is."""
    return min(max(loss, 1e-9), 1e9) if loss == loss else 1e9
