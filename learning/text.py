"""Text files as editors and spreadsheets save them."""

import io
from pathlib import Path

import charset_normalizer

from learning.errors import InputError

MAX_TEXT_BYTES = 64 * 2**20


def read_text(path: Path) -> str:
    try:
        if path.stat().st_size > MAX_TEXT_BYTES:
            raise InputError(f"{path} is larger than the limit of {MAX_TEXT_BYTES >> 20} MiB.")
        raw = path.read_bytes()
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}.") from error
    # The threshold turns off the library's verdict on whether the text looks like prose.
    text = charset_normalizer.from_bytes(
        raw, cp_isolation=["utf_8", "utf_16", "cp1252"], threshold=100
    ).best()
    if text is None:
        raise InputError(f"{path} is not a text file. Save it as UTF-8.")
    return io.StringIO(str(text), newline=None).read()
