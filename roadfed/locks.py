"""A folder that only one process may use at a time. The system frees it however that process ends."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import filelock

from learning.errors import InputError

LOCK_FILE = ".lock"


@contextmanager
def held(folder: Path, if_taken: str) -> Iterator[None]:
    lock = filelock.FileLock(folder / LOCK_FILE, timeout=0)
    try:
        folder.mkdir(0o700, parents=True, exist_ok=True)
        lock.acquire()
    except filelock.Timeout:
        raise InputError(if_taken) from None
    except OSError as error:
        raise InputError(f"Cannot keep files in {folder}: {error.strerror}.") from error
    try:
        yield
    finally:
        lock.release()
