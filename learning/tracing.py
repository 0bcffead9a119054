"""Deriving a model's cohort form from its own `forward`, so that a model is defined in one place."""

import copy
import operator
import threading
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor, fx, nn
from torch.nn import functional

from learning import stacked
from learning.anatomy import shares_parameters
from learning.stacked import Pass
from learning.streams import torch_seeded

Step = Callable[..., Any]

# Operations are known by name, whether they are written as a module, a function or a method.
RELU = {"ReLU", "relu"}
MAX_POOL = {"MaxPool2d", "max_pool2d"}
POOL = MAX_POOL | {"AvgPool2d", "avg_pool2d", "AdaptiveAvgPool2d", "adaptive_avg_pool2d"}
POINTWISE = RELU | {
    *("ELU", "GELU", "Hardswish", "Identity", "LeakyReLU", "Mish", "ReLU6", "SiLU", "Sigmoid", "Tanh"),
    *("elu", "gelu", "hardswish", "leaky_relu", "mish", "relu6", "silu", "sigmoid", "tanh", "float"),
}
ARITHMETIC = {"add", "sub", "mul", "truediv", "div"}
RESHAPE = {"Flatten", "flatten", "view", "reshape", "contiguous"}
SOFTMAX = {"Softmax": torch.softmax, "softmax": torch.softmax}
SOFTMAX |= {"LogSoftmax": torch.log_softmax, "log_softmax": torch.log_softmax}
DROPOUT = {"Dropout", "dropout", "Dropout2d", "dropout2d"}


class Unbatchable(Exception):
    """The model has no cohort form. The message says why."""


class _Tracer(fx.Tracer):
    """Tracing patches `nn.Module` for the whole process. This one leaves other threads' models alone."""

    def __init__(self) -> None:
        super().__init__()
        self._thread = threading.get_ident()

    def call_module(self, m: nn.Module, forward: Step, args: Any, kwargs: Any) -> Any:
        ours = threading.get_ident() == self._thread
        return super().call_module(m, forward, args, kwargs) if ours else forward(*args, **kwargs)

    def getattr(self, attr: str, attr_val: Any, parameter_proxy_cache: Any) -> Any:
        ours = threading.get_ident() == self._thread
        return super().getattr(attr, attr_val, parameter_proxy_cache) if ours else attr_val


