"""Text files as editors and spreadsheets save them."""

import io
import itertools
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO

import charset_normalizer

from learning.errors import InputError
from learning.files import open_bytes, read_bytes, within

MAX_TEXT_BYTES = 64 * 2**20
MAX_LINE = 2**20
"""In characters."""
SAMPLE_BYTES = 4 * 2**20
BLOCK = 100_000


@dataclass(frozen=True)
class Text:
    head: str
    """The first lines, whole."""
    lines: Iterator[str]
    """All of them, those of the head too."""


def read_text(path: Path, limit: int = MAX_TEXT_BYTES) -> str:
    return io.StringIO(str(_decoded(path, read_bytes(path, limit))), newline=None).read()


@contextmanager
def open_text(path: Path, limit: int | None = None) -> Iterator[Text]:
    """Plain or gzipped. A text with a limit is judged whole, and any other has the encoding of its start."""
    with open_bytes(path, limit) if limit else open_bytes(path) as file:
        encoding = _decoded(path, within(path, file, limit) if limit else _sample(file)).encoding
        file.seek(0)
        try:
            with io.TextIOWrapper(file, "utf-8-sig" if encoding == "utf_8" else encoding) as text:
                blocks = _blocks(path, text)
                head = next(blocks, "")
                lines = map(io.StringIO, itertools.chain([head], blocks))
                yield Text(head, itertools.chain.from_iterable(lines))
        except UnicodeError as error:
            raise InputError(f"{path} is not {encoding} throughout. Save it as UTF-8.") from error


def _blocks(path: Path, text: IO[str]) -> Iterator[str]:
    line = 1
    while block := text.read(BLOCK):
        line += block.count("\n")
        rest = text.readline(MAX_LINE + 1)
        if len(block.rpartition("\n")[2]) + len(rest.rstrip("\n")) > MAX_LINE:
            raise InputError(
                f"{path}, line {line} is longer than the limit of {MAX_LINE} characters. "
                "Give each row a line of its own."
            )
        yield block + rest
        line += 1


def _sample(file: IO[bytes]) -> bytes:
    sample = file.read(SAMPLE_BYTES)
    if len(sample) == SAMPLE_BYTES:
        # A sample that ended inside a character would rule out the true encoding.
        sample += file.readline(SAMPLE_BYTES)
        sample += bytes(len(sample) % 2)
    return sample


def _decoded(path: Path, raw: bytes) -> charset_normalizer.CharsetMatch:
    # The threshold turns off the library's verdict on whether the text looks like prose.
    fits = charset_normalizer.from_bytes(raw, cp_isolation=["utf_8", "utf_16", "cp1252"], threshold=100)
    if not (texts := list(fits)):
        raise InputError(f"{path} is not a text file. Save it as UTF-8.")
    # Nearly any bytes pass for Windows-1252, and the library may like a UTF-8 minus sign better that way.
    is_utf_8 = any(text.encoding == "utf_8" for text in texts)
    return min(texts, key=lambda text: is_utf_8 and text.encoding == "cp1252")
