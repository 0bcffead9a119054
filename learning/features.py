"""Fixed features: a model's front that learns nothing, so it sees each record once and costs no privacy."""

import math
import threading

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import affine_grid, conv2d, grid_sample, normalize

from learning.cores import side_by_side
from learning.records import Records

ORIENTATIONS, CELLS = 12, 8
FEATURES = ORIENTATIONS * CELLS**2
LENGTH = 16.0
"""Of every feature vector, so that the usual learning rates suit a linear layer on it."""
BATCH_PIXELS = 100_000

_ENCODING = threading.Lock()


class OrientedGradients(nn.Module):
    """How much edge of each of 12 directions lies near each point of an 8x8 grid, in the upright image."""

    def forward(self, images: Tensor) -> Tensor:
        grey = upright(images.mean(1, keepdim=True))
        sobel = torch.tensor([[-1.0, 0, 1], [-2, 0, 2], [-1, 0, 1]])
        dx, dy = conv2d(grey, torch.stack([sobel, sobel.T])[:, None], padding=1).split(1, dim=1)
        strength, turn = torch.hypot(dx, dy), torch.atan2(dy, dx) * (ORIENTATIONS / (2 * math.pi))
        # Each edge is shared between the two nearest directions.
        below = turn.floor()
        upper = strength * (turn - below)
        edges = grey.new_zeros(len(grey), ORIENTATIONS, *grey.shape[2:])
        edges.scatter_(1, below.long() % ORIENTATIONS, strength - upper)
        edges.scatter_(1, (below.long() + 1) % ORIENTATIONS, upper)
        cells = (_pooling(grey.shape[2]) @ (edges @ _pooling(grey.shape[3]).T)).sqrt()
        # What all directions share says little of the class, and would use up the clipping norm.
        return LENGTH * normalize((cells - cells.mean(1, keepdim=True)).flatten(1))


def upright(images: Tensor) -> Tensor:
    """Centred, unslanted and brought towards one width, by each image's own moments."""
    mass = images[:, 0] - images.amin((1, 2, 3))[:, None, None] + 1e-9
    mass = mass / mass.sum((1, 2), keepdim=True)
    ys, xs = ((torch.arange(side) + 0.5) * 2 / side - 1 for side in mass.shape[1:])
    by_row, by_column = mass.sum(2), mass.sum(1)
    y, x = by_row @ ys, by_column @ xs
    covariance = (mass @ xs) @ ys - x * y
    slant = covariance / (by_row @ ys**2 - y**2).clamp(min=1e-4)
    width = ((by_column @ xs**2 - x**2 - slant * covariance) / 0.08).clamp(0.1, 1.5) ** 0.25
    warp = torch.stack([width, slant, x, torch.zeros_like(x), torch.ones_like(x), y], dim=1).view(-1, 2, 3)
    grid = affine_grid(warp, list(images.shape), align_corners=False)
    return grid_sample(images, grid, padding_mode="border", align_corners=False)


def _pooling(side: int) -> Tensor:
    """`[CELLS, side]`: overlapping Gaussian windows that leave a small margin."""
    pixels, centres = (torch.arange(side) + 0.5) / side, (1 + 12 * (torch.arange(CELLS) + 0.5) / CELLS) / 14
    return torch.exp(-(((pixels - centres[:, None]) / 0.08) ** 2) / 2)


def split(model: nn.Module) -> tuple[nn.Module | None, nn.Module]:
    """A model's fixed front, if it has one, and the rest, whose weights keep their names."""
    if isinstance(model, nn.Sequential) and isinstance(next(iter(model), None), OrientedGradients):
        return model[0], model[1:]
    return None, model


def encoded(front: nn.Module | None, records: Records) -> Records:
    if front is None:
        return records
    size = max(BATCH_PIXELS // math.prod(records.x.shape[2:]), 1)
    with _ENCODING:
        if repr(front) not in records.encodings:
            x = np.empty((len(records), FEATURES), np.float32)

            def encode(at: int) -> None:
                x[at : at + size] = front(records.batch(slice(at, at + size))[0]).numpy()

            side_by_side(encode, range(0, len(records), size))
            records.encodings[repr(front)] = Records(x, records.y, records.scale)
        return records.encodings[repr(front)]
