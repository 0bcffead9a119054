"""Everything that the nodes' jobs compute with, built from a scenario's settings."""

from collections.abc import Mapping, Sequence
from typing import Protocol

import numpy as np
import safetensors.numpy

from learning import plugins
from learning.algorithm import Algorithm
from learning.arrays import Array, Arrays
from learning.attacks.adversary import Adversary
from learning.data import load_data
from learning.defences.choice import build_defence
from learning.errors import InputError
from learning.fedavg import FedAvg
from learning.models import build_model
from learning.partition import deal
from learning.rankvote import RankVote
from learning.settings import AttackSettings, DataSettings, DefenceSettings, ModelSettings, TrainingSettings
from learning.trainer import Trainer


class Settings(Protocol):
    """The part of a scenario that concerns learning."""

    seed: int
    data: DataSettings
    model: ModelSettings
    training: TrainingSettings
    attack: AttackSettings
    defence: DefenceSettings


class Learner:
    def __init__(
        self, settings: Settings, vehicles: Sequence[str], rsus: Sequence[str], why_serial: str | None
    ) -> None:
        training, self.data = settings.training, load_data(settings.data.source)
        held_back, shards = deal(self.data.train.y, len(vehicles), settings.data, settings.seed)
        if training.target_accuracy is not None and not len(held_back):
            raise InputError(
                "training.target_accuracy is judged on validation records: raise data.validation."
            )
        self.validation = self.data.train.subset(held_back)
        self.shards: Mapping[str, Array] = dict(zip(vehicles, shards, strict=True))
        """Rows of `data.train`, before any poisoning."""
        model = build_model(settings.model.name, self.data.input_shape, self.data.outputs, settings.seed)
        with plugins.blamed_on(settings.model.name, "training the model"):
            self.trainer = Trainer(model, self.data.train, self.shards, settings.seed, why_serial)
        if not self.trainer.anatomy.takes_one_record and min(training.batch_size, max(map(len, shards))) == 1:
            raise InputError(
                f"{settings.model.name} cannot train on one record at a time, and every batch has one."
            )
        with plugins.blamed_on(training.algorithm, "setting up the algorithm"):
            kind = plugins.find(training.algorithm, {"fedavg": FedAvg, "rank-vote": RankVote})
            self.algorithm: Algorithm = kind(self.trainer, training)
            if not isinstance(self.algorithm, Algorithm):
                raise InputError(f"{training.algorithm} must be a subclass of roadfed.Algorithm.")
            self.initial_state = self.algorithm.initial_state()
            self.blank_update, self.blank_partial = (
                self.algorithm.blank_update(),
                self.algorithm.blank_partial(),
            )
        with plugins.blamed_on(settings.defence.kind, "setting up the defence"):
            self.defence = build_defence(
                self.algorithm, settings.defence, self.validation, settings.data.public
            )
            evidence = self.defence.evidence(self.initial_state, self.blank_update)
            self.blank_evidence: Arrays = {name: np.asarray(array) for name, array in evidence.items()}
        self.adversary = Adversary(self.algorithm, settings.attack, rsus)

    def attack_success(self, weights: Arrays) -> float | None:
        return self.adversary.attack.success(
            self.data.test, lambda x: self.trainer.evaluate(weights, x).predicted
        )


def model_file(weights: Arrays) -> bytes:
    return safetensors.numpy.save({name: np.asarray(array, order="C") for name, array in weights.items()})
