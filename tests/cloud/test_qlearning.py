import math

import numpy as np
import pytest

from cloud.agent import MOVES, SITUATIONS, Agent
from cloud.qlearning import Episode, q_values, rewards, threshold_for, usual_losses
from cloud.settings import TuneSettings

LEVELS = (1.0, 2.0, 4.0, 8.0)


def agent(**fields):
    blank = {"values": np.zeros((SITUATIONS, 4, len(MOVES))), "usual": np.ones((SITUATIONS, 4, 2))}
    return Agent(LEVELS, **blank | {"threshold": math.inf, "level": 0, "losses": [2.0]} | fields)


def test_the_reward_by_hand():
    episode = Episode([1, 3], losses=[2.0, 1.0, 9.0], clean=[2.0, 0.5, 0.4])
    weights = TuneSettings(attack_weight=2, loss_weight=3, privacy_weight=4)
    assert rewards(episode, LEVELS, weights).tolist() == [2 * 0.75 + 3 * 0.5 + 4 * 0.75, 0]


def test_the_agent_learns_to_pay_now_for_a_lower_loss_later():
    """Only the top level brings the loss down, and there it stays at any level. Greed would never take it."""
    rng, episodes = np.random.default_rng(0), []
    for _ in range(300):
        levels, losses = rng.integers(4, size=6).tolist(), [2.0]
        for level in levels:
            losses.append(0.6 if level == 3 or losses[-1] < 1 else 2.0)
        episodes.append(Episode(levels, losses, losses))
    learnt = agent(values=q_values(episodes, LEVELS, TuneSettings()), level=2)
    taken = []
    for _ in range(4):
        taken.append(learnt.choose())
        learnt.observe(0.6)
    assert taken == [8, 2, 1, 1]


def test_a_slow_rise_adds_up_to_an_alarm_and_the_usual_fall_does_not():
    rng = np.random.default_rng(0)

    def run(drift=0.0):
        losses = (2 * np.exp(np.r_[0, rng.normal(-0.3 + drift, 0.05, 8).cumsum()])).tolist()
        return Episode([1] * 8, losses, losses)

    usual = usual_losses([run() for _ in range(100)], 4)
    threshold = threshold_for(agent(usual=usual), [run() for _ in range(30)])

    def alarmed(episode):
        watcher = agent(usual=usual, threshold=threshold, level=1)
        return any(watcher.observe(loss) for loss in episode.losses[1:])

    assert usual[0, 1] == pytest.approx([-0.3, 0.05], abs=0.015)
    assert sum(alarmed(run()) for _ in range(100)) <= 2
    assert sum(alarmed(run(drift=0.12)) for _ in range(100)) >= 95
    assert alarmed(Episode([1], [2.0, math.nan], []))
