"""From a scenario's `defence.kind` to a defence that fits its algorithm."""

import dataclasses

import numpy as np

from learning import plugins
from learning.algorithm import Algorithm
from learning.arrays import Array, Arrays
from learning.defences.coordinatewise import Median, TrimmedMean
from learning.defences.defence import Defence, Tools
from learning.defences.feddiscrete import FedDiscrete
from learning.defences.fltrust import FLTrust
from learning.defences.foolsgold import FoolsGold
from learning.defences.krum import MultiKrum
from learning.defences.lfighter import LFighter
from learning.defences.trust import Trust
from learning.errors import InputError
from learning.fedavg import FedAvg
from learning.rankvote import RankVote
from learning.records import Records
from learning.settings import DefenceSettings
from learning.task import Task

BUILT_IN = {
    "none": Defence,
    "trust": Trust,
    "feddiscrete": FedDiscrete,
    "median": Median,
    "trimmed-mean": TrimmedMean,
    "multi-krum": MultiKrum,
    "fltrust": FLTrust,
    "foolsgold": FoolsGold,
    "lfighter": LFighter,
}
ON_WEIGHTS = ("median", "trimmed-mean", "multi-krum", "fltrust")
ON_LAST_LAYER = ("trust", "feddiscrete", "foolsgold", "lfighter")


def defence_kind(algorithm: Algorithm, settings: DefenceSettings) -> str:
    if settings.kind != "auto":
        return settings.kind
    return "trust" if isinstance(algorithm, RankVote) and algorithm.trainer.records.has_classes else "none"


def build_defence(
    algorithm: Algorithm, settings: DefenceSettings, validation: Records, public_count: int, typical: float
) -> Defence:
    """`typical` is the median of the record counts that the holders give out."""
    public = validation.subset(slice(public_count))
    kind, trainer = defence_kind(algorithm, settings), algorithm.trainer
    last_layer = trainer.anatomy.last_layer or ""
    if kind in ON_WEIGHTS and not isinstance(algorithm, FedAvg):
        raise InputError(f'{kind} compares weights, so it needs training.algorithm = "fedavg".')
    if kind == "feddiscrete" and not isinstance(algorithm, RankVote):
        raise InputError('feddiscrete scales edges\' scores, so it needs training.algorithm = "rank-vote".')
    if kind in ("trust", "lfighter") and not validation.has_classes:
        raise InputError(f"{kind} compares classes, and a regression has none.")
    if kind == "trust" and not len(validation):
        raise InputError(
            'trust needs validation records: raise data.validation, or set defence.kind = "none".'
        )
    if kind == "fltrust" and not len(public):
        raise InputError("fltrust trains on public records: raise data.public and data.validation.")
    if kind in ON_LAST_LAYER and not (last_layer and trainer.model.get_parameter(last_layer).requires_grad):
        raise InputError(
            f"{kind} reads the model's last linear or convolution layer, which must be trainable."
        )

    def train_on_public(task: Task) -> Arrays:
        """For as many steps as a typical vehicle takes."""
        epochs = max(round(task.epochs * typical / len(public)), 1)
        return trainer.train_on(public, dataclasses.replace(task, epochs=epochs))

    def beliefs(state: Arrays) -> Array:
        probabilities = np.nan_to_num(
            trainer.evaluate(algorithm.model_weights(state), validation).probabilities
        )
        sums = np.zeros((probabilities.shape[1],) * 2)
        np.add.at(sums, validation.y, probabilities)
        return np.asarray(sums / np.maximum(sums.sum(axis=1, keepdims=True), 1))

    if kind == "trust":
        rows, weights = (
            len(trainer.model.get_parameter(last_layer)),
            algorithm.model_weights(algorithm.initial_state()),
        )
        outputs = trainer.evaluate(weights, validation.subset(slice(2))).outputs.shape[1]
        if rows != outputs:
            raise InputError(
                f"trust reads a row for each class from the last layer, but {last_layer} "
                f"has {rows} for {outputs} outputs."
            )
    tools = Tools(
        last_layer,
        algorithm.change,
        algorithm.partial,
        algorithm.final,
        algorithm.model_weights,
        train_on_public,
        beliefs,
    )
    defence = plugins.find(kind, BUILT_IN)(tools, settings)
    if not isinstance(defence, Defence):
        raise InputError(f"{kind} must be a subclass of roadfed.Defence.")
    return defence
