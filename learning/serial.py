"""Training one vehicle at a time: what a board runs, and the oracle for cohorts."""

import copy

import torch
from torch import nn

from learning.anatomy import weights_of
from learning.arrays import Arrays
from learning.loss import losses
from learning.records import Records
from learning.step import LocalStep
from learning.task import Gate, Lesson, descend


def with_weights(model: nn.Module, weights: Arrays) -> nn.Module:
    """A copy of `model` that holds `weights`."""
    model = copy.deepcopy(model)
    model.load_state_dict({name: torch.tensor(array) for name, array in weights.items()})
    return model


@torch.no_grad()
def outputs_of(model: nn.Module, x: torch.Tensor) -> torch.Tensor:
    """A lone record goes in twice, for models that cannot take one."""
    outputs: torch.Tensor = model(x) if len(x) > 1 else model(torch.cat([x, x]))[:1]
    return outputs


def train_with(step: LocalStep, model: nn.Module, records: Records, lesson: Lesson, device: str) -> Arrays:
    task = lesson.task
    model = with_weights(model, task.state).to(device).train()
    start = {name: value.clone() for name, value in model.state_dict().items()}
    optimiser = step.optimiser([p for p in model.parameters() if p.requires_grad], task)
    rates = [group["lr"] for group in optimiser.param_groups]
    for epoch, batches in enumerate(lesson.epochs):
        for group, rate in zip(optimiser.param_groups, rates, strict=True):
            group["lr"] = rate * task.slowing(epoch)
        for rows in batches:
            x, y = (part.to(device) for part in records.batch(rows))
            optimiser.zero_grad()
            step.loss(model, x, y, start).backward()
            optimiser.step()
    return weights_of(model)


def train_serial(
    model: nn.Module, records: Records, lesson: Lesson, gate: Gate | None = None, device: str = "cpu"
) -> Arrays:
    task = lesson.task
    model = with_weights(model, task.state).to(device).train()
    parameters = {name: p for name, p in model.named_parameters() if p.requires_grad}
    values = {name: parameter.data for name, parameter in parameters.items()}
    velocities = {name: torch.zeros_like(value) for name, value in values.items() if task.momentum}
    for epoch, batches in enumerate(lesson.epochs):
        for rows in batches:
            if gate:
                for name, parameter in parameters.items():
                    parameter.data = gate(name, values[name][None])[0]
            x, y = (part.to(device) for part in records.batch(rows))
            loss = losses(model(x), y).mean()
            gradients = torch.autograd.grad(loss, list(parameters.values()), allow_unused=True)
            for (name, value), gradient in zip(values.items(), gradients, strict=True):
                if gradient is not None:
                    descend(value, gradient, velocities.get(name), task, task.rate(epoch))
    for name, parameter in parameters.items():
        parameter.data = values[name]
    return weights_of(model)
