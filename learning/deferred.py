"""Plain SGD on a first linear layer, in a few large products instead of two thin ones a step.

The layer's inputs are the records, so those of several steps are known in advance. With X the earlier steps'
inputs and G their outputs' gradients, the weights are W - rate G'X, and a batch x gives xW' - rate (xX')G.
Only G has to wait for its step, and the weights are written once, at the end.
"""

import torch
from torch import Tensor

from learning.products import add_product, is_faster, product

LEAST_STEPS = 3


class Deferred:
    def __init__(self, weights: Tensor, inputs: Tensor, rate: float) -> None:
        """`weights` is `[vehicles, outputs, features]`, and `inputs` `[vehicles, steps, batch, features]`."""
        self._weights, self._inputs, self._rate = weights, inputs.flatten(1, 2), rate
        self._batch, self._done = inputs.shape[2], 0
        self._at_start = torch.stack([product(x, own) for x, own in zip(self._inputs, weights, strict=True)])
        self._overlaps = torch.stack([product(x[self._batch :], x[: -self._batch]) for x in self._inputs])
        self._gradients = torch.empty_like(self._at_start)

    @staticmethod
    def pays(weights: Tensor, steps: int, batch: int) -> bool:
        """The inputs' overlaps are extra work, which is small only beside many outputs."""
        rows, (_, outputs, features) = steps * batch, weights.shape
        return steps >= LEAST_STEPS and rows <= outputs and is_faster(rows * outputs * features, weights)

    def outputs(self) -> Tensor:
        """Of the next step, without the bias."""
        done, batch = self._done, self._batch
        at_start = self._at_start[:, done : done + batch]
        if not done:
            return at_start
        overlaps = self._overlaps[:, done - batch : done, :done]
        return torch.baddbmm(at_start, overlaps, self._gradients[:, :done], alpha=-self._rate)

    def descend(self, gradient: Tensor) -> None:
        self._gradients[:, self._done : self._done + self._batch] = gradient
        self._done += self._batch
        if self._done == self._inputs.shape[1]:
            for own, gradients, inputs in zip(
                self._weights, self._gradients.mT, self._inputs.mT, strict=True
            ):
                add_product(own, gradients, inputs, -self._rate)
