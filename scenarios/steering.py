"""The cloud's steering for a scenario: its levels, their learning rates, and the agent of its policy."""

import logging
from collections.abc import Sequence
from pathlib import Path

from broker.parcel import Parcel
from cloud.agent import Agent, sound
from cloud.jobs import conclusion_of
from cloud.policy import Policy
from cloud.steering import Steering
from learning.errors import InputError
from learning.learner import Learner
from scenarios.schema import Scenario

MUST_MATCH = ("privacy.mechanism", "model.name", "training.algorithm")

log = logging.getLogger("roadfed")


def steering_for(scenario: Scenario, learner: Learner, state: Parcel) -> Steering:
    if not learner.privacy:
        return Steering({None: scenario.training.learning_rate or learner.algorithm.learning_rate}, None)
    cap = scenario.privacy.epsilon
    if not scenario.privacy.policy:
        return Steering(_rates(scenario, learner, [cap]), cap)
    policy = Policy.load(path := Path(scenario.privacy.policy))
    for key, now in tuned_for(scenario, learner).items():
        if (then := policy.tuned_for.get(key)) != now:
            problem = f"{path} was tuned with {key} = {then}, and this scenario has {now}."
            if key in MUST_MATCH:
                raise InputError(f"{problem} Run `roadfed tune` on this scenario.")
            log.warning("%s Its alarms may be false, or missed.", problem)
    if cap > policy.levels[-1]:
        log.warning("%s goes no higher than epsilon %g. To use more, tune it again.", path, policy.levels[-1])
    return steered_by(policy.agent(cap), scenario, learner, state)


def steered_by(agent: Agent, scenario: Scenario, learner: Learner, state: Parcel) -> Steering:
    start = conclusion_of(learner, state, {}, validate=True, test=True)
    if start.scores.validation_loss is None:
        raise InputError("The agent watches the loss on validation records: raise data.validation.")
    agent.losses = [sound(start.scores.validation_loss)]
    return Steering(_rates(scenario, learner, agent.levels), agent.levels[agent.level], agent, start)


def tuned_for(scenario: Scenario, learner: Learner) -> dict[str, str | int]:
    """What a policy's usual losses depend on. Files count by name, so that a policy can move."""
    assert learner.privacy
    return {
        "privacy.mechanism": scenario.privacy.mechanism,
        "model.name": Path(scenario.model.name).name,
        "training.algorithm": Path(scenario.training.algorithm).name,
        "training.rounds": scenario.training.rounds,
        "training.epochs": scenario.training.epochs,
        "training.batch_size": scenario.training.batch_size,
        "privacy.records": learner.privacy.setting.records,
        "holders": len(learner.shards),
    }


def _rates(scenario: Scenario, learner: Learner, levels: Sequence[float]) -> dict[float | None, float]:
    assert learner.privacy
    # Worked out even where the scenario sets a rate, so that a budget with no fitting noise fails early.
    fitted = [learner.privacy.learning_rate(learner.algorithm.learning_rate, level) for level in levels]
    return {
        level: scenario.training.learning_rate or rate for level, rate in zip(levels, fitted, strict=True)
    }
