"""Arrays as a model's inputs: which of them are images, on what scale, and with the channels where."""

import numpy as np

from learning.arrays import Array
from learning.errors import InputError
from learning.parts import Part, Parts

MOST_CHANNELS = 4
"""A cube with a longer side than this is a volume."""
LARGEST = float(np.finfo(np.float32).max)


def with_inputs(source: str, parts: Parts) -> Parts:
    """The parts, each with its `x` in the form of `Records.x`, and all of one kind."""
    ready = {}
    for role, part in parts.items():
        x, y = part.x, part.y
        if x.ndim < 2 or not x.size or x.dtype.kind not in "buif":
            raise InputError(
                f"{source}: x_{role} must hold a row of numbers per record, not {x.dtype}{x.shape}."
            )
        if y.shape[:1] != x.shape[:1]:
            raise InputError(f"{source}: x_{role} has {len(x)} records but y_{role} has shape {y.shape}.")
        ready[role] = Part(inputs(source, x), y)
    train = ready["train"].x
    for role, part in ready.items():
        if part.x.shape[1:] != train.shape[1:]:
            raise InputError(
                f"{source}: training records are {train.shape[1:]}, {role} ones {part.x.shape[1:]}."
            )
        if part.x.dtype != train.dtype:
            raise InputError(
                f"{source}: only one of x_train and x_{role} holds values of 0..255. Scale both alike."
            )
    return ready


def inputs(source: str, x: Array) -> Array:
    if x.dtype.kind == "f" and not -LARGEST <= float(x.min()) <= float(x.max()) <= LARGEST:
        row = int((np.abs(x, dtype=np.longdouble) <= LARGEST).reshape(len(x), -1).all(axis=1).argmin())
        raise InputError(f"{source}: record {row} holds NaN or infinity, or a number too large for float32.")
    if x.ndim == 3 or (x.ndim == 4 and x.shape[1] == x.shape[2] == x.shape[3] > MOST_CHANNELS):
        x = x[:, None]
    elif x.ndim == 4:
        first, last = x.shape[1], x.shape[3]
        if first == last > 1:
            raise InputError(f"{source}: cannot tell which axis of {x.shape} holds the channels.")
        if last < first:
            x = x.transpose(0, 3, 1, 2)
    if _are_pixel_bytes(x):
        return np.ascontiguousarray(x, np.uint8)
    # Input noise would cut such pixels off at 0 and 1, and the backdoor's trigger would not be white.
    if x.ndim == 4 and (x.min() < -1e-3 or x.max() > 1 + 1e-3):
        raise InputError(
            f"{source}: pixels run from {x.min():g} to {x.max():g}. Give images as whole numbers of 0..255 "
            "or as floats of 0..1, and move any normalising, such as a transform's Normalize, into the "
            "model's forward. Flatten records that are not images."
        )
    return np.ascontiguousarray(x, np.float32)


def _are_pixel_bytes(x: Array) -> bool:
    """Whether `x` is 0..255 intensities, whatever type they were saved in."""
    if not (x.min() >= 0 and 1 < x.max() <= 255):
        return False
    # Flattened images are told from other features by being many, and by spanning the whole range.
    could_be_images = x.ndim > 2 or (x.shape[1] >= 64 and x.min() == 0 and x.max() >= 250)
    return x.dtype == np.uint8 or (could_be_images and bool((x == x.astype(np.uint8)).all()))
