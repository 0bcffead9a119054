"""Everything that the nodes' jobs compute with, built from a scenario's settings."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import safetensors.numpy

from learning import plugins
from learning.algorithm import Algorithm
from learning.arrays import Arrays
from learning.data import DataSet, Records, load_data
from learning.errors import InputError
from learning.fedavg import FedAvg
from learning.models import build_model
from learning.partition import deal
from learning.settings import DataSettings, ModelSettings, TrainingSettings
from learning.trainer import Trainer


@dataclass(frozen=True)
class Learner:
    data: DataSet
    validation: Records
    trainer: Trainer
    algorithm: Algorithm
    blank_update: Arrays
    blank_partial: Arrays


def model_file(weights: Arrays) -> bytes:
    return safetensors.numpy.save({name: np.asarray(array, order="C") for name, array in weights.items()})


def build_learner(
    data: DataSettings,
    model: ModelSettings,
    training: TrainingSettings,
    vehicles: Sequence[str],
    seed: int,
    why_serial: str | None,
) -> Learner:
    records = load_data(data.source)
    held_back, shards = deal(records.train.y, len(vehicles), data, seed)
    if training.target_accuracy is not None and not len(held_back):
        raise InputError("training.target_accuracy is judged on validation records: raise data.validation.")
    network = build_model(model.name, records.input_shape, records.classes, seed)
    with plugins.blamed_on(model.name, "training the model"):
        trainer = Trainer(network, records.train, dict(zip(vehicles, shards, strict=True)), seed, why_serial)
    with plugins.blamed_on(training.algorithm, "setting up the algorithm"):
        algorithm = plugins.find(training.algorithm, {"fedavg": FedAvg})(trainer)
        if not isinstance(algorithm, Algorithm):
            raise InputError(f"{training.algorithm} must be a subclass of roadfed.Algorithm.")
        validation = Records(records.train.x[held_back], records.train.y[held_back])
        return Learner(
            records, validation, trainer, algorithm, algorithm.blank_update(), algorithm.blank_partial()
        )
