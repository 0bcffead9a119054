"""Running a model's own `forward` so that its backward pass carries relevance in place of gradients."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any, Protocol

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from learning.errors import InputError

Unary = Callable[[Tensor], Tensor]
Back = Callable[[Tensor], Tensor]
"""From the relevance of a layer's outputs to that of its inputs."""


def _in_1d_to_3d(*names: str) -> set[str]:
    return {f"{name}{n}d" for name in names for n in (1, 2, 3)}


# Operations are known by name, whether they are written as a module, a function, a method or an operator.
QUERY = {
    *("device", "dim", "dtype", "is_contiguous", "is_cuda", "is_floating_point", "len", "ndim", "numel"),
    *("requires_grad", "shape", "size", "new_ones", "new_zeros", "ones_like", "zeros_like"),
}
# Each output is a copy of one input, so the ordinary gradient already routes relevance.
COPY = _in_1d_to_3d("max_pool", "adaptive_max_pool") | {
    *("T", "amax", "cat", "chunk", "clone", "concat", "concatenate", "contiguous", "double", "expand"),
    *("expand_as", "flatten", "flip", "float", "getitem", "max", "movedim", "mT", "narrow", "pad", "permute"),
    *("repeat", "reshape", "reshape_as", "select", "split", "squeeze", "stack", "swapaxes", "t", "to"),
    *("transpose", "type_as", "unbind", "unflatten", "unsqueeze", "view", "view_as"),
}
WEIGHTED = _in_1d_to_3d("conv", "conv_transpose") | {"linear"}
SUM = _in_1d_to_3d("avg_pool", "adaptive_avg_pool") | {"mean", "sum"}
# Functions of one value, with f(0) = 0 and without.
CENTRED = {
    *("celu", "div", "elu", "gelu", "hardswish", "leaky_relu", "mish", "mul", "neg", "prelu", "relu"),
    *("relu6", "selu", "silu", "softsign", "tanh"),
}
SHIFTED = {
    "add",
    "batch_norm",
    "clamp",
    "clip",
    "hardsigmoid",
    "hardtanh",
    "rsub",
    "sigmoid",
    "softplus",
    "sub",
}
DROPOUT = _in_1d_to_3d("dropout") | {"alpha_dropout", "dropout"}
SOFTMAX = {"log_softmax", "softmax"}
OPERATORS = {"radd": "add", "rmul": "mul", "truediv": "div", "true_divide": "div"}
IN_PLACE_OPERATORS = {"iadd": "add", "isub": "sub", "imul": "mul", "idiv": "div", "itruediv": "div"}


@dataclass(frozen=True)
class Affine:
    """A layer that can be run with other weights. A plain sum or average has none."""

    run: Callable[[Tensor, Tensor | None, Tensor | None], Tensor]
    weight: Tensor | None = None
    bias: Tensor | None = None

    def __call__(self, a: Tensor, weight: Tensor | None, bias: Tensor | None) -> Tensor:
        return self.run(a, weight, bias)


class Rule(Protocol):
    """Gives a layer's output for the input `a`, and the way back."""

    def affine(self, layer: Affine, a: Tensor) -> tuple[Tensor, Back]: ...

    def shifted(self, f: Unary, a: Tensor) -> tuple[Tensor, Back]: ...


