"""What one pass through a model shows about its cost and its habits."""

import copy
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import nn

from learning.adapting import Adapting, to_channels_last
from learning.arrays import Array
from learning.streams import torch_seeded, torch_state

PROBE = 2
EDGE_LAYERS = (nn.Linear, nn.Conv1d, nn.Conv2d, nn.Conv3d)
TRANSPOSED_LAYERS = (nn.ConvTranspose1d, nn.ConvTranspose2d, nn.ConvTranspose3d)


@dataclass(frozen=True)
class Anatomy:
    parameters: int
    flops: int
    """Of one record's forward and backward pass."""
    activations: int
    """Values that one record's forward pass produces in layers with weights."""
    last_layer: str | None
    """The weight of the last linear or convolution layer that the forward pass uses."""
    draws_randomly: bool
    takes_one_record: bool
    """Whether it can train on a batch of one. Batch norm cannot, nor can a forward that squeezes."""
    takes_channels_last: bool
    """Whether it has convolutions, and gives the same scores with their images in the faster layout."""


def examine(model: nn.Module, input_shape: tuple[int, ...]) -> Anatomy:
    takes_channels_last = _takes_channels_last(model, input_shape)
    model = copy.deepcopy(model).train()
    multiplies = activations = 0
    names = {layer: f"{name}.weight".lstrip(".") for name, layer in model.named_modules()}
    last_layer = None

    def count(layer: nn.Module, _: Any, output: Any) -> None:
        nonlocal multiplies, activations, last_layer
        weights = sum(p.numel() for p in layer.parameters(recurse=False))
        values = output.numel() // PROBE if weights and isinstance(output, torch.Tensor) else 0
        activations += values
        if isinstance(layer, EDGE_LAYERS):
            last_layer = names[layer]
            multiplies += values * layer.weight[0].numel()
        else:
            multiplies += max(weights, values)

    with torch_seeded(0), torch.no_grad():
        try:
            takes_one_record = model(torch.zeros(1, *input_shape)).ndim == 2
        except (RuntimeError, ValueError, IndexError):
            takes_one_record = False
    for layer in model.modules():
        layer.register_forward_hook(count)
    with torch_seeded(0), torch.no_grad():
        before = torch_state()
        model(torch.zeros(PROBE, *input_shape))
        draws_randomly = torch_state() != before
    return Anatomy(
        parameters=sum(p.numel() for p in model.parameters()),
        # A multiply and an add, and the backward pass costs twice the forward one.
        flops=6 * multiplies,
        activations=activations,
        last_layer=last_layer,
        draws_randomly=draws_randomly,
        takes_one_record=takes_one_record,
        takes_channels_last=takes_channels_last,
    )


def _takes_channels_last(model: nn.Module, input_shape: tuple[int, ...]) -> bool:
    def scores(layout: Callable[[nn.Module], nn.Module], training: bool) -> torch.Tensor:
        own = layout(copy.deepcopy(model).train(training))
        with torch_seeded(0), torch.enable_grad(), Adapting():
            result: torch.Tensor = own(torch.rand(PROBE, *input_shape))
            result.sum().backward()
        return result

    try:
        return any(isinstance(layer, nn.Conv2d) for layer in model.modules()) and all(
            torch.allclose(scores(to_channels_last, mode), scores(lambda own: own, mode), 1e-2, 1e-3)
            for mode in (False, True)
        )
    except Exception:  # The model's faults come out in its trial, in the layout that it was written for.
        return False


def shares_parameters(model: nn.Module) -> bool:
    return len(list(model.named_parameters(remove_duplicate=False))) != len(list(model.parameters()))


def weights_of(model: nn.Module) -> dict[str, Array]:
    """A copy of the model's parameters and buffers."""
    return {name: tensor.cpu().numpy().copy() for name, tensor in model.state_dict().items()}
