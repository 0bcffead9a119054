"""A parameter's gradient for each record of a batch, in whichever form is smallest."""

import torch
from torch import Tensor, nn
from torch.linalg import vector_norm
from torch.nn.functional import pad

from learning.products import add_product

Part = tuple[Tensor, ...]
"""One of three: the gradients themselves, `[records, values]`; the two factors of an outer product, each
`[records, values]`; or those of a sum of outer products, each `[records, terms, values]`."""

LEAST_NORM = 1e-15
"""Squares of smaller values can vanish, and a huge other factor would then pass unclipped."""
CANCELLING = 2**-16
"""Terms that cancel leave their rounding in a float32 sum, so this share of their size counts as well."""


def is_smaller_as_factors(layer: nn.Conv2d, positions: int) -> bool:
    """Whether `of_convolution` suits this layer, whose output has so many pixels."""
    is_plain = layer.groups == 1 and layer.dilation == (1, 1) and not isinstance(layer.padding, str)
    return is_plain and positions * (layer.out_channels + layer.weight[0].numel()) < layer.weight.numel()


def of_convolution(layer: nn.Conv2d, x: Tensor, pull: Tensor, order: int) -> Part:
    """Each output pixel's gradient, and the patch of `x` that it saw. Only an L2 norm needs no more."""
    (height, width), (down, across) = layer.kernel_size, layer.stride
    top, left = map(int, layer.padding)
    patches = pad(x, (left, left, top, top)).unfold(2, height, down).unfold(3, width, across)
    pull, patches = pull.flatten(2).mT, patches.permute(0, 2, 3, 1, 4, 5).flatten(3).flatten(1, 2)
    return (pull, patches) if order == 2 else ((pull.mT @ patches).flatten(1),)


def norms_of(parts: list[Part], order: int) -> Tensor:
    """Each record's, over all the parts. An outer product's norm is the product of its factors'."""
    flat = {id(factor): factor for part in parts for factor in part if factor.ndim == 2}
    size: dict[int, Tensor] = {
        key: vector_norm(factor, order, dim=1).clamp_(min=LEAST_NORM) for key, factor in flat.items()
    }

    def norm(first: Tensor, second: Tensor | None = None) -> Tensor:
        if second is None:
            return size[id(first)]
        return size[id(first)] * size[id(second)] if first.ndim == 2 else _norm_of_sum(first, second)

    norms: Tensor = vector_norm(torch.stack([norm(*part) for part in parts]), order, dim=0)
    return norms.clamp_(min=LEAST_NORM)


def _norm_of_sum(first: Tensor, second: Tensor) -> Tensor:
    """From the products of each term with each, in double precision, where no square vanishes."""
    left, right = (factor @ factor.mT for factor in (first.double(), second.double()))
    both = left.mul_(right)
    terms = both.diagonal(dim1=1, dim2=2).sqrt().sum(1)
    return both.sum((1, 2)).clamp_(min=0).sqrt_().add_(terms, alpha=CANCELLING).float().clamp_(min=LEAST_NORM)


def add_to(total: Tensor, part: Part, factors: Tensor) -> None:
    """Adds each record's gradient, times its factor, to the flat `total`."""
    if len(part) == 1:
        total.addmv_(part[0].T, factors)
        return
    pull, inputs = part
    scaled = (pull * factors.view(-1, *[1] * (pull.ndim - 1))).flatten(0, -2)
    add_product(total.view(pull.shape[-1], -1), scaled.T, inputs.flatten(0, -2).T)
