"""The built-in models, and the loading of a user's. Each takes `(input_shape, outputs)`."""

import copy
import inspect
import math
from collections.abc import Callable
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from torch import nn

from learning import plugins
from learning.errors import InputError
from learning.features import FEATURES, OrientedGradients
from learning.forecaster import forecaster
from learning.given import Given
from learning.streams import stream, torch_seed, torch_seeded

Shape = tuple[int, ...]


def mlp(input_shape: Shape, outputs: int) -> nn.Module:
    """The two hidden layers of 200 units of McMahan et al. (2017)."""
    return _initialised(
        nn.Flatten(),
        nn.Linear(math.prod(input_shape), 200),
        nn.ReLU(),
        nn.Linear(200, 200),
        nn.ReLU(),
        nn.Linear(200, outputs),
    )


def lenet5(input_shape: Shape, outputs: int) -> nn.Module:
    """LeNet-5 with ReLU and max-pooling."""
    channels, height, width = _image("lenet5", input_shape, least=12)
    return _initialised(
        nn.Conv2d(channels, 6, 5, padding=2),
        nn.ReLU(),
        nn.MaxPool2d(2),
        nn.Conv2d(6, 16, 5),
        nn.ReLU(),
        nn.MaxPool2d(2),
        nn.Flatten(),
        nn.Linear(16 * (height // 4 - 2) * (width // 4 - 2), 120),
        nn.ReLU(),
        nn.Linear(120, 84),
        nn.ReLU(),
        nn.Linear(84, outputs),
    )


def conv2(input_shape: Shape, outputs: int) -> nn.Module:
    """The bias-free network that FRL (Mozaffari et al., 2023) uses for MNIST."""
    channels, height, width = _image("conv2", input_shape, least=2)
    return _initialised(
        nn.Conv2d(channels, 32, 3, padding=1, bias=False),
        nn.ReLU(),
        nn.Conv2d(32, 64, 3, padding=1, bias=False),
        nn.ReLU(),
        nn.MaxPool2d(2),
        nn.Flatten(),
        nn.Linear(64 * (height // 2) * (width // 2), 128, bias=False),
        nn.ReLU(),
        nn.Linear(128, outputs, bias=False),
    )


def conv8(input_shape: Shape, outputs: int) -> nn.Module:
    """The bias-free network of eight convolutions that FRL uses for CIFAR-10."""
    channels, height, width = _image("conv8", input_shape, least=16)
    layers: list[nn.Module] = []
    for wide in (64, 128, 256, 512):
        layers += nn.Conv2d(channels, wide, 3, padding=1, bias=False), nn.ReLU()
        layers += nn.Conv2d(wide, wide, 3, padding=1, bias=False), nn.ReLU(), nn.MaxPool2d(2)
        channels = wide
    return _initialised(
        *layers,
        nn.Flatten(),
        nn.Linear(channels * (height // 16) * (width // 16), 256, bias=False),
        nn.ReLU(),
        nn.Linear(256, 256, bias=False),
        nn.ReLU(),
        nn.Linear(256, outputs, bias=False),
    )


def oriented_gradients(input_shape: Shape, outputs: int) -> nn.Module:
    """Fixed features and one linear layer: few weights to put noise on."""
    _image("oriented-gradients", input_shape, least=8)
    linear = nn.Linear(FEATURES, outputs)
    for parameter in linear.parameters():
        nn.init.zeros_(parameter)
    return nn.Sequential(OrientedGradients(), linear)


BUILT_IN = {
    "mlp": mlp,
    "lenet5": lenet5,
    "conv2": conv2,
    "conv8": conv8,
    "oriented-gradients": oriented_gradients,
    "forecaster": forecaster,
}


def _image(model: str, shape: Shape, least: int) -> Shape:
    if len(shape) != 3 or min(shape[1:]) < least:
        raise InputError(
            f"{model} takes images of at least {least}x{least}, and these records have shape {shape}. "
            'Set model.name = "mlp" or, for a table, "forecaster"; or name a model of your own.'
        )
    return shape


def _initialised(*layers: nn.Module) -> nn.Module:
    """He initialisation: PyTorch's default is a sixth of this variance, and wastes the first rounds."""
    weighted = [layer for layer in layers if isinstance(layer, nn.Linear | nn.Conv2d)]
    for layer in weighted:
        nn.init.kaiming_uniform_(layer.weight, nonlinearity="linear" if layer is weighted[-1] else "relu")
        if layer.bias is not None:
            nn.init.zeros_(layer.bias)
    return nn.Sequential(*layers)


def _built(build: Callable[..., Any], input_shape: Shape, outputs: int) -> Any:
    """A module is copied, so that the user's own is left as it is. A class may need no arguments."""
    if isinstance(build, nn.Module):
        return copy.deepcopy(build).cpu()
    first = next(iter(inspect.signature(build).parameters.values()), None)
    takes_none = first is None or (first.default is not first.empty and "shape" not in first.name)
    return build() if takes_none else build(input_shape, outputs)


def load_weights(model: nn.Module, source: str) -> None:
    """From a `state_dict`, a safetensors file, a run folder, or a PyTorch file that holds only tensors."""
    path = Path(source) / "model.safetensors" if Path(source).is_dir() else Path(source)
    with plugins.blamed_on(f"model.weights = {source}", "loading them"):
        if isinstance(source, Given):
            weights = source.value.state_dict() if isinstance(source.value, nn.Module) else source.value
        elif path.suffix.lower() == ".safetensors":
            weights = safetensors.torch.load_file(path)
        else:
            weights = torch.load(path, map_location="cpu", weights_only=True)
        model.load_state_dict({name: torch.as_tensor(value) for name, value in weights.items()})
    for name, weight in model.named_parameters():
        if not weight.isfinite().all():
            raise InputError(f"model.weights = {source} has NaN or infinity in {name}.")


def build_model(name: str, input_shape: Shape, outputs: int, seed: int = 0) -> nn.Module:
    """The model of that name or `file.py:build`, with initial weights drawn from `seed`."""
    with torch_seeded(torch_seed(stream(seed, "weights"))), plugins.blamed_on(name, "building the model"):
        model = _built(plugins.find(name, BUILT_IN), tuple(input_shape), outputs)
        if not isinstance(model, nn.Module):
            raise InputError(f"{name} must return a torch.nn.Module, not {type(model).__name__}.")
        if isinstance(model, torch.jit.ScriptModule):
            raise InputError(f"{name} must return the plain module, not one made by torch.jit.")
        # A first pass proves the model fits the data, and gives lazy layers their weights.
        with torch.no_grad():
            scores = model.eval()(torch.zeros(2, *input_shape))
    if (
        not isinstance(scores, torch.Tensor)
        or scores.ndim != 2
        or len(scores) != 2
        or scores.shape[1] < outputs
    ):
        got = f"shape {tuple(scores.shape)}" if isinstance(scores, torch.Tensor) else type(scores).__name__
        raise InputError(f"{name} must give scores of shape (2, {outputs}) for two records, but gave {got}.")
    if not any(parameter.requires_grad for parameter in model.parameters()):
        raise InputError(f"{name} has no parameters to train.")
    return model
