"""`roadfed tune`: the budget agent learns against a simulated attacker, in whole federated runs."""

import dataclasses
import math
from collections.abc import Callable

import numpy as np

from cloud.agent import MOVES, SITUATIONS, Agent, sound
from cloud.policy import Policy
from cloud.qlearning import Episode, q_values, rewards, threshold_for, usual_losses
from learning.attacks.hiding import GAMMA
from learning.cores import single_threaded_torch
from learning.errors import InputError
from learning.privacy.choice import expected_participations
from learning.streams import stream
from roadfed.trials import Trials, played
from scenarios.schema import Scenario
from scenarios.steering import steered_by, tuned_for

SHARE = 0.3
"""Of the holders, that attack where the scenario names no attack."""
LEAST_EXPLORATION, EXPLORING_SHARE = 0.05, 0.7
USEFUL = 0.8
"""Of the fall in the loss at the cap: what the lowest level must still reach."""
CALIBRATION_SHARE, LEAST_CALIBRATION = 0.2, 20
"""Of the episodes: so many more clean runs learn the usual losses, and as many again set the threshold."""


class Arena:
    """Plays a scenario's episodes."""

    def __init__(self, scenario: Scenario) -> None:
        if scenario.privacy.mechanism == "none":
            raise InputError("The agent sets a mechanism's level: set privacy.mechanism.")
        if scenario.attack.kind == "none":
            scenario = scenario.changed(attack={"kind": "noise-hiding", "share": SHARE})
        self._trials = Trials(scenario.changed(privacy={"policy": None}))
        first = self._trials.cast(scenario.seed)
        # The holders must spread their budget as they will under the policy.
        expected = expected_participations(scenario.training, len(first.holders))
        self._privacy = {"participations": scenario.privacy.participations or expected}
        self.tuned_for = tuned_for(first.scenario, first.learner)

    def play(self, agent: Agent, seed: int, strength: float | None) -> Episode:
        """An attacked run, and then the same levels and noise with no attacker."""
        levels, losses = self._run(agent, seed, {"strength": strength})
        twin = self.play_clean(dataclasses.replace(agent, schedule=list(levels)), seed)
        # An attack can move the end of a run.
        rounds = min(len(levels), len(twin.levels))
        return Episode(levels[:rounds], losses[: rounds + 1], twin.losses[: rounds + 1])

    def play_clean(self, agent: Agent, seed: int) -> Episode:
        levels, losses = self._run(agent, seed, {"kind": "none"})
        return Episode(levels, losses, losses)

    def _run(self, agent: Agent, seed: int, attack: dict[str, object]) -> tuple[list[int], list[float]]:
        cast, agent = (
            self._trials.cast(seed, attack=attack, privacy=self._privacy),
            dataclasses.replace(agent, schedule=list(agent.schedule)),
        )
        agent.threshold = math.inf
        cast.steering = steered_by(agent, cast.scenario, cast.learner, cast.initial_state)
        rounds = played(cast).rounds
        losses = [sound(done.validation_loss or 0) for done in rounds]
        return [agent.levels.index(done.level) for done in rounds], agent.losses + losses


def tune(scenario: Scenario, on_episode: Callable[[int, float], object] | None = None) -> Policy:
    """The policy for `privacy.policy`. `on_episode` gets each episode's number and cumulative reward."""
    settings, rng = scenario.tune, stream(scenario.seed, "tuning")
    episodes, earned = list[Episode](), list[float]()

    def seed() -> int:
        """Far from any that a user would type."""
        return int(rng.integers(2**40, 2**62))

    with single_threaded_torch():
        arena = Arena(scenario)
        levels = _useful_levels(arena, scenario, seed())
        agent = _untaught(levels)
        for number in range(settings.episodes):
            exploration = max(1 - number / (EXPLORING_SHARE * settings.episodes), LEAST_EXPLORATION)
            explorer = dataclasses.replace(agent, exploration=exploration, rng=stream(seed(), "exploration"))
            episodes.append(arena.play(explorer, seed(), _strength(scenario, rng)))
            earned.append(float(rewards(episodes[-1], levels, settings).sum()))
            agent.values = q_values(episodes, levels, settings)
            if on_episode:
                on_episode(number + 1, earned[-1])
        count = max(math.ceil(CALIBRATION_SHARE * settings.episodes), LEAST_CALIBRATION)
        usual, unseen = ([arena.play_clean(agent, seed()) for _ in range(count)] for _ in range(2))
    agent.usual = usual_losses([episode.twin for episode in episodes] + usual, len(levels))
    return Policy(
        tuned_for=arena.tuned_for,
        levels=list(levels),
        start=agent.level,
        values=agent.values.round(5).tolist(),
        usual=agent.usual.round(5).tolist(),
        threshold=threshold_for(agent, unseen),
        rewards=earned,
    )


def _untaught(levels: tuple[float, ...]) -> Agent:
    tables = np.zeros((SITUATIONS, len(levels), len(MOVES))), np.ones((SITUATIONS, len(levels), 2))
    return Agent(levels, *tables, math.inf, len(levels) // 2)


def _useful_levels(arena: Arena, scenario: Scenario, seed: int) -> tuple[float, ...]:
    """Down from the cap for as long as a clean run still learns.

    A model that learns nothing has no loss to add to and costs no privacy, so the reward would favour it.
    """

    def fall(level: float) -> float:
        losses = arena.play_clean(_untaught((level,)), seed).losses
        return losses[0] - losses[-1]

    cap, count, halvings = scenario.privacy.epsilon, scenario.tune.levels, 1
    if (best := fall(cap)) <= 0:
        raise InputError("The model learns nothing even at privacy.epsilon, so there is no level to choose.")
    while halvings < count - 1 and fall(cap / 2 ** (halvings + 1)) >= USEFUL * best:
        halvings += 1
    return tuple(cap / 2 ** (halvings * down / (count - 1)) for down in reversed(range(count)))


def _strength(scenario: Scenario, rng: np.random.Generator) -> float | None:
    """From a quarter of the scenario's to four times it. Other attacks keep theirs."""
    if scenario.attack.kind not in ("none", "noise-hiding"):
        return scenario.attack.strength
    return float((scenario.attack.strength or GAMMA) * 4 ** rng.uniform(-1, 1))
