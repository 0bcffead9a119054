"""Text files as editors and spreadsheets save them."""

import gzip
import io
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, cast

import charset_normalizer

from learning.errors import InputError

MAX_TEXT_BYTES = 64 * 2**20
SAMPLE_BYTES = 4 * 2**20


def read_text(path: Path) -> str:
    try:
        if path.stat().st_size > MAX_TEXT_BYTES:
            raise InputError(f"{path} is larger than the limit of {MAX_TEXT_BYTES >> 20} MiB.")
        raw = path.read_bytes()
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}.") from error
    return io.StringIO(str(_decoded(path, raw)), newline=None).read()


@contextmanager
def open_bytes(path: Path) -> Iterator[IO[bytes]]:
    """A file of any size, plain or gzipped."""
    try:
        with path.open("rb") as file:
            packed = file.peek(2).startswith(b"\x1f\x8b")
            yield cast(IO[bytes], gzip.GzipFile(fileobj=file)) if packed else file
    except (OSError, EOFError, zlib.error) as error:
        raise InputError(f"{path}: {getattr(error, 'strerror', None) or error}.") from error


@contextmanager
def open_text(path: Path) -> Iterator[IO[str]]:
    """A text of any size, plain or gzipped, in the encoding that its start has."""
    with open_bytes(path) as file:
        sample = file.read(SAMPLE_BYTES)
        if len(sample) == SAMPLE_BYTES:
            # A sample that ended inside a character would rule out the true encoding.
            sample += file.readline(SAMPLE_BYTES)
            sample += bytes(len(sample) % 2)
        encoding = _decoded(path, sample).encoding
        file.seek(0)
        try:
            with io.TextIOWrapper(file, "utf-8-sig" if encoding == "utf_8" else encoding) as text:
                yield text
        except UnicodeError as error:
            raise InputError(f"{path} is not {encoding} throughout. Save it as UTF-8.") from error


def _decoded(path: Path, raw: bytes) -> charset_normalizer.CharsetMatch:
    # The threshold turns off the library's verdict on whether the text looks like prose.
    fits = charset_normalizer.from_bytes(raw, cp_isolation=["utf_8", "utf_16", "cp1252"], threshold=100)
    if not (texts := list(fits)):
        raise InputError(f"{path} is not a text file. Save it as UTF-8.")
    # Nearly any bytes pass for Windows-1252, and the library may like a UTF-8 minus sign better that way.
    is_utf_8 = any(text.encoding == "utf_8" for text in texts)
    return min(texts, key=lambda text: is_utf_8 and text.encoding == "cp1252")
