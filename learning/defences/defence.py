"""The seam for defences. Whatever binds an attacker runs in the tier above it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from learning.arrays import Array, Arrays
from learning.settings import DefenceSettings
from learning.task import Task


@dataclass(frozen=True)
class Tools:
    """All that a defence gets of the algorithm. It has no vehicle's records and nothing of the attack."""

    last_layer: str
    change: Callable[[Arrays, Arrays], Arrays]
    partial: Callable[[Arrays, Sequence[Arrays], Sequence[float]], Arrays]
    final: Callable[[Arrays, Sequence[Arrays], Sequence[float]], Arrays]
    model_weights: Callable[[Arrays], Arrays]
    train_on_public: Callable[[Task], Arrays]
    beliefs: Callable[[Arrays], Array]
    """For a state, `[actual, predicted]`: its mean probabilities on each class of the validation records."""


@dataclass(frozen=True)
class Hearing:
    """What the cloud knows when it weighs a round's updates. All is in the order of `vehicles`."""

    task: Task
    """The round's number, global state and training plan."""
    vehicles: Sequence[str]
    rsus: Sequence[str]
    """Where each update is held."""
    samples: Array
    """As claimed, but no more than the largest shard."""
    weights: Array
    """What each would get with no defence."""
    evidence: Arrays
    """Each array of `Defence.evidence`, stacked."""
    memory: Mapping[str, Array]
    """What earlier verdicts kept, by vehicle."""


@dataclass(frozen=True)
class Verdict:
    weights: Array
    trust: Array | None = None
    """From 0 to 1, for the record."""
    memory: Mapping[str, Array] = field(default_factory=dict)
    factors: Mapping[str, float] = field(default_factory=dict)
    """What vehicles are asked to multiply their scores by from now on."""
    step: float = 1.0
    """Handed to `Defence.final`."""


class Defence:
    """As it stands, no defence. Methods are pure; what must last goes in a verdict's memory."""

    def __init__(self, tools: Tools, settings: DefenceSettings) -> None:
        self.tools, self.settings = tools, settings

    def evidence(self, state: Arrays, update: Arrays) -> Arrays:
        """At the RSU: what the cloud needs to know of one update. It travels with the manifest."""
        return {}

    def weigh(self, hearing: Hearing) -> Verdict:
        """At the cloud: a weight for each update."""
        return Verdict(hearing.weights)

    def partial(self, state: Arrays, updates: Sequence[Arrays], weights: Sequence[float]) -> Arrays:
        """At the RSU: its aggregate."""
        return self.tools.partial(state, updates, weights)

    def objection(self, state: Arrays, partial: Arrays, evidence: Arrays, weights: Array) -> str | None:
        """At the cloud: why to refuse an RSU's partial, given the evidence and weights of its updates."""
        return None

    def final(
        self, state: Arrays, partials: Sequence[Arrays], weights: Sequence[float], step: float
    ) -> Arrays:
        """At the cloud: the next global state."""
        return self.tools.final(state, partials, weights)


class ReadsLastLayer(Defence):
    def evidence(self, state: Arrays, update: Arrays) -> Arrays:
        """The last layer's change, with a row for each class."""
        change = self.tools.change(state, update)[self.tools.last_layer]
        return {"last": change.reshape(len(change), -1)}


class ReadsWholeUpdate(Defence):
    def evidence(self, state: Arrays, update: Arrays) -> Arrays:
        return {
            "whole": np.concatenate([layer.ravel() for layer in self.tools.change(state, update).values()])
        }
