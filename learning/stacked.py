"""Layers that run for a whole cohort at once, each vehicle with its own weights.

Weights are stacked on a leading vehicle axis. Activations have one of two layouts:

- images: `[batch, vehicles * channels, height, width]`, channels last, so that one grouped convolution
  serves every vehicle and pooling needs no change;
- features: `[vehicles, batch, features]`, so that a linear layer is one batched product.
"""

from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from learning.adapting import dropout_mask


@dataclass
class Pass:
    """One step of a cohort: what its layers read, and what they leave for the update."""

    weights: dict[str, Tensor]
    rows: list[int]
    """Each vehicle's real batch length. Shorter batches are padded."""
    generators: list[np.random.Generator] | None
    """Without them, there is no dropout."""
    known: dict[str, Tensor] = field(default_factory=dict)
    """By weight, the product of a linear layer that has been worked out already."""
    products: list[tuple[str, Tensor, Tensor]] = field(default_factory=list)
    """Name, input and output of each layer that trains and whose weights autograd does not follow."""

    @property
    def vehicles(self) -> int:
        return len(self.rows)

    @property
    def device(self) -> torch.device:
        return next(iter(self.weights.values())).device


def bias_of(weight: str) -> str:
    return weight.removesuffix("weight") + "bias"


def stack(per_vehicle: Tensor) -> Tensor:
    """From `[vehicles, batch, ...]` to the cohort layout."""
    if per_vehicle.ndim == 3:
        return per_vehicle
    vehicles, batch, channels, height, width = per_vehicle.shape
    channels_last = per_vehicle.permute(1, 3, 4, 0, 2).contiguous()
    return channels_last.view(batch, height, width, vehicles * channels).permute(0, 3, 1, 2)


def flatten(step: Pass, x: Tensor) -> Tensor:
    if x.ndim == 3:
        return x
    if x.requires_grad:
        # An operation on tensors of two layouts takes one value at a time.
        x.register_hook(lambda pull: pull.contiguous(memory_format=torch.channels_last))
    return torch.unflatten(x, 1, (step.vehicles, -1)).transpose(0, 1).flatten(2)


def linear(step: Pass, x: Tensor, name: str, layer: nn.Linear) -> Tensor:
    """Its weights may also be one set, not stacked, which all the vehicles share."""
    weight, bias = step.weights[f"{name}.weight"], step.weights.get(f"{name}.bias")
    if (y := step.known.get(f"{name}.weight")) is not None:
        y = y.detach() if bias is None else y + bias[..., None, :]
    elif weight.ndim == 2:
        y = functional.linear(x, weight, bias)
    else:
        y = torch.bmm(x, weight.mT) if bias is None else torch.baddbmm(bias[:, None], x, weight.mT)
    if layer.weight.requires_grad:
        step.products.append((f"{name}.weight", x, y.requires_grad_()))
    return y


def convolution(step: Pass, x: Tensor, name: str, layer: nn.Conv2d) -> Tensor:
    """As with `linear`, the vehicles may share one set of weights. Each then has a batch of one."""
    weight, bias = step.weights[f"{name}.weight"], step.weights.get(f"{name}.bias")
    if weight.ndim == 4:
        x = x.view(step.vehicles, -1, *x.shape[2:]).contiguous(memory_format=torch.channels_last)
        y = functional.conv2d(x, weight, bias, layer.stride, layer.padding, layer.dilation, layer.groups)
        if layer.weight.requires_grad:
            step.products.append((f"{name}.weight", x, y.requires_grad_()))
        return stack(y[:, None])
    y = functional.conv2d(
        x,
        weight.flatten(0, 1),
        None if bias is None else bias.flatten(),
        layer.stride,
        layer.padding,
        layer.dilation,
        layer.groups * step.vehicles,
    )
    # With one channel in all, PyTorch cannot see the layout, and would go on in the slower one.
    return y.contiguous(memory_format=torch.channels_last)


def group_norm(step: Pass, x: Tensor, name: str, layer: nn.GroupNorm) -> Tensor:
    weight, bias = (step.weights.get(f"{name}.{part}") for part in ("weight", "bias"))
    return functional.group_norm(
        x,
        layer.num_groups * step.vehicles,
        None if weight is None else weight.flatten(),
        None if bias is None else bias.flatten(),
        layer.eps,
    )


def dropout(step: Pass, x: Tensor, shape: tuple[int, ...], p: float) -> Tensor:
    """Each vehicle draws, in one record's `shape`, the mask that it would draw training alone."""
    if step.generators is None:
        return x
    mask = torch.zeros(step.vehicles, max(step.rows), *shape, device="cpu")
    for own, rows, generator in zip(mask, step.rows, step.generators, strict=False):
        own[:rows] = dropout_mask(generator, (rows, *shape), p)
    return x * stack(mask.to(x.device))


def constant(step: Pass, name: str, value: Tensor, shape: tuple[int, ...]) -> Tensor:
    """A buffer, such as a channel mean, laid out to broadcast against activations."""
    values = step.weights.get(name)
    if values is None:
        values = value.to(step.device).expand(step.vehicles, *value.shape)
    return stack(values.reshape(step.vehicles, 1, -1, *[1] * (len(shape) - 1)).expand(-1, -1, *shape))
