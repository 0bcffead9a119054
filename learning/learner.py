"""Everything that the nodes' jobs compute with, built from a scenario's settings."""

import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, Protocol

import numpy as np
import safetensors.numpy

from learning import plugins
from learning.algorithm import Algorithm
from learning.arrays import Array, Arrays
from learning.attacks.adversary import Adversary
from learning.defences.choice import build_defence, defence_kind
from learning.defences.defence import Defence
from learning.devices import choose_device
from learning.errors import InputError
from learning.fedavg import FedAvg
from learning.models import build_model, load_weights
from learning.packing import averages_weights, build_packing
from learning.partition import deal
from learning.privacy.choice import build_mechanism
from learning.privacy.inputs import InputNoise
from learning.privacy.settings import PrivacySettings
from learning.rankvote import RankVote
from learning.records import DataSet
from learning.score import Score
from learning.settings import AttackSettings, DataSettings, DefenceSettings, ModelSettings, TrainingSettings
from learning.step import LocalStep
from learning.streams import stream
from learning.task import Task
from learning.trainer import Trainer


class Settings(Protocol):
    """The part of a scenario that concerns learning."""

    seed: int
    data: DataSettings
    model: ModelSettings
    training: TrainingSettings
    attack: AttackSettings
    defence: DefenceSettings
    privacy: PrivacySettings


class Sealed(Protocol):
    """A global state as a node has it: only a job looks inside."""

    def arrays(self) -> Arrays: ...


