"""The matrix product, by the faster of PyTorch's two libraries."""

import torch
from torch import Tensor

# `@` goes to MKL, which leaves AVX-512 unused on AMD's processors. oneDNN uses it, at twice the rate.
_HAS_WIDER_KERNELS = (
    torch.backends.mkldnn.is_available()
    and torch.backends.cpu.get_cpu_capability() == "AVX512"
    and hasattr(torch.ops.mkldnn, "_linear_pointwise")
)
LEAST_MULTIPLIES = 2**21
"""In a smaller product, setting oneDNN up costs more than it saves."""
LEAST_TERMS = 24
"""With fewer terms in each sum, it is faster to add them in place than to form the product first."""


def is_faster(multiplies: int, like: Tensor) -> bool:
    """Whether `product` beats `@` at this size."""
    return _HAS_WIDER_KERNELS and multiplies >= LEAST_MULTIPLIES and like.is_cpu


def product(a: Tensor, b: Tensor) -> Tensor:
    """`a @ b.T` of two float32 matrices, which no gradient is to pass through."""
    if not is_faster(a.numel() * len(b), a):
        return a @ b.T
    result: Tensor = torch.ops.mkldnn._linear_pointwise(a, b, None, "none", [], "")
    return result


def add_product(total: Tensor, a: Tensor, b: Tensor, times: float = 1.0) -> None:
    """Adds `times * a @ b.T` to `total`."""
    if a.shape[1] >= LEAST_TERMS and is_faster(a.numel() * len(b), a):
        total.add_(product(a, b), alpha=times)
    else:
        total.addmm_(a, b.T, alpha=times)
