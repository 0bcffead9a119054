"""The loss that every trainer descends."""

from torch import Tensor
from torch.nn.functional import cross_entropy, smooth_l1_loss


def losses(scores: Tensor, y: Tensor) -> Tensor:
    """Each record's: cross-entropy for classes, and for regression the absolute error, rounded near 0."""
    if y.is_floating_point():
        return smooth_l1_loss(scores[:, 0], y, reduction="none", beta=0.05)
    return cross_entropy(scores, y, reduction="none")
