"""Training several vehicles in one pass, each from its own weights and on its own batches."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from learning.arrays import Array, Arrays
from learning.deferred import Deferred
from learning.loss import losses
from learning.records import Records
from learning.stacked import Pass
from learning.task import Gate, Lesson, Task, descend
from learning.tracing import CohortForm

Stacks = dict[str, Tensor]

FEWEST_ROWS, MOST_ROWS = 100, 150
"""Each vehicle's records are fetched about so many at a time: more where a wide first layer is deferred."""


@dataclass(frozen=True)
class Stretch:
    """Consecutive steps of the same vehicles, whose short batches are padded with rows of no weight."""

    rows: Array
    """`[vehicles, steps, batch]`"""
    lengths: Array
    """`[vehicles, steps]`: how many of those rows are real."""

    @property
    def shares(self) -> Array:
        """`[steps, vehicles, batch]`: each row's share of its vehicle's loss."""
        lengths = self.lengths.T[:, :, None]
        return np.ascontiguousarray((np.arange(self.rows.shape[2]) < lengths) / lengths, np.float32)


def train_cohort(
    form: CohortForm,
    records: Records,
    lessons: Sequence[Lesson],
    gate: Gate | None = None,
    device: str = "cpu",
) -> list[Arrays]:
    """Train `lessons`, which share their optimiser's settings and come longest first.

    The vehicles that still have batches in an epoch are then always a leading slice of the stack.
    """
    task = lessons[0].task
    stacks = {
        name: torch.from_numpy(np.stack([it.task.state[name] for it in lessons])).to(device)
        for name in task.state
    }
    all_velocities = {name: torch.zeros_like(stacks[name]) for name in form.trainable if task.momentum}
    generators = [np.random.default_rng(lesson.seed) for lesson in lessons] if form.drops else None
    by_autograd = [name for name in form.trainable if name not in form.dense]
    first = None if gate or task.momentum or task.weight_decay else form.first
    rows = min(max(stacks[first].shape[1], FEWEST_ROWS), MOST_ROWS) if first else FEWEST_ROWS

    for epoch in range(len(lessons[0].epochs)):
        rate = task.rate(epoch)
        for stretch in _stretches([lesson.epochs[epoch] for lesson in lessons], rows):
            vehicles, steps, batch = stretch.rows.shape
            values = {name: stack[:vehicles] for name, stack in stacks.items()}
            velocities = {name: stack[:vehicles] for name, stack in all_velocities.items()}
            xs, ys = records.batch(stretch.rows, device)
            deferred = {}
            if first and Deferred.pays(values[first], steps, batch):
                deferred[first] = Deferred(values[first], xs.flatten(3), rate)
            all_shares = torch.from_numpy(stretch.shares).to(device).flatten(1)
            for x, y, shares, lengths in zip(
                xs.unbind(1),
                ys.transpose(0, 1).flatten(1),
                all_shares,
                stretch.lengths.T.tolist(),
                strict=True,
            ):
                gated = {name: gate(name, values[name]) for name in form.trainable} if gate else {}
                known = {name: layer.outputs() for name, layer in deferred.items()}
                step = Pass(values | gated, lengths, generators, known)
                leaves = [step.weights[name].requires_grad_() for name in by_autograd]
                each = losses(form(step, x).flatten(0, 1), y)
                outputs = [output for _, _, output in step.products]
                gradients = torch.autograd.grad(each.dot(shares), leaves + outputs, allow_unused=True)
                with torch.no_grad():
                    descend(values, dict(zip(by_autograd, gradients, strict=False)), velocities, task, rate)
                    _descend_dense(step, gradients[len(leaves) :], values, velocities, deferred, task, rate)

    trained = {name: stack.cpu().numpy() for name, stack in stacks.items()}
    return [{name: stack[place, ...] for name, stack in trained.items()} for place in range(len(lessons))]


def _descend_dense(
    step: Pass,
    gradients: Sequence[Tensor | None],
    values: Stacks,
    velocities: Stacks,
    deferred: dict[str, Deferred],
    task: Task,
    rate: float,
) -> None:
    """`descend` for linear layers. The gradient is an outer product, added in one pass and never formed."""
    moved: dict[str, None] = {}
    for (name, inputs, _), gradient in zip(step.products, gradients, strict=True):
        if gradient is None:
            continue
        if name in deferred:
            deferred[name].descend(gradient)
        # A layer that is used twice decays once.
        elif task.momentum:
            velocities[name].baddbmm_(gradient.mT, inputs, beta=1 if name in moved else task.momentum)
        else:
            decay = 1 if name in moved else 1 - rate * task.weight_decay
            values[name].baddbmm_(gradient.mT, inputs, beta=decay, alpha=-rate)
        moved[name] = None
    for name in moved if task.momentum else ():
        if task.weight_decay:
            velocities[name].add_(values[name], alpha=task.weight_decay)
        values[name].add_(velocities[name], alpha=-rate)


def _stretches(epochs: Sequence[list[Array]], most_rows: int) -> Iterator[Stretch]:
    """One epoch of each vehicle, as its batches. Only a vehicle's last batch may be short."""
    lengths = np.zeros((len(epochs), len(epochs[0])), np.int64)
    for own, batches in zip(lengths, epochs, strict=True):
        own[: len(batches)] = list(map(len, batches))
    shapes = zip(np.count_nonzero(lengths, axis=0).tolist(), lengths.max(axis=0).tolist(), strict=True)
    start = 0
    for (vehicles, batch), alike in itertools.groupby(shapes):
        end, most = start + len(list(alike)), max(most_rows // batch, 1)
        while start < end:
            stop = min(start + most, end)
            rows = np.empty((vehicles, (stop - start) * batch), np.int64)
            for own, batches in zip(rows, epochs, strict=False):
                real = np.concatenate(batches[start:stop])
                own[: len(real)], own[len(real) :] = real, real[0]
            yield Stretch(rows.reshape(vehicles, -1, batch), lengths[:vehicles, start:stop])
            start = stop
