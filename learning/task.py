"""One vehicle's local training, described as data, and the SGD step that both trainers take."""

from dataclasses import dataclass

import torch

from learning.arrays import Array, Arrays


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


@dataclass(frozen=True)
class Lesson:
    """A task with its randomness drawn: the rows of each batch, and the seed for dropout."""

    task: Task
    batches: list[Array]
    seed: int


def descend(weight: torch.Tensor, gradient: torch.Tensor, velocity: torch.Tensor | None, task: Task) -> None:
    """One step of `torch.optim.SGD`, whose import alone takes longer than a small run."""
    if velocity is not None:
        gradient = velocity.mul_(task.momentum).add_(gradient)
    weight.add_(gradient, alpha=-task.learning_rate)