class CohortForm:
    """The model's graph, with each operation replaced by one that serves a whole cohort."""

    def __init__(self, model: nn.Module, input_shape: tuple[int, ...]) -> None:
        if shares_parameters(model):
            raise Unbatchable("it holds one parameter under two names")
        self.trainable = [name for name, p in model.named_parameters() if p.requires_grad]
        try:
            with torch_seeded(0):
                tracer = _Tracer()
                graph = tracer.trace(copy.deepcopy(model).train())
                self._module = fx.GraphModule(tracer.root, graph)
                _pool_before_relu(self._module)
                # Two batch sizes tell what depends on the batch from what is fixed.
                self._seen, self._seen_again = (_values(self._module, (n, *input_shape)) for n in (2, 3))
        except Exception as error:
            raise Unbatchable(f"its forward cannot be traced ({error})".splitlines()[0]) from error
        self._input, *body, output = self._module.graph.nodes
        self._output = output.args[0]
        # Records that are flattened at once need never take the image layout.
        self._takes_images = len(input_shape) == 3 and any(
            _kind(self._module, user) not in RESHAPE or len(self._shape(user)) > 1
            for user in self._input.users
            if self._is_activation(user)
        )
        self.dense: set[str] = set()
        """Weights of linear layers, whose gradient is added in place and never formed."""
        self.convolutions: dict[str, tuple[nn.Conv2d, int]] = {}
        """By weight, the layer and the pixels of its output."""
        self.drops = False
        """Whether it has dropout."""
        self._steps = [
            (node, [arg for arg in node.all_input_nodes if self._is_activation(arg)], self._translate(node))
            for node in body
            if self._is_activation(node)
        ]
        self.first = self._first_linear()
        """The weight of a linear layer that takes the records as they are, and nothing else."""

    def __call__(self, step: Pass, x: Tensor) -> Tensor:
        """Scores `[vehicles, batch, classes]` of records `[vehicles, batch, ...]`."""
        values = {self._input: stacked.stack(x) if self._takes_images else x.flatten(2)}
        for node, inputs, run in self._steps:
            values[node] = run(step, *(values[source] for source in inputs))
        return values[self._output]

    def _first_linear(self) -> str | None:
        node = next((node for node, _, _ in self._steps if _kind(self._module, node) not in RESHAPE), None)
        name = f"{node.target}.weight" if node else ""
        uses = sum(f"{other.target}.weight" == name for other, _, _ in self._steps)
        return name if uses == 1 and name in self.dense and name in self.trainable else None

    def _is_activation(self, node: fx.Node) -> bool:
        return isinstance(self._seen[node], Tensor) and node.op != "get_attr"

    def _shape(self, node: fx.Node) -> tuple[int, ...]:
        """The shape of one record's part of an activation."""
        two, three = self._seen[node].shape, self._seen_again[node].shape
        if two[:1] != (2,) or three != (3, *two[1:]):
            raise Unbatchable(f"{node.name} does not keep one row per record")
        return tuple(two[1:])

    def _translate(self, node: fx.Node) -> Step:
        layer, kind = _layer(self._module, node), _kind(self._module, node)
        inputs = [self._shape(arg) for arg in node.all_input_nodes if self._is_activation(arg)]
        shape, name = self._shape(node), str(node.target)
        if inputs and kind in RESHAPE and (shape == inputs[0] or len(shape) == 1):
            return stacked.flatten if len(shape) == 1 else lambda _, x: x
        if inputs and len(shape) in (1, 3) and all(len(other) == len(shape) for other in inputs):
            if type(layer) is nn.Linear and len(shape) == 1:
                self.dense.add(f"{name}.weight")
                return partial(stacked.linear, name=name, layer=layer)
            if type(layer) is nn.Conv2d and layer.padding_mode == "zeros":
                self.convolutions[f"{name}.weight"] = layer, shape[1] * shape[2]
                return partial(stacked.convolution, name=name, layer=layer)
            if type(layer) is nn.GroupNorm and len(shape) == 3:
                return partial(stacked.group_norm, name=name, layer=layer)
            if kind in SOFTMAX and len(shape) == 1:
                return lambda _, x: SOFTMAX[kind](x, -1)
            if kind in DROPOUT:
                return self._dropout(node, (shape[0], 1, 1) if kind.endswith("2d") else shape)
            if kind in POINTWISE | POOL | ARITHMETIC and all(other[0] == shape[0] for other in inputs):
                return self._unchanged(node, shape)
        raise Unbatchable(f"{kind} ({node.name}) has no cohort form")

    def _dropout(self, node: fx.Node, shape: tuple[int, ...]) -> Step:
        layer = _layer(self._module, node)
        options = vars(layer) if layer else node.kwargs
        if not options["training"] or options["p"] == 0:
            return lambda _, x: x
        self.drops = True
        return partial(stacked.dropout, shape=shape, p=float(str(options["p"])))

    def _unchanged(self, node: fx.Node, shape: tuple[int, ...]) -> Step:
        """An operation that treats every channel alike, and so works in the cohort layout as it is."""
        # Never in place: the update needs each linear layer's output as it was.
        call: Any = _layer(self._module, node) or node.target
        if node.op == "call_method":
            call = getattr(Tensor, call)
        elif hasattr(call, "inplace"):
            call.inplace = False
        options = {key: value for key, value in node.kwargs.items() if key != "inplace"}
        activations = [arg for arg in node.all_input_nodes if self._is_activation(arg)]
        if activations == node.all_input_nodes == list(node.args[:1]) and not any(
            isinstance(arg, fx.Node) for arg in node.args[1:]
        ):
            return lambda _, x: call(x, *node.args[1:], **options)
        fixed = {arg: self._fixed(arg, shape) for arg in node.all_input_nodes if arg not in activations}

        def run(step: Pass, *inputs: Tensor) -> Any:
            values = {arg: make(step) for arg, make in fixed.items()} | dict(
                zip(activations, inputs, strict=True)
            )
            return call(*fx.map_arg(node.args, values.__getitem__), **fx.map_arg(options, values.__getitem__))

        return run

    def _fixed(self, node: fx.Node, shape: tuple[int, ...]) -> Step:
        """An argument that is no activation: a size, or a buffer with one value per channel."""
        value = self._seen[node]
        if not isinstance(value, Tensor):
            if value != self._seen_again[node]:
                raise Unbatchable(f"{node.name} depends on the batch size")
            return lambda _: value
        per_channel = (shape[0], *[1] * (len(shape) - 1))
        if value.requires_grad or (value.numel() > 1 and value.shape not in (per_channel, (1, *per_channel))):
            raise Unbatchable(f"{node.target} is used outside a layer")
        return partial(stacked.constant, name=str(node.target), value=value, shape=per_channel)


def _layer(module: fx.GraphModule, node: fx.Node) -> nn.Module | None:
    return module.get_submodule(str(node.target)) if node.op == "call_module" else None


def _kind(module: fx.GraphModule, node: fx.Node) -> str:
    if layer := _layer(module, node):
        return type(layer).__name__
    if node.op == "call_method":
        return str(node.target)
    name = getattr(node.target, "__name__", node.op)
    known = any(node.target is getattr(home, name, None) for home in (torch, functional, operator))
    return name if known else f"function {name}"


def _values(module: fx.GraphModule, shape: tuple[int, ...]) -> dict[fx.Node, Any]:
    interpreter = fx.Interpreter(module, garbage_collect_values=False)
    with torch.no_grad():
        interpreter.run(torch.zeros(shape))
    return interpreter.env


def _pool_before_relu(module: fx.GraphModule) -> None:
    """ReLU and max-pooling commute, and ReLU is cheaper on the smaller tensor."""
    for relu in list(module.graph.nodes):
        if _kind(module, relu) in RELU and len(relu.users) == 1:
            [pool] = relu.users
            if _kind(module, pool) in MAX_POOL and pool.all_input_nodes == [relu]:
                [source] = relu.all_input_nodes
                pool.replace_all_uses_with(relu)
                pool.replace_input_with(relu, source)
                relu.replace_input_with(source, pool)
                pool.append(relu)
