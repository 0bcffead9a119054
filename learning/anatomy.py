"""What one pass through a model shows about its cost and its habits."""

import copy
from dataclasses import dataclass
from typing import Any

import torch
from torch import nn

from learning.arrays import Array
from learning.streams import torch_seeded

PROBE = 2


@dataclass(frozen=True)
class Anatomy:
    parameters: int
    flops: int
    """Of one record's forward and backward pass."""
    activations: int
    """Values that one record's forward pass produces in layers with weights."""
    draws_randomly: bool
    mixes_records: bool
    """It has batch norm, which cannot train on a single record."""


def examine(model: nn.Module, input_shape: tuple[int, ...]) -> Anatomy:
    model = copy.deepcopy(model).train()
    multiplies = activations = 0

    def count(layer: nn.Module, _: Any, output: Any) -> None:
        nonlocal multiplies, activations
        weights = sum(p.numel() for p in layer.parameters(recurse=False))
        values = output.numel() // PROBE if weights and isinstance(output, torch.Tensor) else 0
        activations += values
        if isinstance(layer, nn.Linear | nn.Conv1d | nn.Conv2d | nn.Conv3d):
            multiplies += values * layer.weight[0].numel()
        else:
            multiplies += max(weights, values)

    for layer in model.modules():
        layer.register_forward_hook(count)
    with torch_seeded(0), torch.no_grad():
        before = torch.get_rng_state()
        model(torch.zeros(PROBE, *input_shape))
        draws_randomly = not torch.equal(before, torch.get_rng_state())
    return Anatomy(
        parameters=sum(p.numel() for p in model.parameters()),
        # A multiply and an add, and the backward pass costs twice the forward one.
        flops=6 * multiplies,
        activations=activations,
        draws_randomly=draws_randomly,
        mixes_records=any(isinstance(layer, nn.modules.batchnorm._BatchNorm) for layer in model.modules()),
    )


def weights_of(model: nn.Module) -> dict[str, Array]:
    """A copy of the model's parameters and buffers."""
    return {name: tensor.numpy().copy() for name, tensor in model.state_dict().items()}
