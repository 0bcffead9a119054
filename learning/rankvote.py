"""Rank voting: FedDiscrete (Zhao et al., Journal of Software, 2025), after FRL (Mozaffari et al., 2023).

Weights are drawn once and never change. Vehicles rank each layer's edges, and the vote's top k are kept.
"""

import dataclasses
import functools
import math
from collections.abc import Callable, Sequence

import numpy as np
import torch

from learning.algorithm import Algorithm
from learning.anatomy import EDGE_LAYERS, TRANSPOSED_LAYERS, shares_parameters, weights_of
from learning.arrays import Array, Arrays
from learning.ballot import ballots
from learning.errors import InputError
from learning.ranking import deal, keep_top, rank, vote
from learning.settings import TrainingSettings
from learning.streams import stream
from learning.task import Task
from learning.trainer import Trainer

VERSION = "version"
"""The state's count of votes so far, which seeds the order within its buckets."""


class RankVote(Algorithm):
    learning_rate = 1.0

    def __init__(self, trainer: Trainer, settings: TrainingSettings) -> None:
        super().__init__(trainer, settings)
        self.fixed_weights = weights_of(trainer.model)
        self._signs: dict[str, Array] = {}
        drawn: dict[str, Array] = {}
        for name in _freeze_all_but_edges(trainer, self.fixed_weights):
            rng, shape = stream(trainer.seed, "edges", name), self.fixed_weights[name].shape
            fan_in = math.prod(shape[1:])
            self._signs[name] = rng.choice(np.array([-1, 1], np.float32), math.prod(shape))
            # He's variance for the edges that are kept (Ramanujan et al., 2020).
            size = np.float32(math.sqrt(2 / (settings.keep * fan_in)))
            self.fixed_weights[name] = (self._signs[name] * size).reshape(shape)
            drawn[name] = (rng.uniform(-1, 1, math.prod(shape)) / math.sqrt(fan_in)).astype(np.float32)
        self._ascending = {name: np.sort(scores) for name, scores in drawn.items()}
        self.ballots = ballots({name: len(s) for name, s in drawn.items()}, settings.keep, settings.rank_bits)
        self._first_ranking = self._ranked(drawn)
        self._decode = functools.lru_cache(maxsize=2)(self._decode_afresh)
        self._fixed_on: Callable[[str, str], torch.Tensor] = functools.cache(
            lambda name, device: torch.from_numpy(self.fixed_weights[name]).to(device)
        )

    def initial_state(self) -> Arrays:
        return {**self.blank_update(), VERSION: np.array(0, np.int64)}

    def blank_update(self) -> Arrays:
        return self._first_ranking

    def rankings(self, state: Arrays) -> dict[str, Array]:
        """The global rankings. Every node, a newcomer too, finds the same order within a bucket.

        That order is drawn anew for each state, so a pull of less than a bucket still counts on average.
        """
        return self._decode(int(state[VERSION]), *(state[name].tobytes() for name in self.ballots))

    def _decode_afresh(self, version: int, *layers: bytes) -> dict[str, Array]:
        return {
            name: ballot.ranking(
                np.frombuffer(packed, np.uint8), stream(self.trainer.seed, "ties", version, name)
            )
            for (name, ballot), packed in zip(self.ballots.items(), layers, strict=True)
        }

    def scores(self, state: Arrays) -> dict[str, Array]:
        """The initial scores, re-ordered to agree with the global rankings."""
        return {name: deal(self._ascending[name], ranking) for name, ranking in self.rankings(state).items()}

    def edge_popup(self, tasks: Sequence[Task], finish: Callable[[Arrays], Arrays] = dict) -> list[Arrays]:
        """Each task's trained scores.

        It is plain SGD on score / weight, whose gradient is the masked weight's own, so both trainers serve.
        """
        starts: dict[tuple[int, float], Arrays] = {}
        latent = []
        for task in tasks:
            key = id(task.state), task.factor
            if key not in starts:
                # A factor of zero would tie every score, so the global order is kept instead.
                starts[key] = self.fixed_weights | {
                    name: (scores * np.float32(task.factor or 1)).reshape(self.fixed_weights[name].shape)
                    / self.fixed_weights[name]
                    for name, scores in self.scores(task.state).items()
                }
            latent.append(dataclasses.replace(task, state=starts[key]))
        return self.trainer.train(
            latent,
            self._masked_weights,
            lambda values: finish({name: values[name] * self.fixed_weights[name] for name in self.ballots}),
        )

    def _masked_weights(self, name: str, values: torch.Tensor) -> torch.Tensor:
        # Private steps are on the CPU, wherever the others are.
        device = "cpu" if self.trainer.private_steps else self.trainer.device
        weights = self._fixed_on(name, device)
        scores = (values * weights).contiguous()
        keep_top(scores.flatten(1), self.ballots[name].cut, device)
        return scores.mul_(weights)

    def local_steps(self, tasks: Sequence[Task]) -> list[Arrays]:
        return self.edge_popup(tasks, self._ranked)

    def _ranked(self, scores: Arrays) -> Arrays:
        return {
            name: ballot.pack(rank(scores[name], self.trainer.device))
            for name, ballot in self.ballots.items()
        }

    def partial(self, state: Arrays, updates: Sequence[Arrays], weights: Sequence[float]) -> Arrays:
        previous = self.rankings(state)
        return {
            name: ballot.pack(
                vote(
                    [ballot.reputations(update[name]) for update in updates],
                    weights,
                    previous[name],
                    self.trainer.device,
                )
            )
            for name, ballot in self.ballots.items()
        }

    def final(self, state: Arrays, partials: Sequence[Arrays], weights: Sequence[float]) -> Arrays:
        return {**self.partial(state, partials, weights), VERSION: np.array(state[VERSION] + 1)}

    def vote_weight(self, samples: int) -> float:
        return 1.0

    def change(self, state: Arrays, update: Arrays) -> Arrays:
        """The change of rank, from -1 to 1, times the weight's sign: a rise switches that weight on."""
        changes = {}
        for name, ballot in self.ballots.items():
            rise = np.subtract(
                ballot.reputations(update[name]), ballot.reputations(state[name]), dtype=np.float32
            )
            changes[name] = (rise * self._signs[name] / np.float32(ballot.buckets)).reshape(
                self.fixed_weights[name].shape
            )
        return changes

    def flaw(self, update: Arrays) -> str | None:
        forged = (name for name, ballot in self.ballots.items() if not ballot.is_ranking(update[name]))
        return next((f"{name} is not a ranking" for name in forged), None)

    def model_weights(self, state: Arrays) -> Arrays:
        masked = {
            name: np.where(
                ballot.reputations(state[name]) >= ballot.first_kept,
                self.fixed_weights[name].ravel(),
                np.float32(0),
            )
            for name, ballot in self.ballots.items()
        }
        return self.fixed_weights | {
            name: weights.reshape(self.fixed_weights[name].shape) for name, weights in masked.items()
        }


