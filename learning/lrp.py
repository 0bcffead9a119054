"""Layer-wise relevance propagation (Bach et al., 2015; Montavon et al., 2019).

Unit k of a layer adds up the contributions z_jk = a_j w_jk of its inputs, and a bias: z_k = Σ_j z_jk + b_k.
Its relevance R_k goes back to those inputs by one of two rules.

    epsilon    R_j = Σ_k z_jk / (z_k + ε sign z_k) R_k
    z+         R_j = Σ_k z_jk⁺ / (Σ_j z_jk⁺) R_k,    where z_jk⁺ = a_j⁺ w_jk⁺ + a_j⁻ w_jk⁻
"""

import copy
from typing import Literal

import torch
from torch import Tensor, nn

from learning.errors import InputError, nearest
from learning.propagation import Affine, Back, Propagation, Unary

EPSILON = 1e-9


def relevance(
    model: nn.Module, x: Tensor, outputs: Tensor, rule: Literal["epsilon", "z+"] = "epsilon"
) -> Tensor:
    """The relevance of each value of record `x[i]` for its score `outputs[i]`, before any final softmax.

    Some relevance reaches no input: under epsilon the share of the biases and the stabiliser, and under z+
    that of units with no positive contribution. This remainder is shared among the record's values in
    proportion to |R_j|, so a value of zero, such as an image's background, keeps a relevance of zero. Only
    if no value has any is it shared evenly. Giving a bias's share to its own layer's inputs would instead
    divide by Σ_j z_jk, which can vanish while R_k does not.

    A record's relevance therefore sums to its score, up to rounding, unless an activation is not finite.
    """
    reached, scores = propagate(model, x, outputs, rule)
    r = reached.reshape(len(x), x.shape[1:].numel())
    remainder = scores[:, None] - r.sum(1, keepdim=True)
    size = torch.where(r.any(1, keepdim=True), r.abs(), 1.0)
    return (r + size / size.sum(1, keepdim=True) * remainder).reshape(x.shape)


def propagate(
    model: nn.Module, x: Tensor, outputs: Tensor, rule: Literal["epsilon", "z+"] = "epsilon"
) -> tuple[Tensor, Tensor]:
    """The relevance that reaches `x` by the rule alone, and the scores that it explains."""
    if rule not in RULES:
        raise InputError(f"{rule!r} is not a relevance rule. {nearest(rule, RULES)}")
    with torch.inference_mode(False), torch.enable_grad():
        # With the weights frozen, a tensor requires a gradient exactly when it depends on the records.
        frozen = copy.deepcopy(model).eval().requires_grad_(False)
        records = x.detach().clone().requires_grad_()
        with Propagation(RULES[rule]):
            # The model may write into its input, which autograd forbids of a leaf.
            every_score = frozen(records.clone())
        scores = every_score[torch.arange(len(x)), outputs.to(torch.long, copy=True)]
        (reached,) = torch.autograd.grad(scores, records, scores.detach())
    return reached, scores.detach()


class _Epsilon:
    def affine(self, layer: Affine, a: Tensor) -> tuple[Tensor, Back]:
        z = layer(a.requires_grad_(), layer.weight, layer.bias)
        return z, lambda r: a * torch.autograd.grad(z, a, r / _stabilised(z))[0]

    def shifted(self, f: Unary, a: Tensor) -> tuple[Tensor, Back]:
        """f(0) counts as a bias. Passing its share down would make R_k / z_k unbounded in the layer below."""
        z = f(a)
        return z, lambda r: (z - f(torch.zeros_like(a))) * (r / _stabilised(z))


class _ZPlus:
    def affine(self, layer: Affine, a: Tensor) -> tuple[Tensor, Back]:
        w = layer.weight

        @torch.enable_grad()
        def back(r: Tensor) -> Tensor:
            z = layer(a.requires_grad_().clamp(min=0), None if w is None else w.clamp(min=0), None)
            if w is not None and (a < 0).any():
                z = z + layer(a.clamp(max=0), w.clamp(max=0), None)
            # A cut-off, since adding ε to a small sum would lose part of a relevance that need not be small.
            s = torch.where(z > EPSILON, r / z.detach(), 0.0)
            return a.detach() * torch.autograd.grad(z, a, s)[0]

        return layer(a, w, layer.bias), back

    def shifted(self, f: Unary, a: Tensor) -> tuple[Tensor, Back]:
        return f(a), lambda r: r


def _stabilised(z: Tensor) -> Tensor:
    return z + z.new_tensor(EPSILON).copysign(z)


RULES: dict[str, _Epsilon | _ZPlus] = {"epsilon": _Epsilon(), "z+": _ZPlus()}
