"""Training several vehicles in one pass, each from its own weights and on its own batches."""

from collections.abc import Sequence

import numpy as np
import torch

from learning.arrays import Array, Arrays
from learning.loss import losses
from learning.records import Records
from learning.stacked import Pass
from learning.task import Gate, Lesson, Task, descend
from learning.tracing import CohortForm

Stacks = dict[str, torch.Tensor]


def train_cohort(
    form: CohortForm, records: Records, lessons: Sequence[Lesson], gate: Gate | None = None
) -> list[Arrays]:
    """Train `lessons`, which share their optimiser's settings and come longest first.

    The vehicles that still have batches in an epoch are then always a leading slice of the stack.
    """
    task = lessons[0].task
    stacks = {
        name: torch.from_numpy(np.stack([it.task.state[name] for it in lessons])) for name in task.state
    }
    all_velocities = {name: torch.zeros_like(stacks[name]) for name in form.trainable if task.momentum}
    generators = [torch.Generator().manual_seed(lesson.seed) for lesson in lessons]
    by_autograd = [name for name in form.trainable if name not in form.dense]
    vehicles = 0

    for epoch, longest in enumerate(lessons[0].epochs):
        for number in range(len(longest)):
            batches = [it.epochs[epoch][number] for it in lessons if number < len(it.epochs[epoch])]
            if len(batches) != vehicles:
                vehicles = len(batches)
                values = {name: stack[:vehicles] for name, stack in stacks.items()}
                velocities = {name: stack[:vehicles] for name, stack in all_velocities.items()}
            weights = values | {name: gate(name, values[name]) for name in form.trainable} if gate else values
            leaves = [weights[name].requires_grad_() for name in by_autograd]
            rows, shares = _padded(batches)
            x, y = records.batch(rows)
            step = Pass(weights, [len(batch) for batch in batches], generators[:vehicles])
            loss = losses(form(step, x).flatten(0, 1), y.flatten()).dot(shares)
            outputs = [output for _, _, output in step.products]
            gradients = torch.autograd.grad(loss, leaves + outputs, allow_unused=True)
            with torch.no_grad():
                for name, gradient in zip(by_autograd, gradients, strict=False):
                    if gradient is not None:
                        descend(values[name], gradient, velocities.get(name), task, task.rate(epoch))
                _descend_dense(step, gradients[len(leaves) :], values, velocities, task, task.rate(epoch))

    return [{name: stack[place].numpy() for name, stack in stacks.items()} for place in range(len(lessons))]


def _descend_dense(
    step: Pass,
    gradients: Sequence[torch.Tensor | None],
    values: Stacks,
    velocities: Stacks,
    task: Task,
    rate: float,
) -> None:
    """`descend` for linear layers. The gradient is an outer product, added in one pass and never formed."""
    moved: dict[str, None] = {}
    for (name, inputs, _), gradient in zip(step.products, gradients, strict=True):
        if gradient is None:
            continue
        # A layer that is used twice decays once.
        if task.momentum:
            velocities[name].baddbmm_(gradient.mT, inputs, beta=1 if name in moved else task.momentum)
        else:
            decay = 1 if name in moved else 1 - rate * task.weight_decay
            values[name].baddbmm_(gradient.mT, inputs, beta=decay, alpha=-rate)
        moved[name] = None
    for name in moved if task.momentum else ():
        if task.weight_decay:
            velocities[name].add_(values[name], alpha=task.weight_decay)
        values[name].add_(velocities[name], alpha=-rate)


def _padded(batches: list[Array]) -> tuple[Array, torch.Tensor]:
    """Rows `[vehicles, longest batch]`, and each one's share of its vehicle's loss (none for padding)."""
    rows = np.empty((len(batches), max(map(len, batches))), np.int64)
    shares = np.zeros(rows.shape, np.float32)
    for place, batch in enumerate(batches):
        rows[place] = batch[0]
        rows[place, : len(batch)] = batch
        shares[place, : len(batch)] = 1 / len(batch)
    return rows, torch.from_numpy(shares.ravel())