class Learner:
    def __init__(
        self,
        settings: Settings,
        data: DataSet,
        holders: Sequence[str],
        relays: Sequence[str],
        why_serial: str | None,
        *,
        seeded: bool = True,
        in_tranches: bool = False,
        on_a_real_radio: bool = False,
        moving: bool = False,
        routes: Array | None = None,
        dealt: tuple[Array, Sequence[Array]] | None = None,
    ) -> None:
        """`holders` have the data: vehicles, or in the edge service RSUs. `relays` are the other RSUs.

        `on_a_real_radio` and `moving` say how updates travel, and decide what the scenario leaves unset.
        `dealt` has the validation rows and the shards, where `deal` is not to choose them.
        """
        training, self.data = settings.training, data
        held_back, shards = dealt or deal(data, len(holders), settings.data, settings.seed, routes)
        if settings.privacy.mechanism != "none" and not dealt:
            # A record held twice would count twice, and an order by label would give the labels away.
            order = stream(settings.seed, "private order")
            shards = [order.permutation(np.unique(shard)) for shard in shards]
        self.held_back, self.validation = held_back, data.train.subset(held_back)
        self.elsewhere: Mapping[str, int] = {}
        """The record counts of holders that learn from data of their own, on another machine."""
        self._check_target(training)
        self.shards: Mapping[str, Array] = dict(zip(holders, shards, strict=True))
        """Rows of `data.train`, before any poisoning."""
        model = build_model(settings.model.name, data.input_shape, data.outputs, settings.seed)
        if settings.model.weights:
            load_weights(model, settings.model.weights)
        device = choose_device(training.device)
        with plugins.blamed_on(training.step or settings.model.name, "training the model"):
            self.trainer = Trainer(
                model, data.train, self.shards, settings.seed, why_serial, _step(settings), device
            )
        if not self.trainer.anatomy.takes_one_record and min(training.batch_size, max(map(len, shards))) == 1:
            raise InputError(
                f"{settings.model.name} cannot train on one record at a time, and every batch has one."
            )
        if not relays:
            self.trainer.moments = self._arrivals(settings.seed)
        with plugins.blamed_on(training.algorithm, "setting up the algorithm"):
            kind = plugins.find(training.algorithm, {"fedavg": FedAvg, "rank-vote": RankVote})
            self.algorithm: Algorithm = kind(self.trainer, training)
            if not isinstance(self.algorithm, Algorithm):
                raise InputError(f"{training.algorithm} must be a subclass of roadfed.Algorithm.")
            if isinstance(self.algorithm, RankVote) and (training.step or settings.model.weights):
                raise InputError(
                    "rank-vote trains scores on weights of its own: unset training.step and model.weights."
                )
            self.initial_state = self.algorithm.initial_state()
            self.blank_update, self.blank_partial = (
                self.algorithm.blank_update(),
                self.algorithm.blank_partial(),
            )
            self.training = _coping(settings, on_a_real_radio and averages_weights(self.algorithm), moving)
            """With its compression and its aggregation settled."""
            self.packing = build_packing(self.algorithm, self.training)
            self.blank_upload = self.packing.pack_update(self.initial_state, self.blank_update)
        self.unpacked: Callable[[Any], Arrays] = functools.lru_cache(maxsize=4)(
            lambda state: self.packing.unpack(state.arrays())
        )
        """A state as it was sent, ready to compute with. All who hold the same one share the result."""
        self.privacy = build_mechanism(
            self.algorithm,
            settings.privacy,
            self.validation.subset(slice(settings.data.public)),
            data.outputs,
            seeded=seeded,
            in_tranches=in_tranches,
        )
        with plugins.blamed_on(settings.defence.kind, "setting up the defence"):
            typical = float(np.median(list(map(self.samples, holders))))
            self.defence = build_defence(
                self.algorithm, settings.defence, self.validation, settings.data.public, typical
            )
            evidence = self.defence.evidence(self.initial_state, self.blank_update)
            self.blank_evidence: Arrays = {name: np.asarray(array) for name, array in evidence.items()}
        if training.edge_rounds > 1 and type(self.defence).weigh is not Defence.weigh:
            raise InputError(
                f"{defence_kind(self.algorithm, settings.defence)} has the cloud weigh each update, and the "
                "cloud never sees those of an edge round. Unset training.edge_rounds, "
                'or set defence.kind to "none", "median" or "trimmed-mean".'
            )
        self._metric = plugins.find(training.metric, {}) if training.metric else None
        with plugins.blamed_on(training.metric or "", "measuring"):
            if self._metric:
                self.measure(
                    self.trainer.evaluate(self.algorithm.model_weights(self.initial_state), data.test)
                )
        self.most_samples = max(map(self.samples, holders))
        self.adversary = Adversary(self.algorithm, settings.attack, relays, self.privacy)
        self.tap: Callable[[Task, Arrays], None] | None = None
        """Is shown each update, as its RSU is. The audit listens here."""

    def samples(self, holder: str, until: float = 1.0) -> int:
        """The record count that a holder gives out. Where a record's presence is secret, it is a stand-in."""
        if self.privacy and not self.privacy.terms.noises_inputs:
            return round(self.privacy.setting.records * until)
        return self.elsewhere.get(holder) or len(self.trainer.rows(holder, 0, until))

    def believed(self, samples: int) -> int:
        """A claimed sample count, bounded by the largest shard."""
        return min(max(samples, 1), self.most_samples)

    def first_moment(self, holder: str) -> float:
        """From which on it has records to give out."""
        if self.privacy and not self.privacy.terms.noises_inputs:
            return 1 / self.privacy.setting.records
        return float(self.trainer.arrivals(holder).min(initial=1))

    def local_steps(self, tasks: Sequence[tuple[Task, Sequence[bytes]]]) -> list[Arrays]:
        """The update for each task as it is uploaded, given its holder's noised tranches."""
        own = [self._on_noised(task, tranches) for task, tranches in tasks]
        updates = self.adversary.local_steps(own)
        for place, task in enumerate(own):
            updates[place] = self.packing.pack_update(task.state, updates[place])
            if self.tap:
                self.tap(task, self.packing.unpack_update(task.state, updates[place]))
        return updates

    def measure(self, score: Score) -> float | None:
        """The user's metric. It gets copies, because the scores and the records are used again."""
        return float(self._metric(score.outputs.copy(), score.records.y.copy())) if self._metric else None

    def attack_success(self, weights: Arrays) -> float | None:
        return self.adversary.attack.success(
            self.data.test, lambda x: self.trainer.evaluate(weights, x).predicted
        )

    def _on_noised(self, task: Task, tranches: Sequence[bytes]) -> Task:
        if isinstance(self.privacy, InputNoise):
            return replace(task, noised=functools.partial(self.privacy.records, tranches))
        return task

    def _arrivals(self, seed: int) -> dict[str, Array]:
        """Each record has a moment of its own, so that none moves when another is taken away."""
        moments = self.data.moments
        if moments is None:
            moments = stream(seed, "arrivals").random(len(self.data.train))
        return {holder: np.clip(moments[shard], 1e-9, 1) for holder, shard in self.shards.items()}

    def _check_target(self, training: TrainingSettings) -> None:
        right, wrong = "target_accuracy", "target_mae"
        if not self.data.train.has_classes:
            right, wrong = wrong, right
        if getattr(training, wrong):
            raise InputError(f"training.{wrong} does not fit this data. Set training.{right}.")
        if getattr(training, right) and not len(self.validation):
            raise InputError(f"training.{right} is judged on validation records: raise data.validation.")


def _step(settings: Settings) -> LocalStep | None:
    if not (spec := settings.training.step):
        return None
    if settings.privacy.mechanism in ("gaussian", "laplace"):
        raise InputError(
            f"{settings.privacy.mechanism} takes its own steps, so it cannot take training.step."
        )
    found: object = plugins.find(spec, {})
    step = found() if callable(found) else found
    if not isinstance(step, LocalStep):
        raise InputError(f"{spec} must be a subclass of roadfed.LocalStep.")
    return step


def _coping(settings: Settings, copes: bool, moving: bool) -> TrainingSettings:
    """Defences and noise rely on a whole round's updates at once, so they are not buffered unasked."""
    training = settings.training
    is_plain = settings.defence.kind in ("auto", "none") and settings.privacy.mechanism == "none"
    is_async = training.is_async or (copes and moving and is_plain and training.edge_rounds == 1)
    return training.model_copy(
        update={
            "compression": training.compression or ("8-bit" if copes else "none"),
            "aggregation": training.aggregation or ("async" if is_async else "sync"),
        }
    )


def model_file(weights: Arrays) -> bytes:
    return safetensors.numpy.save({name: np.asarray(array, order="C") for name, array in weights.items()})
