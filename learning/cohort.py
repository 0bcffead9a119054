"""Training several vehicles in one pass, each from its own weights and on its own batches."""

from collections.abc import Sequence

import numpy as np
import torch
from torch.nn.functional import cross_entropy

from learning.arrays import Array, Arrays
from learning.data import Records
from learning.stacked import Pass
from learning.task import Lesson, descend
from learning.tracing import CohortForm


def train_cohort(form: CohortForm, records: Records, lessons: Sequence[Lesson]) -> list[Arrays]:
    """Train `lessons`, which share their learning rate and momentum and come longest first.

    The vehicles that still have batches are then always a leading slice of the stack.
    """
    task = lessons[0].task
    weights = {
        name: torch.from_numpy(np.stack([it.task.state[name] for it in lessons])) for name in task.state
    }
    velocities = {name: torch.zeros_like(weights[name]) for name in form.trainable if task.momentum}
    generators = [torch.Generator().manual_seed(lesson.seed) for lesson in lessons]
    by_autograd = [name for name in form.trainable if name not in form.dense]
    active: dict[str, torch.Tensor] = {}
    speed: dict[str, torch.Tensor] = {}
    vehicles = 0

    for number in range(len(lessons[0].batches)):
        batches = [lesson.batches[number] for lesson in lessons if number < len(lesson.batches)]
        if len(batches) != vehicles:
            vehicles = len(batches)
            active = {name: w[:vehicles].requires_grad_(name in by_autograd) for name, w in weights.items()}
            speed = {name: velocity[:vehicles] for name, velocity in velocities.items()}
        rows, shares = _padded(batches)
        x, y = records.batch(rows)
        step = Pass(active, [len(batch) for batch in batches], generators[:vehicles])
        losses = cross_entropy(form(step, x).flatten(0, 1), y.flatten(), reduction="none")
        wanted = [active[name] for name in by_autograd] + [output for _, _, output in step.products]
        gradients = torch.autograd.grad(losses.dot(shares), wanted, allow_unused=True)

        with torch.no_grad():
            for name, gradient in zip(by_autograd, gradients, strict=False):
                if gradient is not None:
                    descend(active[name], gradient, speed.get(name), task)
            # A linear layer's gradient is an outer product, added where it belongs in one pass over memory.
            moved = set()
            for (name, inputs, _), gradient in zip(step.products, gradients[len(by_autograd) :], strict=True):
                if gradient is None:
                    continue
                if task.momentum:
                    speed[name].baddbmm_(gradient.mT, inputs, beta=1 if name in moved else task.momentum)
                    moved.add(name)
                else:
                    active[name].baddbmm_(gradient.mT, inputs, alpha=-task.learning_rate)
            for name in moved:
                descend(active[name], speed[name], None, task)

    return [{name: stack[place].numpy() for name, stack in weights.items()} for place in range(len(lessons))]


def _padded(batches: list[Array]) -> tuple[Array, torch.Tensor]:
    """Rows `[vehicles, longest batch]`, and each one's share of its vehicle's loss (none for padding)."""
    rows = np.empty((len(batches), max(map(len, batches))), np.int64)
    shares = np.zeros(rows.shape, np.float32)
    for place, batch in enumerate(batches):
        rows[place] = batch[0]
        rows[place, : len(batch)] = batch
        shares[place, : len(batch)] = 1 / len(batch)
    return rows, torch.from_numpy(shares.ravel())