class Propagation(TorchFunctionMode):
    """Intercepts this thread's operations on tensors that require a gradient. Other threads see nothing."""

    def __init__(self, rule: Rule) -> None:
        super().__init__()
        self._rule = rule
        self._softmaxed: dict[Tensor, str] = {}

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        options = dict(kwargs or {})
        name, in_place = _name(func)
        activations = list(_activations([args, list(options.values())]))
        if not activations or name in QUERY:
            return func(*args, **options)
        if not torch.is_grad_enabled():
            raise _refusal(f"{name} with gradients turned off")
        for a in activations:
            if a in self._softmaxed:
                raise _refusal(f"{self._softmaxed[a]} before the last step")
        if name in COPY:
            copied = func(*args, **options)
            if not list(_activations([copied])):
                raise _refusal(name)
            return copied
        if "input" in options:
            args = (options.pop("input"), *args)
        if name in DROPOUT:
            return args[0]
        in_place = in_place or options.get("inplace", False)

        def call(first: Any, *rest: Any, **named: Any) -> Any:
            return func(first.clone() if in_place else first, *rest, **named)

        z = self._layer(name, call, args, options, activations)
        return args[0].copy_(z) if in_place else z

    def _layer(
        self, name: str, call: Callable[..., Tensor], args: Any, options: Any, activations: list[Tensor]
    ) -> Tensor:
        a = activations[0]
        if name in ("add", "sub") and len(activations) == 2:
            return self._add(a, activations[1], options.get("alpha", 1) * (1 if name == "add" else -1))
        if len(activations) > 1:
            raise _refusal(f"{name} of two values that both depend on the record")
        if name not in ("add", "sub", "mul") and not (args and a is args[0]):
            raise _refusal(name)
        if name == "batch_norm" and (args[5] if len(args) > 5 else options.get("training")):
            raise _refusal("batch_norm without running statistics")

        def f(value: Tensor) -> Tensor:
            named = {key: value if option is a else option for key, option in options.items()}
            return call(*(value if arg is a else arg for arg in args), **named)

        if name in WEIGHTED:
            given = dict(zip(("weight", "bias"), args[1:], strict=False)) | options
            weight, bias = given.pop("weight"), given.pop("bias", None)
            layer = Affine(lambda value, w, b: call(value, w, b, *args[3:], **given), weight, bias)
            return self._affine(layer, a)
        if name == "matmul" and len(args) == 2:
            return self._affine(Affine(lambda value, w, _: call(value, w), args[1]), a)
        if name in SUM:
            return self._affine(Affine(lambda value, *_: f(value)), a)
        if name in CENTRED and not options.get("rounding_mode"):
            return _linked(a, f(a.detach()), lambda r: r)
        if name in SHIFTED:
            return _linked(a, *self._rule.shifted(f, a.detach()))
        if name in ("layer_norm", "group_norm") and "eps" in options:
            return self._normalise(name, a, args[1], options)
        if name in SOFTMAX:
            scores = a.clone()
            self._softmaxed[scores] = name
            return scores
        raise _refusal(name)

    def _affine(self, layer: Affine, a: Tensor) -> Tensor:
        # A copy, since the model may overwrite `a` before the backward pass needs it.
        return _linked(a, *self._rule.affine(layer, a.detach().clone()))

    def _add(self, a: Tensor, b: Tensor, factor: float) -> Tensor:
        terms = torch.stack(torch.broadcast_tensors(a, _linked(b, factor * b.detach(), lambda r: r)))
        return self._affine(Affine(lambda value, *_: value.sum(0)), terms)

    def _normalise(self, name: str, a: Tensor, extent: Any, options: Any) -> Tensor:
        """With its deviation held constant, a normalisation is linear (Ali et al., 2022)."""
        if name == "group_norm":
            groups, shape = a.reshape(len(a), extent, -1), (-1, *[1] * (a.ndim - 2))
        else:
            groups, shape = a.flatten(-len(extent)), extent
        deviation = (groups.detach().var(-1, unbiased=False, keepdim=True) + options["eps"]).sqrt()
        with self:
            z: Tensor = ((groups - groups.mean(-1, keepdim=True)) / deviation).reshape(a.shape)
            if options["weight"] is not None:
                z = z * options["weight"].reshape(shape)
            return z if options["bias"] is None else z + options["bias"].reshape(shape)


class _Link(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, a: Tensor, z: Tensor, back: Back) -> Tensor:
        ctx.back, ctx.shape = back, a.shape
        # A copy, since the model may overwrite it while `back` still needs `z`.
        return z.clone()

    @staticmethod
    def backward(ctx: Any, *relevance: Tensor) -> tuple[Tensor, None, None]:
        return ctx.back(*relevance).sum_to_size(ctx.shape), None, None


def _linked(a: Tensor, z: Tensor, back: Back) -> Tensor:
    """The value `z`, whose relevance goes to `a` by `back`."""
    link: Callable[..., Tensor] = _Link.apply
    return link(a, z.detach(), back)


def _name(func: Any) -> tuple[str, bool]:
    """The operation's plain name, and whether it is spelt as one that works in place."""
    spelt: str = getattr(func, "__name__", str(func))
    if spelt == "__get__":
        spelt = func.__self__.__name__
    name = spelt.strip("_")
    if name in IN_PLACE_OPERATORS:
        return IN_PLACE_OPERATORS[name], True
    return OPERATORS.get(name, name), spelt == f"{name}_"


def _activations(values: Iterable[Any]) -> Iterator[Tensor]:
    for value in values:
        if isinstance(value, list | tuple):
            yield from _activations(value)
        elif isinstance(value, Tensor) and value.requires_grad:
            yield value


def _refusal(operation: str) -> InputError:
    return InputError(
        f"The model uses {operation}, and relevance cannot be propagated through that. Build it from linear, "
        "convolution, pooling, activation and normalisation layers, or do without relevance."
    )
