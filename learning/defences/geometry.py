"""Comparing updates as vectors, one a row.

Sums are in double precision, a block at a time, since a round's updates can fill much of the memory.
"""

from collections.abc import Iterator

import numpy as np

from learning.arrays import Array

BLOCK_COLUMNS = 2048
LEAST_LENGTH = 1e-300


def lengths(rows: Array) -> Array:
    """Along the last axis."""
    return np.asarray(np.sqrt(np.einsum("...i,...i->...", rows, rows, dtype=np.float64)))


def unit(rows: Array) -> Array:
    """Each row at length 1. A row of zeros stays so."""
    flat = rows.reshape(len(rows), -1)
    return np.asarray(flat / np.maximum(lengths(flat), LEAST_LENGTH)[:, None])


def _blocks(rows: Array, centred: bool = False) -> Iterator[Array]:
    flat = rows.reshape(len(rows), -1)
    for start in range(0, flat.shape[1], BLOCK_COLUMNS):
        block = flat[:, start : start + BLOCK_COLUMNS].astype(np.float64)
        if centred:
            block -= block.mean(axis=0)
        yield block


def products(rows: Array, centred: bool = False) -> Array:
    """Of each row with each."""
    total = np.zeros((len(rows), len(rows)))
    for block in _blocks(rows, centred):
        total += block @ block.T
    return total


def cosines(rows: Array) -> Array:
    alike = products(rows)
    sizes = np.maximum(np.sqrt(np.diag(alike)), LEAST_LENGTH)
    return np.asarray(np.clip(alike / sizes / sizes[:, None], -1, 1))


def principal_components(rows: Array, count: int) -> Array:
    """Each row's first coordinates. An axis points the way of its largest loading, which fixes its sign."""
    if rows[0].size > len(rows):
        # The rows' products are the smaller problem, and their eigenvectors say how to mix the axes.
        mixes = np.linalg.eigh(products(rows, centred=True))[1][:, ::-1][:, :count]
        axes = unit(np.hstack([mixes.T @ block for block in _blocks(rows, centred=True)]))
    else:
        centred = np.hstack(list(_blocks(rows, centred=True)))
        axes = np.linalg.eigh(centred.T @ centred)[1][:, ::-1][:, :count].T
    axes = axes * np.sign(axes[np.arange(len(axes)), np.abs(axes).argmax(axis=1)])[:, None]
    parts = np.split(axes, range(BLOCK_COLUMNS, axes.shape[1], BLOCK_COLUMNS), axis=1)
    return np.asarray(sum(block @ part.T for block, part in zip(_blocks(rows, True), parts, strict=True)))
