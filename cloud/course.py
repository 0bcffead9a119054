"""The course of a run: what each version of the model waits for, and when a round and the run are over.

A synchronous round makes one version. An asynchronous one makes one from each buffer, until it has its
updates. The protocol's `round` counts versions.
"""

import math
from dataclasses import dataclass

from broker.contract import Seconds
from broker.records import Ending, Scores
from cloud.quota import Quota
from learning.settings import TrainingSettings


@dataclass
class Course:
    training: TrainingSettings
    fleet: int
    round: int = 0
    missing: int = 0
    """How many more updates this round wants. At 0, it is over."""
    closes: Seconds = 0.0
    is_fruitful: bool = False
    empty_rounds: int = 0
    on_target: bool = False

    def begin_round(self, in_reach: int, closes: Seconds) -> None:
        self.round, self.closes, self.is_fruitful = self.round + 1, closes, False
        self.missing = max(min(self.training.vehicles_per_round or in_reach, self.fleet), 1)

    def quota(self, version: int, in_reach: int) -> Quota:
        training, wanted = self.training, self.training.vehicles_per_round
        if not training.is_async:
            keeps_surplus = not wanted or training.edge_rounds > 1
            return Quota(version, self.missing, takes_all=not wanted, keeps_surplus=keeps_surplus)
        crew = wanted or self.fleet
        buffer = training.buffer or math.ceil(min(crew, in_reach) / 2)
        return Quota(version, buffer, takes_all=True, crew=crew, keeps_surplus=True)

    def take(self, updates: int, is_last: bool) -> None:
        self.missing = max(self.missing - updates, 0) if self.training.is_async and not is_last else 0

    @property
    def tests(self) -> bool:
        training = self.training
        return not self.missing and (
            self.round % training.evaluate_every == 0 or self.round == training.rounds
        )

    def end_round(self, scores: Scores) -> None:
        training, accuracy, mae = self.training, scores.validation_accuracy, scores.validation_mae
        self.empty_rounds = 0 if self.is_fruitful else self.empty_rounds + 1
        self.on_target = bool(
            (training.target_accuracy and accuracy is not None and accuracy >= training.target_accuracy)
            or (training.target_mae and mae is not None and mae <= training.target_mae)
        )

    @property
    def ending(self) -> Ending | None:
        """Why no further round is to open, if that is so."""
        if self.missing:
            return None
        if self.on_target:
            return "target"
        if self.empty_rounds >= min(self.training.patience, self.training.rounds):
            return "stalled"
        return "rounds" if self.round >= self.training.rounds else None
