"""Records and data sets, in the one form that trainers take."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
import torch

from learning.arrays import Array


@dataclass(frozen=True, eq=False)
class Records:
    x: Array
    """uint8 (read as 0..1) or float32. Images are NCHW. Bytes stay bytes: a quarter of the memory."""
    y: Array
    """Class numbers as int64, or for regression, targets as float32."""
    scale: Array | None = None
    """For regression: what a difference of 1 in each record's `y` comes to in the file's own units."""
    encodings: dict[str, "Records"] = field(default_factory=dict, init=False, repr=False)
    """These records after a model's fixed features, which are computed once."""

    def __len__(self) -> int:
        return len(self.y)

    @property
    def has_classes(self) -> bool:
        return self.y.dtype.kind != "f"

    def subset(self, rows: Array | slice) -> "Records":
        return Records(self.x[rows], self.y[rows], None if self.scale is None else self.scale[rows])

    def batch(self, rows: Array | slice, device: str = "cpu") -> tuple[torch.Tensor, torch.Tensor]:
        def taken(part: Array) -> torch.Tensor:
            own = part[rows]
            # With one channel, NumPy's own strides can pass for channels-last, which breaks a user's `view`.
            flat = own.flatten() if isinstance(rows, slice) else own.ravel()
            return torch.from_numpy(flat.reshape(own.shape)).to(device)

        x, y = taken(self.x), taken(self.y)
        return x.float().mul_(1 / 255) if self.x.dtype == np.uint8 else x.float(), y


def joined(parts: Sequence[Records]) -> Records:
    """For training, which needs no `scale`."""
    if len(parts) == 1:
        return parts[0]
    return Records(np.concatenate([part.x for part in parts]), np.concatenate([part.y for part in parts]))


@dataclass(frozen=True)
class Groups:
    """The values of `data.group`, and each record's place among them."""

    names: list[str]
    train: Array
    test: Array


@dataclass(frozen=True)
class DataSet:
    train: Records
    test: Records
    outputs: int
    """The number of classes, or 1 for regression."""
    validation: Array | None = None
    """The cloud's rows of `train`, where the source decides them. Otherwise they are drawn at random."""
    groups: Groups | None = None
    moments: Array | None = None
    """For a time series: when each record of `train` is complete. The holders' records span 0 to 1."""
    baselines: Mapping[str, Array] = field(default_factory=dict)
    """By name of a naive forecast, its absolute error on each test record, in the file's units."""
    recipe: str | None = None
    """For a table: how its rows become inputs, and outputs become answers, as JSON."""

    @property
    def input_shape(self) -> tuple[int, ...]:
        return tuple(self.train.x.shape[1:])
