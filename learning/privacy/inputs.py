"""`lrp-laplace` (RLaFL, Wu et al.) and `input-laplace`: each record gets its noise once, and is kept so."""

import math
import threading
from collections.abc import Sequence

import numpy as np
import torch
from torch import nn

from learning import lrp, plugins
from learning.arrays import Array, Arrays
from learning.errors import InputError
from learning.features import LENGTH
from learning.privacy.mechanism import Mechanism, Setting
from learning.privacy.tranche import Design, Tranche, features_of, spread_within
from learning.records import Records, joined
from learning.serial import with_weights
from learning.task import Task
from learning.trainer import Trainer

GUIDE_STEPS, GUIDE_BATCH, GUIDE_RATE = 300, 20, 0.05
MOST_EXPLAINED = 500
KEPT_RELEVANCE = 0.9
AMPLE = 4.0
"""With this much epsilon for every feature, dropping some gains the others little."""
LEAST_SHARE = 10.0
"""Over the root of a class's records: the least epsilon that leaves a feature's class means readable."""
MOST_PER_VALUE = 20.0
"""More epsilon than this buys a value nothing."""


class InputNoise(Mechanism):
    def __init__(self, trainer: Trainer, setting: Setting) -> None:
        super().__init__(trainer, setting)
        self.guided, self.public = self.terms.mechanism == "lrp-laplace", trainer.encoded(setting.public)
        self._bounds = (-0.2 * LENGTH, 0.2 * LENGTH) if trainer.front else (0.0, 1.0)
        self._are_pixels = not trainer.front and (
            trainer.records.x.ndim == 4 or trainer.records.x.dtype == "u1"
        )
        needs_public = not (self._are_pixels or trainer.front) or setting.privacy.basis == "components"
        if len(self.public) < 2 and (needs_public or len(self.public)):
            raise InputError(
                f"{self.terms.mechanism} takes its features' ranges from public records, never from private "
                "ones. Raise data.public and data.validation."
            )
        if self.guided:
            with plugins.blamed_on(self.terms.mechanism, "finding relevance"):
                x = torch.ones(2, *trainer.body_shape)
                lrp.relevance(trainer.body, x, torch.zeros(2, dtype=torch.int64), setting.privacy.rule)
        self._guide: tuple[Arrays, Arrays] | None = None
        self._designs: tuple[Arrays, dict[float, Design]] | None = None
        self._guiding = threading.RLock()

    def epsilon(self, levels: Sequence[float]) -> float:
        """Each record is in one tranche."""
        return max(levels, default=0.0)

    def guide(self, weights: Arrays) -> Arrays:
        """The model with these weights, after it has also learnt the public records."""
        if not len(self.public):
            return weights
        with self._guiding:
            if not (self._guide and _same(weights, self._guide[0])):
                epochs = math.ceil(GUIDE_STEPS / math.ceil(len(self.public) / GUIDE_BATCH))
                task = Task("public", 0, weights, epochs, GUIDE_BATCH, GUIDE_RATE, 0.0, cosine=True)
                self._guide = weights, self.trainer.train_on(self.setting.public, task)
            return self._guide[1]

    def release(
        self,
        holder: str,
        weights: Arrays,
        level: float,
        moments: tuple[float, float],
        earlier: Sequence[bytes],
    ) -> bytes:
        """The holder's next tranche: its records between `moments`, with their noise."""
        design = self.design(weights, self.terms.level(level), earlier)
        x, y = self.trainer.encoded(self.trainer.records).batch(self.trainer.rows(holder, *moments))
        return Tranche.draw(design, x.numpy(), y.numpy(), self.noise(holder, len(earlier))).dump()

    def records(self, tranches: Sequence[bytes]) -> Records:
        if not tranches:
            return self.public.subset(slice(0))
        return joined([Tranche.load(data).records(self.trainer.body_shape) for data in tranches])

    def design(self, weights: Arrays, epsilon: float, earlier: Sequence[bytes] = ()) -> Design:
        """From the model, and from public records or else noised ones. It is given no private record."""
        if earlier and not len(self.public):
            return self._design(weights, epsilon, self.records(earlier))
        # Nothing here is the holder's own, so one design serves all who have this model.
        with self._guiding:
            if not (self._designs and _same(weights, self._designs[0])):
                self._designs = weights, {}
            designs = self._designs[1]
            if epsilon not in designs:
                designs[epsilon] = self._design(weights, epsilon, self.public)
            return designs[epsilon]

    def _design(self, weights: Arrays, epsilon: float, known: Records) -> Design:
        x = known.batch(slice(None))[0].flatten(1).numpy()
        inputs, (low, high) = x.shape[1], self._bounds
        centre = x.mean(axis=0) if len(x) else np.full(inputs, (low + high) / 2, np.float32)
        kept: Array = np.arange(inputs)
        if self.setting.privacy.basis == "components":
            kept = np.linalg.svd(x - centre, full_matrices=False)[2][: len(x) - 1]
        label = self._label(epsilon)
        if self.guided and len(x):
            relevance = self.relevance(self.guide(weights), known.subset(slice(MOST_EXPLAINED)), centre, kept)
            order = np.argsort(-relevance, kind="stable")
            order = order[: self._count(relevance[order], epsilon - label[0])]
            kept, shares = kept[order], relevance[order]
        else:
            shares = np.ones(len(kept))
        bounds, spread = np.full((2, len(kept)), [[low], [high]]), np.full(len(kept), (high - low) / 4)
        if len(self.public):
            values = features_of(x, centre, kept)
            spread = spread_within(values, known.y if known.has_classes else np.zeros(len(x)))
            if kept.ndim == 2 or not self._are_pixels:
                bounds = _usual_range(values)
        span = bounds[1] - bounds[0]
        epsilons = np.minimum(shares / shares.sum() * (epsilon - label[0]), MOST_PER_VALUE)
        spread = np.maximum(spread / span, 0.01)
        start, span, spread = np.array([bounds[0], span, spread], np.float32)
        return Design(centre, kept, start, span, spread, epsilons, label)

    def relevance(self, weights: Arrays, records: Records, centre: Array, kept: Array) -> Array:
        """Each feature's mean relevance for the records' own labels, as a positive size."""
        model, (x, y) = with_weights(self.trainer.body, weights), records.batch(slice(None))
        if kept.ndim == 2:
            model = nn.Sequential(_rebuilding(centre, kept), nn.Unflatten(1, tuple(x.shape[1:])), model)
            x = torch.from_numpy(features_of(x.numpy(), centre, kept))
        outputs = y if records.has_classes else torch.zeros(len(y), dtype=torch.int64)
        each = lrp.relevance(model, x, outputs, self.setting.privacy.rule).flatten(1).double().numpy()
        # A regression's relevance changes sign with the record, and would cancel in the mean.
        sizes = np.abs(each.mean(axis=0)) if records.has_classes else np.abs(each).mean(axis=0)
        sizes = np.nan_to_num(sizes, posinf=0)
        return np.asarray(sizes + 1e-6 * (sizes.max() or 1))

    def _label(self, epsilon: float) -> Array:
        share = min(0.35 * epsilon, 3 + epsilon / 25, MOST_PER_VALUE)
        if self.public.has_classes:
            return np.array([share, self.setting.outputs])
        low, high = _usual_range(self.public.y)
        return np.array([share, low, high - low])

    def _count(self, descending: Array, epsilon: float) -> int:
        """Keep most of the relevance, but no feature whose share the fleet's records cannot average out."""
        per_class = self.setting.records * self.setting.holders / self.setting.outputs
        held = descending.cumsum()
        shares = epsilon * descending / held
        affordable = shares >= min(LEAST_SHARE / math.sqrt(per_class), 2)
        needed = (held - descending < KEPT_RELEVANCE * held[-1]) | (epsilon / len(held) >= AMPLE)
        return self.setting.privacy.features or max(int(np.count_nonzero(affordable & needed)), 2)


def _same(weights: Arrays, others: Arrays) -> bool:
    return weights is others or all(np.array_equal(weights[name], own) for name, own in others.items())


def _usual_range(values: Array) -> Array:
    """Rare values are cut off, so that they do not set the scale of everyone's noise."""
    low, high = np.quantile(values, [0.05, 0.95], axis=0)
    low, high = np.where(high > low, [low, high], [values.min(axis=0), values.max(axis=0)])
    return np.array([low, np.where(high > low + 1e-6, high, low + 1e-3 * np.maximum(np.abs(low), 1))])


def _rebuilding(centre: Array, axes: Array) -> nn.Module:
    layer: nn.Module = nn.utils.skip_init(nn.Linear, *axes.shape)
    layer.load_state_dict({"weight": torch.from_numpy(axes.T), "bias": torch.from_numpy(centre)})
    return layer
