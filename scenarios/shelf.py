"""A round's updates in a temporary file, for when they are too many for memory."""

import tempfile
import threading
import weakref
from collections.abc import Iterator, Mapping

import numpy as np

from learning.arrays import Array, Arrays


class Shelf:
    """The file has no name, and goes when the last of its updates does. Mapping it would count as memory."""

    def __init__(self) -> None:
        self._file = tempfile.TemporaryFile(prefix="roadfed-")  # noqa: SIM115
        self._size, self._lock = 0, threading.Lock()
        weakref.finalize(self, self._file.close)

    def put(self, arrays: Arrays) -> Arrays:
        places = {}
        with self._lock:
            self._file.seek(self._size)
            for name, array in arrays.items():
                places[name] = self._size, array.dtype, array.shape
                self._size += array.nbytes
                self._write(array.ravel().view("u1").data)
        return _Shelved(self, places)

    def _write(self, data: memoryview) -> None:
        try:
            self._file.write(data)
        except OSError as error:
            raise OSError(
                error.errno, f"{error.strerror} for the round's updates", tempfile.gettempdir()
            ) from error

    def read(self, offset: int, dtype: np.dtype[np.generic], shape: tuple[int, ...]) -> Array:
        array = np.empty(shape, dtype)
        with self._lock:
            self._file.seek(offset)
            self._file.readinto(array.reshape(-1).view("u1").data)
        return array


class _Shelved(Mapping[str, Array]):
    def __init__(
        self, shelf: Shelf, places: dict[str, tuple[int, np.dtype[np.generic], tuple[int, ...]]]
    ) -> None:
        self._shelf, self._places = shelf, places

    def __getitem__(self, name: str) -> Array:
        return self._shelf.read(*self._places[name])

    def __iter__(self) -> Iterator[str]:
        return iter(self._places)

    def __len__(self) -> int:
        return len(self._places)
