"""The seam for a local step: what a holder descends, and with which optimiser."""

from collections.abc import Iterable, Mapping

import torch
from torch import Tensor, nn

from learning.loss import losses
from learning.task import Task


class LocalStep:
    """As it stands, the scenario's SGD. Methods keep nothing between calls, and may run on any thread."""

    def loss(self, model: nn.Module, x: Tensor, y: Tensor, start: Mapping[str, Tensor]) -> Tensor:
        """Of one batch. `start` has the weights that this round's training began with."""
        return losses(model(x), y).mean()

    def optimiser(self, parameters: Iterable[nn.Parameter], task: Task) -> "torch.optim.Optimizer":
        """A new one for each update."""
        return torch.optim.SGD(parameters, task.learning_rate, task.momentum, weight_decay=task.weight_decay)
