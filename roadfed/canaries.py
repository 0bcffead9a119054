"""Canaries: made-up records, planted by the toss of a coin, which the audit then tries to call."""

import numpy as np

from learning.arrays import Array, Arrays
from learning.learner import Learner
from learning.privacy.inputs import InputNoise
from learning.privacy.noise import Noise
from learning.privacy.tranche import TOP, Tranche
from learning.records import Records, joined
from learning.streams import stream
from learning.task import Task
from roadfed.trials import played
from scenarios.cast import Cast

HUGE = 1e6


class Silence(Noise):
    """No noise, for the run that shows how much the canaries could prove."""

    def gaussian(self, honest: Array) -> Array:
        return np.zeros(honest.shape)

    laplace = gaussian


def canary_scores(cast: Cast, count: int) -> tuple[Array, Array]:
    """Runs the scenario. Returns a score for each canary, and its coin: a higher score calls heads."""
    learner, rng = cast.learner, stream(cast.scenario.seed, "canaries")
    holders = [name for name in learner.shards if name not in learner.adversary.vehicles] or list(
        learner.shards
    )
    owners, heads = np.arange(count) % len(holders), rng.random(count) < 0.5
    places = {holder: np.flatnonzero(owners == number) for number, holder in enumerate(holders)}
    if isinstance(learner.privacy, InputNoise):
        return _by_noised_records(cast, places, heads), heads
    return _by_updates(cast, places, heads, rng), heads


def _by_updates(cast: Cast, places: dict[str, Array], heads: Array, rng: np.random.Generator) -> Array:
    """Heads adds a record of random inputs. The RSU sees how far each update moves in its favour."""
    learner, trainer = cast.learner, cast.learner.trainer
    usual = trainer.encoded(trainer.records.subset(slice(1000))).batch(slice(None))[0]
    x = float(usual.square().mean().sqrt()) * rng.standard_normal(
        (len(heads), *trainer.body_shape), np.float32
    )
    if trainer.records.has_classes:
        y = rng.integers(learner.data.outputs, size=len(heads))
    else:
        y = rng.choice(np.array([-HUGE, HUGE], np.float32), len(heads))
    canaries, scores = Records(x, y), np.zeros(len(heads))
    _plant(learner, canaries, {holder: own[heads[own]] for holder, own in places.items()})

    def favour(weights: Arrays, own: Array) -> Array:
        outputs = trainer.outputs(learner.algorithm.model_weights(weights), canaries.subset(own))
        if not canaries.has_classes:
            return np.asarray(outputs[:, 0] * np.sign(y[own]))
        return np.asarray(outputs[np.arange(len(own)), y[own]] - outputs.mean(axis=1))

    def listen(task: Task, update: Arrays) -> None:
        if len(own := places.get(task.vehicle, np.zeros(0, int))):
            scores[own] += favour({**task.state, **update}, own) - favour(task.state, own)

    learner.tap = listen
    played(cast)
    return scores


def _by_noised_records(cast: Cast, places: dict[str, Array], heads: Array) -> Array:
    """The coin picks one of the two most different records. The auditor reads the noised one itself."""
    learner, trainer = cast.learner, cast.learner.trainer
    assert isinstance(learner.privacy, InputNoise)
    sides = np.where(heads, HUGE, -HUGE).astype(np.float32)
    x = sides.reshape(-1, *[1] * len(trainer.body_shape)) * np.ones(trainer.body_shape, np.float32)
    first = _plant(
        learner, Records(x, heads.astype(np.int64) if trainer.records.has_classes else sides), places
    )
    journal, scores = played(cast), np.zeros(len(heads))
    for address in cast.holders:
        ledger, after = cast.ledger(address, journal.files.get), 0.0
        assert ledger
        for charge, data in zip(ledger.charges, ledger.tranches, strict=True):
            rows, after = trainer.rows(ledger.holder, after, charge.until) - first, charge.until
            scores[rows[rows >= 0]] = _evidence_of_heads(Tranche.load(data))[rows >= 0]
    return scores


def _evidence_of_heads(tranche: Tranche) -> Array:
    """The log of the likelihood ratio, if the noise is what the design says."""
    design, labels = tranche.design, tranche.labels
    way = 1 if design.kept.ndim == 1 else np.sign(design.kept.sum(axis=1))
    label = 2 * (labels / TOP) - 1 if labels.dtype == np.uint8 else (labels == 1) * 1.0 - (labels == 0)
    return np.asarray((2 * (tranche.levels / TOP) - 1) @ (way * design.epsilons) + design.label[0] * label)


def _plant(learner: Learner, canaries: Records, given: dict[str, Array]) -> int:
    """Behind any fixed features, where an attacker has the freest hand. Returns the first canary's row."""
    trainer = learner.trainer
    own = trainer.encoded(trainer.records)
    first = len(own)
    trainer.records = joined([Records(own.batch(slice(None))[0].numpy(), own.y), canaries])
    if trainer.front:
        trainer.records.encodings[repr(trainer.front)] = trainer.records
    shards, moments = dict(trainer.shards), {}
    for holder, shard in trainer.shards.items():
        extra = given.get(holder, shard[:0])
        shards[holder] = np.concatenate([shard, first + extra])
        moments[holder] = np.concatenate([trainer.arrivals(holder), np.full(len(extra), 1e-9)])
    trainer.shards, trainer.moments = shards, moments
    return first
