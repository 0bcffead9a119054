"""The sum of a batch's gradients, each record's clipped on its own, with no loop over records."""

import copy
import math
import threading
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor, nn
from torch.func import functional_call, grad, vmap

from learning.arrays import Array
from learning.loss import losses
from learning.privacy.parts import Part, add_to, is_smaller_as_factors, norms_of, of_convolution
from learning.products import product
from learning.records import Records
from learning.stacked import Pass, bias_of
from learning.tracing import CohortForm, Unbatchable

Tensors = dict[str, Tensor]

MARGIN = 1 - 2**-10
"""Gradients are clipped this much short, which covers the rounding of float32 norms and sums."""
CHUNK_BYTES = 8 * 2**20


class Clipper:
    """Dropout is off: a mask that followed a record's place in its batch would tie it to the others."""

    def __init__(self, model: nn.Module, example: Records, activations: int, order: int) -> None:
        """`example` is a few made-up records. `order` is that of the norm: 1 or 2."""
        self._model, self._order, self._local = model, order, threading.local()
        self.trainable = [name for name, p in model.named_parameters() if p.requires_grad]
        self._parts: Callable[[Tensors, Tensor, Tensor], dict[str, Part]] = self._by_layers
        self._chunk, rows = len(example), np.arange(len(example))
        trial = copy.deepcopy(model).eval()
        for parameter in trial.parameters():
            # Shifted, so that a layer that starts at zero hides no disagreement.
            parameter.data += 0.01 * torch.arange(parameter.numel()).sin().view(parameter.shape)
        weights, (x, y) = trial.state_dict(), example.batch(rows)
        try:
            self._form = CohortForm(model, example.x.shape[1:])
            self._deep = {
                name: layer
                for name, (layer, positions) in self._form.convolutions.items()
                if is_smaller_as_factors(layer, positions)
            }
            self._shared = {own for name in (*self._form.dense, *self._deep) for own in (name, bias_of(name))}
            trained = list(map(trial.get_parameter, self.trainable))
            expected = torch.cat([g.ravel() for g in torch.autograd.grad(losses(trial(x), y).sum(), trained)])
            found = self.clipped_sum(weights, example, rows, 1e30)
            if not torch.allclose(found, expected, atol=1e-3 * float(expected.abs().max())):
                raise Unbatchable("its cohort form has other gradients")
        except (Unbatchable, RuntimeError, TypeError, KeyError):
            self._parts = self._by_vmap
        parts = self._parts(weights, x, y).values()
        whole = sum(
            factor[0].numel() for part in parts for factor in part if len(part) == 1 or factor.ndim == 3
        )
        self._chunk = max(CHUNK_BYTES // (4 * (whole + activations + example.x[0].size)), 8)

    @property
    def is_fast(self) -> bool:
        return self._parts == self._by_layers

    def clipped_sum(self, weights: Tensors, records: Records, rows: Array, clip: float) -> Tensor:
        """Flat, in the order of `trainable`. One record more or less changes it by at most `clip`."""
        sizes = [weights[name].numel() for name in self.trainable]
        total = torch.zeros(sum(sizes))
        for at in range(0, len(rows), self._chunk):
            by_name = self._parts(weights, *records.batch(rows[at : at + self._chunk]))
            parts = [by_name[name] for name in self.trainable]
            norms = norms_of(parts, self._order)
            if not math.isfinite(norms.sum()):
                # Weights can be made to overflow on one record alone, and a NaN would show through any noise.
                sound = norms.isfinite()
                parts, norms = [tuple(factor[sound] for factor in part) for part in parts], norms[sound]
            factors = (MARGIN * clip / norms).clamp_(max=1)
            for own, part in zip(total.split(sizes), parts, strict=True):
                add_to(own, part, factors)
        return total

    def _by_layers(self, weights: Tensors, x: Tensor, y: Tensor) -> dict[str, Part]:
        """One backward pass, in which each record is a vehicle of a cohort that shares its large layers."""
        form = self._form
        own = {
            name: value if name in self._shared else value.expand(len(x), *value.shape)
            for name, value in weights.items()
        }
        known = {form.first: product(x.flatten(1), own[form.first])[:, None]} if form.first else {}
        step = Pass(own, [1] * len(x), None, known)
        whole = [name for name in self.trainable if name not in self._shared]
        with torch.enable_grad():
            leaves = [own[name].requires_grad_() for name in whole]
            loss = losses(form(step, x[:, None])[:, 0], y).sum()
        if len({name for name, _, _ in step.products}) < len(step.products):
            raise Unbatchable("a shared layer is used twice")
        pulls = torch.autograd.grad(loss, leaves + [output for _, _, output in step.products])
        parts: dict[str, Part] = {name: (pull.flatten(1),) for name, pull in zip(whole, pulls, strict=False)}
        for (name, inputs, _), pull in zip(step.products, pulls[len(whole) :], strict=True):
            if name in self._deep:
                parts[name] = of_convolution(self._deep[name], inputs.detach(), pull, self._order)
                parts[bias_of(name)] = (pull.sum((2, 3)),)
            else:
                row = pull[:, 0]
                parts[name], parts[bias_of(name)] = (row, inputs.detach()[:, 0]), (row,)
        return parts

    def _by_vmap(self, weights: Tensors, x: Tensor, y: Tensor) -> dict[str, Part]:
        """Any model. Each record passes through it alone, so none can touch another's gradient."""
        if not hasattr(self._local, "model"):
            # `functional_call` swaps a module's weights while it runs.
            self._local.model = copy.deepcopy(self._model).eval()

        def loss(trained: Tensors, record: Tensor, label: Tensor) -> Tensor:
            scores = functional_call(self._local.model, weights | trained, record[None], tie_weights=False)
            return losses(scores.reshape(1, -1), label[None]).sum()

        gradients = vmap(grad(loss), (None, 0, 0))({name: weights[name] for name in self.trainable}, x, y)
        return {name: (each.reshape(len(x), -1),) for name, each in gradients.items()}
