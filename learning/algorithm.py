"""The seam between the nodes and the mathematics. Nodes know no algorithm by name."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

import numpy as np

from learning.arrays import Arrays
from learning.settings import TrainingSettings
from learning.task import Task
from learning.trainer import Trainer


class Algorithm(ABC):
    """The global state, a vehicle's local step, an RSU's partial aggregate and the cloud's final one.

    Methods are pure: they keep nothing between calls, write to no argument, and may run on any thread.
    Updates and partials come in order of id, never of arrival.
    """

    learning_rate = 0.05
    """Where the scenario sets none."""
    sends_weights = False
    """Whether the state, the updates and the partials are all weights, whose changes can be told."""

    def __init__(self, trainer: Trainer, settings: TrainingSettings) -> None:
        self.trainer, self.settings = trainer, settings

    @abstractmethod
    def initial_state(self) -> Arrays:
        """What the cloud sends out in round 1."""

    @abstractmethod
    def local_steps(self, tasks: Sequence[Task]) -> list[Arrays]:
        """Each task's update. Tasks come many at a time so that they can train as cohorts."""

    @abstractmethod
    def partial(self, state: Arrays, updates: Sequence[Arrays], weights: Sequence[float]) -> Arrays:
        """What an RSU sends to the cloud for the updates that it holds."""

    @abstractmethod
    def final(self, state: Arrays, partials: Sequence[Arrays], weights: Sequence[float]) -> Arrays:
        """The next global state. An RSU's weight is the sum of its updates' weights."""

    def vote_weight(self, samples: int) -> float:
        """What an update of so many records counts for, before any defence."""
        return float(samples)

    def change(self, state: Arrays, update: Arrays) -> Arrays:
        """Which way an update or a partial pulls each of the model's weights. Defences judge this."""
        return {
            name: np.subtract(update[name], state[name], dtype=np.float32)
            for name, parameter in self.trainer.model.named_parameters()
            if parameter.requires_grad
        }

    def flaw(self, update: Arrays) -> str | None:
        """Why an update or a partial of the right layout is still unsound, if it is."""
        return None

    def model_weights(self, state: Arrays) -> Arrays:
        """The plain model's `state_dict` for a global state."""
        return state

    def blank_update(self) -> Arrays:
        """Arrays with the names, types and shapes of every update. An RSU refuses any others."""
        return self.initial_state()

    def blank_partial(self) -> Arrays:
        """Arrays with the names, types and shapes of every partial. The cloud refuses any others."""
        return self.blank_update()