def _freeze_all_but_edges(trainer: Trainer, weights: dict[str, Array]) -> list[str]:
    """Returns the names of the layers to rank. Their biases have no edges, so they are fixed at zero."""
    ranked, biases = [], []
    for prefix, layer in trainer.model.named_modules():
        own = {
            f"{prefix}.{name}".lstrip("."): name
            for name, p in layer.named_parameters(recurse=False)
            if p.requires_grad
        }
        is_plain = isinstance(layer, EDGE_LAYERS + TRANSPOSED_LAYERS) and set(own.values()) <= {
            "weight",
            "bias",
        }
        if (own and not is_plain) or getattr(layer, "track_running_stats", False):
            raise InputError(
                f"rank-vote cannot use the layer {prefix or 'model'} ({type(layer).__name__}): "
                "it learns only which edges of linear and convolution layers to keep. Remove the layer, "
                "or give it nothing to learn "
                "(for a norm, even a frozen one: affine=False, track_running_stats=False)."
            )
        ranked += [full for full, name in own.items() if name == "weight"]
        biases += [full for full, name in own.items() if name == "bias"]
    if not ranked or shares_parameters(trainer.model):
        raise InputError(
            "rank-vote needs linear or convolution layers to train, each with weights of its own."
        )
    for name in biases:
        weights[name] = np.zeros_like(weights[name])
    trainer.freeze(biases)
    return ranked
