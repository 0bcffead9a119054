"""Layers that run for a whole cohort at once, each vehicle with its own weights.

Weights are stacked on a leading vehicle axis. Activations have one of two layouts:

- images: `[batch, vehicles * channels, height, width]`, channels last, so that one grouped convolution
  serves every vehicle and pooling needs no change;
- features: `[vehicles, batch, features]`, so that a linear layer is one batched product.
"""

from dataclasses import dataclass, field

import torch
from torch import Tensor, nn
from torch.nn.functional import conv2d


@dataclass
class Pass:
    """One step of a cohort: what its layers read, and what they leave for the update."""

    weights: dict[str, Tensor]
    rows: list[int]
    """Each vehicle's real batch length. Shorter batches are padded."""
    generators: list[torch.Generator] | None
    """Without them, there is no dropout."""
    products: list[tuple[str, Tensor, Tensor]] = field(default_factory=list)
    """Name, input and output of each linear layer that trains."""
    convolutions: list[tuple[str, Tensor, Tensor]] = field(default_factory=list)
    """The same of each convolution."""

    @property
    def vehicles(self) -> int:
        return len(self.rows)


def stack(per_vehicle: Tensor) -> Tensor:
    """From `[vehicles, batch, ...]` to the cohort layout."""
    if per_vehicle.ndim == 3:
        return per_vehicle
    vehicles, batch, channels, height, width = per_vehicle.shape
    channels_last = per_vehicle.permute(1, 3, 4, 0, 2).contiguous()
    return channels_last.view(batch, height, width, vehicles * channels).permute(0, 3, 1, 2)


def flatten(step: Pass, x: Tensor) -> Tensor:
    return x if x.ndim == 3 else x.unflatten(1, (step.vehicles, -1)).transpose(0, 1).flatten(2)


def linear(step: Pass, x: Tensor, name: str, layer: nn.Linear) -> Tensor:
    weight, bias = step.weights[f"{name}.weight"], step.weights.get(f"{name}.bias")
    y = torch.bmm(x, weight.mT) if bias is None else torch.baddbmm(bias.unsqueeze(1), x, weight.mT)
    if layer.weight.requires_grad:
        step.products.append((f"{name}.weight", x, y.requires_grad_()))
    return y


def convolution(step: Pass, x: Tensor, name: str, layer: nn.Conv2d) -> Tensor:
    weight, bias = step.weights[f"{name}.weight"], step.weights.get(f"{name}.bias")
    y = conv2d(
        x,
        weight.flatten(0, 1),
        None if bias is None else bias.flatten(),
        layer.stride,
        layer.padding,
        layer.dilation,
        layer.groups * step.vehicles,
    )
    # With one channel in all, PyTorch cannot see the layout, and would go on in the slower one.
    y = y.contiguous(memory_format=torch.channels_last)
    if layer.weight.requires_grad:
        step.convolutions.append((f"{name}.weight", x, y.requires_grad_()))
    return y


def dropout(step: Pass, x: Tensor, shape: tuple[int, ...], p: float) -> Tensor:
    """Each vehicle draws, in one record's `shape`, the mask that it would draw training alone."""
    if step.generators is None:
        return x
    mask = torch.zeros(step.vehicles, max(step.rows), *shape)
    for own, rows, generator in zip(mask, step.rows, step.generators, strict=True):
        own[:rows].bernoulli_(1 - p, generator=generator)
    return x * stack(mask.div_(1 - p))


def constant(step: Pass, name: str, value: Tensor, shape: tuple[int, ...]) -> Tensor:
    """A buffer, such as a channel mean, laid out to broadcast against activations."""
    values = step.weights[name] if name in step.weights else value.expand(step.vehicles, *value.shape)
    return stack(values.reshape(step.vehicles, 1, -1, *[1] * (len(shape) - 1)).expand(-1, -1, *shape))
