"""Comparing updates as vectors, one a row."""

import numpy as np

from learning.arrays import Array


def unit(rows: Array) -> Array:
    """Each row at length 1. A row of zeros stays so."""
    flat = rows.reshape(len(rows), -1).astype(np.float64)
    return np.asarray(flat / np.maximum(np.linalg.norm(flat, axis=1, keepdims=True), 1e-300))


def cosines(rows: Array) -> Array:
    directions = unit(rows)
    return np.asarray(np.clip(directions @ directions.T, -1, 1))


def principal_components(rows: Array, count: int) -> Array:
    """Each row's first coordinates. An axis points the way of its largest loading, which fixes its sign."""
    centred = rows.reshape(len(rows), -1).astype(np.float64)
    centred -= centred.mean(axis=0)
    axes = np.linalg.svd(centred, full_matrices=False)[2][:count]
    signs = np.sign(axes[np.arange(len(axes)), np.abs(axes).argmax(axis=1)])
    return np.asarray(centred @ axes.T * signs)
