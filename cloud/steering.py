"""What the cloud asks of each round, and what it goes on from after an alarm."""

import copy
from dataclasses import dataclass, replace

from broker.messages import Plan
from cloud.agent import Agent, sound
from cloud.jobs import Conclusion
from learning.settings import TrainingSettings


@dataclass
class Steering:
    rates: dict[float | None, float]
    """Round 1's learning rate at each level. Without privacy, the one level is None."""
    level: float | None
    agent: Agent | None = None
    good: Conclusion | None = None
    """With an agent: the model with the lowest validation loss so far."""

    def copy(self) -> "Steering":
        return replace(self, agent=copy.deepcopy(self.agent))

    def begin_round(self) -> None:
        if self.agent:
            self.level = self.agent.choose()

    def plan(self, training: TrainingSettings, round: int, version: int) -> Plan:
        return Plan(
            version,
            training.epochs,
            training.batch_size,
            self.rates[self.level] * training.decay ** (round - 1),
            training.momentum,
            training.weight_decay,
            training.schedule == "cosine",
            self.level,
        )

    def review(self, conclusion: Conclusion) -> tuple[Conclusion, bool]:
        """The model to go on from, and whether there was an alarm."""
        if not (self.agent and self.good):
            return conclusion, False
        self.good = min(self.good, conclusion, key=_loss)
        if not self.agent.observe(_loss(conclusion)):
            return conclusion, False
        self.agent.go_back(_loss(self.good))
        return self.good, True


def _loss(conclusion: Conclusion) -> float:
    assert conclusion.scores.validation_loss is not None
    return sound(conclusion.scores.validation_loss)
