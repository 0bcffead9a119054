"""The mathematics of rank voting, for one layer. A ranking lists edges from least to most useful."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from learning.arrays import Array

STRIDE = 53
BRACKET = np.array([-48, 48])


def rank(scores: Array, device: str = "cpu") -> Array:
    """A stable `argsort` of float32 scores. On the CPU, (score bits, edge) sort faster as one integer."""
    if device != "cpu":
        return _ranked(torch.tensor(scores.ravel(), dtype=torch.float32, device=device)).cpu().numpy()
    bits = np.add(scores.ravel(), 0, dtype=np.float32).view(np.int32)  # Adding 0 turns -0 into 0.
    # Negative floats order the other way round from their bits.
    np.bitwise_xor(bits, (bits >> 31) & 0x7FFFFFFF, out=bits)
    keys = np.left_shift(bits, 32, dtype=np.int64)
    keys |= np.arange(len(keys), dtype=np.uint32)
    keys.sort()
    keys &= 0xFFFFFFFF
    return np.asarray(keys)


def _ranked(scores: Tensor) -> Tensor:
    return scores.add(0).argsort(stable=True)  # Adding 0 turns -0 into 0.


def deal(ascending: Array, ranking: Array) -> Array:
    """Give the first of `ascending` to the least useful edge, and so on."""
    dealt = np.empty_like(ascending)
    dealt[ranking] = ascending
    return dealt


def kept(edges: int, keep: float) -> int:
    """How many of a layer's edges the forward pass uses."""
    return max(edges - int((1 - keep) * edges + 1e-9), 1)


def threshold(scores: Array, cut: int) -> float:
    """Exactly `sort(scores)[cut]`. In a large layer a sample brackets it, and only the bracket is ordered."""
    if len(scores) > 1000 * STRIDE:
        sample = np.sort(scores[::STRIDE])
        miss = cut - np.count_nonzero(scores < sample[cut // STRIDE])
        low, high = sample.take((cut + miss) // STRIDE + BRACKET, mode="clip")
        inside = scores >= low
        place = cut - (len(scores) - int(np.count_nonzero(inside)))
        inside &= scores <= high
        near = scores[np.flatnonzero(inside)]
        if 0 <= place < len(near):
            scores, cut = near, place
    return float(np.partition(scores, cut)[cut])


def keep_top(scores: Tensor, cut: int, device: str) -> None:
    """In each row, 1 takes the place of the scores from the `cut`-th lowest up, and 0 that of the others."""
    if device != "cpu":
        scores.ge_(scores.sort(dim=1).values[:, cut, None])
        return
    for own in scores:
        own.ge_(threshold(own.numpy(), cut))


def vote(
    reputations: Sequence[Array], weights: Sequence[float], previous: Array, device: str = "cpu"
) -> Array:
    """The ranking by weighted sum of reputations. Ties keep the order of the `previous` ranking."""
    shares = np.divide(weights, max(weights)).astype(np.float32)
    if device != "cpu":
        sums, order = torch.zeros(len(previous), device=device), torch.tensor(previous, device=device)
        for reputation, share in zip(reputations, shares.tolist(), strict=True):
            # PyTorch has no arithmetic on unsigned integers of more than a byte.
            sent = reputation if reputation.itemsize == 1 else reputation.astype(np.int32)
            sums += torch.tensor(sent, device=device) * share
        return order[_ranked(sums[order])].cpu().numpy()
    total, term = np.zeros(len(previous), np.float32), np.empty(len(previous), np.float32)
    for reputation, share in zip(reputations, shares, strict=True):
        total += np.multiply(reputation, share, out=term, dtype=np.float32)
    return np.asarray(previous[rank(total[previous])])
