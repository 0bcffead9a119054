"""Columns that lie in files and are mapped into memory, so that a trace need not fit there.

A page that has been touched stays in the process until it is handed back. So whatever passes over a whole
column goes by `blocks` or `through`, which hand pages back as they go.
"""

import mmap
import tempfile
import weakref
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from learning.arrays import Array
from learning.errors import InputError

BLOCK = 200_000


class Column:
    """Grows in a temporary file, which goes when the column and its `array` do."""

    def __init__(self, dtype: DTypeLike, row: tuple[int, ...] = ()) -> None:
        self._dtype, self._row, self.count = np.dtype(dtype), row, 0
        with _disk():
            self._file = tempfile.TemporaryFile()  # noqa: SIM115
        weakref.finalize(self, self._file.close)

    def extend(self, values: ArrayLike) -> None:
        rows = np.asarray(values, self._dtype).reshape(-1, *self._row)
        with _disk():
            self._file.write(rows.tobytes())
        self.count += len(rows)

    @cached_property
    def array(self) -> Array:
        """For when the column is whole. Changes to it go to the file."""
        with _disk():
            self._file.flush()
            return np.asarray(np.memmap(self._file, self._dtype, "r+", shape=(self.count, *self._row)))


def blocks(*columns: Array) -> Iterator[slice]:
    length = len(columns[0])
    return through((slice(at, min(at + BLOCK, length)) for at in range(0, length, BLOCK)), *columns)


def through(spans: Iterable[slice], *columns: Array) -> Iterator[slice]:
    """The same ascending spans, handing back the columns' pages after every block's worth."""
    released = 0
    for span in spans:
        yield span
        if span.stop - released >= BLOCK:
            _release(columns)
            released = span.stop
    _release(columns)


def take(column: Array, rows: Array) -> Array:
    """Rows in ascending order. Even a thin sample touches every page."""
    ends = (np.searchsorted(rows, [own.start, own.stop]) for own in blocks(column))
    return np.concatenate([column[rows[first:end]] for first, end in ends])


def bounds(column: Array) -> Array:
    """The least and the greatest, as two rows."""
    extremes = np.array([pick(column[own], axis=0) for own in blocks(column) for pick in (np.min, np.max)])
    return np.array([extremes.min(axis=0), extremes.max(axis=0)])


def scatter(column: Array, places: Array) -> None:
    """Move each row to its place."""
    spare = Column(column.dtype, column.shape[1:])
    for own in blocks(column):
        spare.extend(column[own])
    for own in blocks(column, places, spare.array):
        column[places[own]] = spare.array[own]


def _release(columns: Iterable[Array]) -> None:
    for column in columns:
        owner: object = column
        while isinstance(owner, np.ndarray):
            owner = owner.base
        # The mappings are shared, so the file keeps what was written. Windows has no such call.
        if isinstance(owner, mmap.mmap) and hasattr(mmap, "MADV_DONTNEED"):
            owner.madvise(mmap.MADV_DONTNEED)


@contextmanager
def _disk() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(
            f"A trace is read through the temporary folder, which failed: {error.strerror}. "
            "Set TMPDIR to a folder with room."
        ) from error
