"""One vehicle's local training, described as data, and the SGD step that both trainers take."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import TypeAlias

import torch

from learning.arrays import Array, Arrays
from learning.records import Records

Gate: TypeAlias = Callable[[str, torch.Tensor], torch.Tensor]
"""From a parameter's name and its trained values, stacked by vehicle, to the weights of the forward pass.

The weights' gradient goes straight through to the values.
"""


@dataclass(frozen=True)
class Task:
    vehicle: str
    round: int
    state: Arrays
    """Where training starts. Shared with other tasks, so never written to."""
    epochs: int
    batch_size: int
    learning_rate: float
    momentum: float
    weight_decay: float = 0.0
    cosine: bool = False
    factor: float = 1.0
    """What the defence asks this vehicle to multiply its scores by."""
    level: float | None = None
    """The epsilon that the cloud asks this round's noise to be set for."""
    edge_round: int = 0
    number: int = 0
    """Tells apart a holder's lessons of one round, and keys its privacy noise."""
    until: float = 1.0
    """Only the records that have arrived by this moment, from 0 to 1, are there to learn from."""
    noised: Callable[[], Records] | None = None
    """With input noise: what to train on in place of the holder's own records."""

    def rate(self, epoch: int) -> float:
        return self.learning_rate * self.slowing(epoch)

    def slowing(self, epoch: int) -> float:
        return (1 + math.cos(math.pi * epoch / self.epochs)) / 2 if self.cosine else 1


@dataclass(frozen=True)
class Lesson:
    """A task with its randomness drawn: the rows of each batch of each epoch, and the seed for dropout."""

    task: Task
    epochs: list[list[Array]]
    seed: int


def descend(
    weights: Mapping[str, torch.Tensor],
    gradients: Mapping[str, torch.Tensor | None],
    velocities: Mapping[str, torch.Tensor],
    task: Task,
    rate: float,
) -> None:
    """One step of `torch.optim.SGD`, whose import alone takes longer than a small run."""
    given = {name: gradient for name, gradient in gradients.items() if gradient is not None}
    if not given:
        return
    moving, steps = [weights[name] for name in given], list(given.values())
    if task.weight_decay:
        steps = list(torch._foreach_add(steps, moving, alpha=task.weight_decay))
    if task.momentum:
        pulls, steps = steps, [velocities[name] for name in given]
        torch._foreach_mul_(steps, task.momentum)
        torch._foreach_add_(steps, pulls)
    torch._foreach_add_(moving, steps, alpha=-rate)
