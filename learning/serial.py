"""Training one vehicle at a time: what a board runs, and the oracle for cohorts."""

import contextlib
import copy
from contextlib import AbstractContextManager

import torch
from torch import nn

from learning.adapting import Adapting, to_channels_last
from learning.anatomy import Anatomy, weights_of
from learning.arrays import Arrays
from learning.loss import losses
from learning.records import Records
from learning.step import LocalStep
from learning.task import Gate, Lesson, descend


def with_weights(model: nn.Module, weights: Arrays) -> nn.Module:
    """A copy of `model` that holds `weights`."""
    model = copy.deepcopy(model)
    model.load_state_dict({name: torch.tensor(array, device="cpu") for name, array in weights.items()})
    return model


def laid_out(model: nn.Module, anatomy: Anatomy, weights: Arrays, device: str) -> nn.Module:
    """The same on `device`, in the fastest layout that it can take. Call it under `adapted`."""
    model = with_weights(model, weights).to(device)
    return to_channels_last(model) if anatomy.takes_channels_last else model


def adapted(anatomy: Anatomy, seed: int = 0) -> AbstractContextManager[object]:
    is_needed = anatomy.draws_randomly or anatomy.takes_channels_last
    return Adapting(seed) if is_needed else contextlib.nullcontext()


@torch.no_grad()
def outputs_of(model: nn.Module, x: torch.Tensor) -> torch.Tensor:
    """A lone record goes in twice, for models that cannot take one."""
    outputs: torch.Tensor = model(x) if len(x) > 1 else model(torch.cat([x, x]))[:1]
    return outputs


def train_with(
    step: LocalStep, model: nn.Module, anatomy: Anatomy, records: Records, lesson: Lesson, device: str
) -> Arrays:
    task, adapting = lesson.task, adapted(anatomy, lesson.seed)
    # The step may handle the parameters themselves, so they keep their layout.
    model = with_weights(model, task.state).to(device).train()
    start = {name: value.clone() for name, value in model.state_dict().items()}
    optimiser = step.optimiser([p for p in model.parameters() if p.requires_grad], task)
    rates = [group["lr"] for group in optimiser.param_groups]
    for epoch, batches in enumerate(lesson.epochs):
        for group, rate in zip(optimiser.param_groups, rates, strict=True):
            group["lr"] = rate * task.slowing(epoch)
        for rows in batches:
            x, y = records.batch(rows, device)
            optimiser.zero_grad()
            with adapting:
                loss = step.loss(model, x, y, start)
            loss.backward()
            optimiser.step()
    return weights_of(model)


def train_serial(
    model: nn.Module, anatomy: Anatomy, records: Records, lesson: Lesson, gate: Gate | None, device: str
) -> Arrays:
    task, adapting = lesson.task, adapted(anatomy, lesson.seed)
    model = laid_out(model, anatomy, task.state, device).train()
    parameters = {name: p for name, p in model.named_parameters() if p.requires_grad}
    values = {name: parameter.data for name, parameter in parameters.items()}
    velocities = {name: torch.zeros_like(value) for name, value in values.items() if task.momentum}
    for epoch, batches in enumerate(lesson.epochs):
        for rows in batches:
            if gate:
                for name, parameter in parameters.items():
                    parameter.data = gate(name, values[name][None])[0]
            x, y = records.batch(rows, device)
            with adapting:
                scores = model(x)
            gradients = torch.autograd.grad(
                losses(scores, y).mean(), [*parameters.values()], allow_unused=True
            )
            descend(values, dict(zip(values, gradients, strict=True)), velocities, task, task.rate(epoch))
    for name, parameter in parameters.items():
        parameter.data = values[name]
    return weights_of(model)
