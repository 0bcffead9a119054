"""Running a model's own `forward` faster than it was written, and beside other threads."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.overrides import TorchFunctionMode


def dropout_mask(rng: np.random.Generator, shape: tuple[int, ...], p: float) -> Tensor:
    """Drawn on the CPU, so that it is the same on every device."""
    return torch.from_numpy(rng.random(shape, np.float32)).ge_(p).div_(1 - p)


def to_channels_last(model: nn.Module) -> nn.Module:
    """Convolutions hand their weights' layout on, and pooling is several times as fast in this one."""
    for layer in model.modules():
        if isinstance(layer, nn.Conv2d):
            layer.weight.data = layer.weight.data.to(memory_format=torch.channels_last)
    return model


class Adapting(TorchFunctionMode):
    """On this thread, `view` takes any layout, and dropout draws from a generator of its own.

    PyTorch has one generator for all threads, which would have to take turns with it.
    """

    def __init__(self, seed: int = 0) -> None:
        super().__init__()
        self._rng = np.random.default_rng(seed)

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        if func in (functional.dropout, functional.dropout2d) and kwargs["training"] and 0 < kwargs["p"] < 1:
            [x] = args
            shape = x.shape if func is functional.dropout else (*x.shape[:2], *[1] * (x.ndim - 2))
            mask = dropout_mask(self._rng, shape, kwargs["p"]).to(x)
            return x.mul_(mask) if kwargs["inplace"] else x * mask
        if func is Tensor.view and args[0].ndim == 4 and not args[0].is_contiguous():
            return func(args[0].contiguous(), *args[1:], **kwargs)
        return func(*args, **kwargs)
