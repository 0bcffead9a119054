"""`gaussian` and `laplace`: SGD on the holder, with each record's gradient clipped and each step noised."""

import math
from abc import abstractmethod
from collections import Counter
from collections.abc import Iterator, Sequence

import numpy as np
import torch
from torch import nn

from learning import plugins
from learning.anatomy import shares_parameters
from learning.arrays import Array, Arrays
from learning.errors import InputError
from learning.privacy.clipping import Clipper
from learning.privacy.mechanism import Mechanism, Setting
from learning.privacy.noise import GRID, Noise, on_grid
from learning.records import Records
from learning.streams import stream
from learning.task import Gate, Task, descend
from learning.trainer import Trainer

# For the default learning rate: the noise that a weight may gather in a run, and the longest step.
DEEP, LINEAR, REGRESSION = (0.06, 1.5), (0.1, 2.0), (0.06, 0.2)


class GradientNoise(Mechanism):
    order: int
    deviation: float
    """Of a standard draw."""

    def __init__(self, trainer: Trainer, setting: Setting) -> None:
        super().__init__(trainer, setting)
        self.clip, self.batch = setting.privacy.clip, setting.records * self.terms.rate
        for name, layer in trainer.body.named_modules():
            if isinstance(layer, nn.modules.batchnorm._BatchNorm) or getattr(
                layer, "track_running_stats", False
            ):
                raise InputError(
                    f"{self.terms.mechanism} cannot protect a model with {type(layer).__name__} ({name}), "
                    "which mixes a batch's records. Use GroupNorm or LayerNorm."
                )
        if shares_parameters(trainer.body):
            raise InputError(
                f"{self.terms.mechanism} needs a model that holds each parameter under one name."
            )
        x = stream(0, "example").random((3, *trainer.body_shape), np.float32)
        example = Records(x, np.zeros(3, trainer.records.y.dtype))
        with plugins.blamed_on(self.terms.mechanism, "taking the model's gradient for each record"):
            self.clipper = Clipper(trainer.body, example, trainer.anatomy.activations, self.order)
        trainer.private_steps = self.train

    @abstractmethod
    def scale(self, level: float) -> float:
        """Of the noise on each value of a step's clipped sum."""

    @abstractmethod
    def draw(self, noise: Noise, honest: Array) -> Array: ...

    def train(self, task: Task, gate: Gate | None) -> Arrays:
        """The steps and the sampling follow the terms. The task's own epochs and batch size are not read."""
        records, rows = (
            self.trainer.encoded(self.trainer.records),
            self.trainer.rows(task.vehicle, 0, task.until),
        )
        noise, scale = self.noise(task.vehicle, task.number), self.scale(self.terms.level(task.level))
        values = {name: torch.tensor(array) for name, array in task.state.items()}
        trained = {name: values[name] for name in self.clipper.trainable}
        velocities = {name: torch.zeros_like(value) for name, value in trained.items() if task.momentum}
        for step, chosen in enumerate(self._batches(rows, noise)):
            gated = {name: gate(name, value[None])[0] for name, value in trained.items()} if gate else {}
            total = self.clipper.clipped_sum(values | gated, records, chosen, self.clip)
            mean = on_grid(total, self.draw(noise, total.numpy()), scale).mul_(scale * GRID / self.batch)
            parts = mean.split([value.numel() for value in trained.values()])
            gradients = {name: part.view_as(trained[name]) for name, part in zip(trained, parts, strict=True)}
            descend(trained, gradients, velocities, task, self._rate(task, step))
        return {name: value.numpy() for name, value in values.items()}

    def _batches(self, rows: Array, noise: Noise) -> Iterator[Array]:
        """An epoch's are drawn at once, as one sample of all pairs of a step and a record."""
        steps = round(1 / self.terms.rate)
        for _ in range(self.terms.steps // steps):
            step, place = np.divmod(noise.sample(steps * len(rows), self.terms.rate), max(len(rows), 1))
            yield from np.split(rows[place], np.searchsorted(step, np.arange(1, steps)))

    def upload_scale(self, task: Task) -> float:
        """The scale of all the noise that has gone into each uploaded weight."""
        weight = squares = 0.0
        for step in reversed(range(self.terms.steps)):
            weight = self._rate(task, step) + task.momentum * weight
            squares += weight**2
        return self.scale(self.terms.level(task.level)) * math.sqrt(squares) / self.batch

    def _rate(self, task: Task, step: int) -> float:
        return task.rate(step * task.epochs // self.terms.steps)

    def learning_rate(self, usual: float, level: float) -> float:
        """As large as keeps a run's noise, averaged over the holders, below the size of the weights."""
        noise, stride = LINEAR if self.trainer.front else DEEP
        if not self.trainer.records.has_classes:
            noise, stride = REGRESSION
        turns = min(self.terms.releases, self.setting.training.turns) / self.setting.holders
        # A deep model must also survive one holder's own noise, before that is averaged.
        steps = self.terms.steps * (turns if self.trainer.front else max(turns, 1))
        wander = self.scale(level) * self.deviation / self.batch * math.sqrt(steps)
        rate = min(noise / wander, stride / self.clip * self.shrinkage())
        return rate * usual / 0.05 * (1 - self.setting.training.momentum)

    def shrinkage(self) -> float:
        """About how much shorter than the clip a clipped gradient is, in the L2 norm."""
        return 1.0


class Gaussian(GradientNoise):
    """DP-SGD (Abadi et al., CCS 2016), with Poisson sampling."""

    order, deviation = 2, 1.0

    def sigma(self, level: float) -> float:
        from learning.privacy.accounting import sigma_for  # Slow to import, and only this mechanism needs it.

        terms = self.terms
        at_cap, own = (
            sigma_for(epsilon, terms.delta, terms.rate, terms.steps * terms.releases)
            for epsilon in (terms.epsilon, level)
        )
        return max(at_cap, own)

    def scale(self, level: float) -> float:
        return self.sigma(level) * self.clip

    def draw(self, noise: Noise, honest: Array) -> Array:
        return noise.gaussian(honest)

    def epsilon(self, levels: Sequence[float]) -> float:
        from learning.privacy.accounting import epsilon_of, resolution_for

        if not levels:
            return 0.0
        terms, sigmas = self.terms, Counter(map(self.sigma, levels))
        steps = {sigma: count * terms.steps for sigma, count in sorted(sigmas.items())}
        resolution = resolution_for(max(levels), terms.steps * terms.releases)
        return min(epsilon_of(steps, terms.rate, terms.delta, resolution), max(levels))

    def load(self, levels: Sequence[float]) -> float:
        return sum(count / self.sigma(level) ** 2 for level, count in Counter(levels).items())


class Laplace(GradientNoise):
    """Whole batches, because pure composition is linear and every further step costs its full share."""

    order, deviation = 1, math.sqrt(2)

    def scale(self, level: float) -> float:
        return self.clip * self.terms.steps * self.terms.releases / level

    def draw(self, noise: Noise, honest: Array) -> Array:
        return noise.laplace(honest)

    def epsilon(self, levels: Sequence[float]) -> float:
        return min(math.fsum(levels) / self.terms.releases, self.terms.epsilon)

    def shrinkage(self) -> float:
        return math.sqrt(self.trainer.anatomy.parameters)
