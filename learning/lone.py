"""A vehicle that has nobody to train with: each batch is shared out, as if to a cohort on two cores."""

import math

import numpy as np
import torch
from torch import Tensor

from learning.arrays import Array, Arrays
from learning.cores import core_count, workers
from learning.loss import losses
from learning.records import Records
from learning.stacked import Pass, bias_of
from learning.task import Lesson, descend
from learning.tracing import CohortForm

LEAST_FLOPS = 5e7
"""Of a step. A smaller one is over before another thread has woken."""
NARROW, LANES = 16, 4
"""A convolution with fewer channels leaves the processor's vectors part empty, so copies run abreast."""


def suits(form: CohortForm, flops: int) -> bool:
    """Dropout's masks are drawn for a whole batch, and linear layers gain nothing."""
    return bool(form.convolutions) and not form.drops and flops >= LEAST_FLOPS


def train_lone(form: CohortForm, records: Records, lesson: Lesson) -> Arrays:
    task = lesson.task
    values = {name: torch.tensor(array) for name, array in task.state.items()}
    velocities = {name: torch.zeros_like(values[name]) for name in form.trainable if task.momentum}
    lanes = LANES if any(layer.out_channels < NARROW for layer, _ in form.convolutions.values()) else 1
    shared = {*form.dense, *map(bias_of, form.dense)}
    leaves = [values[name].requires_grad_() for name in form.trainable]

    def gradients(rows: Array, shares: Array) -> tuple[Tensor | None, ...]:
        x, y = records.batch(rows)
        weights = {name: v if name in shared else v.expand(lanes, *v.shape) for name, v in values.items()}
        scores = form(Pass(weights, [rows.shape[1]] * lanes, None), x)
        loss = losses(scores.flatten(0, 1), y.flatten()).dot(torch.from_numpy(shares))
        return torch.autograd.grad(loss, leaves, allow_unused=True)

    with workers(1) as pool:
        for epoch, batches in enumerate(lesson.epochs):
            for batch in batches:
                rows = np.resize(batch, (2, lanes, math.ceil(len(batch) / 2 / lanes)))
                shares = ((np.arange(rows.size) < len(batch)) / len(batch)).astype(np.float32).reshape(2, -1)
                other = pool.submit(gradients, rows[1], shares[1])
                if core_count() == 1:
                    other.result()
                halves = zip(form.trainable, gradients(rows[0], shares[0]), other.result(), strict=True)
                whole = {name: a + b for name, a, b in halves if a is not None and b is not None}
                with torch.no_grad():
                    descend(values, whole, velocities, task, task.rate(epoch))
    return {name: value.detach().numpy() for name, value in values.items()}
