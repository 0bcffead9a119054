"""A user's file as bytes, plain or gzipped, and no more of them than a limit allows."""

import gzip
import io
import math
import os
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

from learning.errors import InputError

MAX_STREAM_BYTES = 64 * 2**30
"""Of a file that is never in memory at once."""
MAX_EXPANSION, FREE_EXPANSION_BYTES = 500, 16 * 2**20
"""Traces unpack to about 10 times their size, and a repeated byte to 1,000 times."""
MAX_ARRAY_BYTES, MAX_AXES = 16 * 2**30, 8


def size_of(count: int) -> str:
    return f"{count / 2**30:.3g} GiB" if count >= 2**30 else f"{count / 2**20:.4g} MiB"


def too_large(path: Path, limit: int, what: str = "is larger") -> InputError:
    return InputError(
        f"{path} {what} than the limit of {size_of(limit)}. Check that it is the right file, or cut it down."
    )


def require_storable(source: object, shape: tuple[int, ...], itemsize: int) -> None:
    """For an array's header, before any memory is set aside. An axis of 0 does not excuse the others."""
    if math.prod(max(abs(side), 1) for side in (*shape, itemsize)) > MAX_ARRAY_BYTES:
        raise InputError(
            f"{source} claims an array of shape {shape}, and the limit is {size_of(MAX_ARRAY_BYTES)}. "
            "If the file is whole, save fewer or smaller records."
        )


def read_bytes(path: Path, limit: int) -> bytes:
    with _opened(path, limit) as file:
        # A pipe or a device states no size.
        return within(path, file, limit)


def within(path: Path, file: IO[bytes], limit: int) -> bytes:
    """The rest of a file. `read(limit)` would set all that memory aside first."""
    whole = io.BytesIO()
    while block := file.read(2**20):
        if whole.tell() + len(block) > limit:
            raise too_large(path, limit)
        whole.write(block)
    return whole.getvalue()


@contextmanager
def open_bytes(path: Path, limit: int = MAX_STREAM_BYTES) -> Iterator[IO[bytes]]:
    """Unpacked, if it is gzipped."""
    with _opened(path, limit) as file:
        is_packed = file.peek(2).startswith(b"\x1f\x8b")
        yield io.BufferedReader(_Unpacked(path, file, limit), 2**16) if is_packed else file


@contextmanager
def reported() -> Iterator[None]:
    """Even `Path.exists` raises, for a name that is too long or a folder that may not be entered."""
    try:
        yield
    except OSError as error:
        if not error.filename:
            raise
        raise InputError(f"{error.filename!s:.300}: {error.strerror}.") from error


@contextmanager
def _opened(path: Path, limit: int) -> Iterator[io.BufferedReader]:
    try:
        with path.open("rb") as file:
            if os.fstat(file.fileno()).st_size > limit:
                raise too_large(path, limit)
            yield file
    except OSError as error:
        raise InputError(f"{path}: {error.strerror or error}.") from error


class _Unpacked(io.RawIOBase):
    def __init__(self, path: Path, packed: IO[bytes], limit: int) -> None:
        self._path, self._packed, self._limit = path, packed, limit
        self._file = gzip.GzipFile(fileobj=packed)

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        return self._file.seek(offset, whence)

    def readinto(self, buffer: Any) -> int:
        try:
            count = self._file.readinto(memoryview(buffer)[: 2**20])
        except (gzip.BadGzipFile, EOFError, zlib.error) as error:
            raise InputError(f"{self._path} is damaged: {error}. Copy or pack it again.") from error
        if (unpacked := self._file.tell()) > self._limit:
            raise too_large(self._path, self._limit, "unpacks to more")
        if unpacked > max(FREE_EXPANSION_BYTES, MAX_EXPANSION * self._packed.tell()):
            raise InputError(
                f"{self._path} unpacks to over {MAX_EXPANSION} times its size, which is the limit. "
                "If it really holds data, unpack it first."
            )
        return count
