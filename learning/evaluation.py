"""A model's outputs for many records, on every core."""

import numpy as np
from torch import nn

from learning.anatomy import Anatomy
from learning.arrays import Array, Arrays
from learning.cores import side_by_side
from learning.devices import GPU_BYTES
from learning.records import Records
from learning.serial import adapted, laid_out, outputs_of

BATCH_BYTES = 8 * 2**20


def outputs(
    model: nn.Module, anatomy: Anatomy, weights: Arrays, records: Records, device: str = "cpu"
) -> Array:
    model = laid_out(model, anatomy, weights, device).eval()
    room = BATCH_BYTES if device == "cpu" else GPU_BYTES
    size = max(room // (4 * (anatomy.activations + records.x[0].size)), 16)

    def measure(start: int) -> Array:
        x, _ = records.batch(slice(start, start + size), device)
        with adapted(anatomy):
            return outputs_of(model, x).cpu().numpy()

    return np.concatenate(side_by_side(measure, range(0, len(records), size)))
