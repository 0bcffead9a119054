"""Training one vehicle at a time: what a board runs, and the oracle for cohorts."""

import copy

import torch
from torch import nn
from torch.nn.functional import cross_entropy

from learning.anatomy import weights_of
from learning.arrays import Arrays
from learning.data import Records
from learning.task import Lesson, descend


def with_weights(model: nn.Module, weights: Arrays) -> nn.Module:
    """A copy of `model` that holds `weights`."""
    model = copy.deepcopy(model)
    model.load_state_dict({name: torch.tensor(array) for name, array in weights.items()})
    return model


def train_serial(model: nn.Module, records: Records, lesson: Lesson) -> Arrays:
    task = lesson.task
    model = with_weights(model, task.state).train()
    parameters = [p for p in model.parameters() if p.requires_grad]
    velocities = [torch.zeros_like(p) if task.momentum else None for p in parameters]
    for rows in lesson.batches:
        x, y = records.batch(rows)
        gradients = torch.autograd.grad(cross_entropy(model(x), y), parameters, allow_unused=True)
        for parameter, gradient, velocity in zip(parameters, gradients, velocities, strict=True):
            if gradient is not None:
                descend(parameter.data, gradient, velocity, task)
    return weights_of(model)
