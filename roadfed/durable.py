"""Writing a file so that a crash or a power cut leaves the old one or the new one."""

import contextlib
import os
from pathlib import Path


class StorageError(OSError):
    """A file of ours cannot be written, as on a full disk."""

    def __str__(self) -> str:
        return f"cannot write {self.filename}: {self.strerror}"


def write_durably(path: Path, *parts: bytes | memoryview) -> None:
    """Whole or not at all, and on the disk before it returns."""
    draft = path.with_name(f".{path.name}.part")
    try:
        path.parent.mkdir(exist_ok=True)
        with draft.open("wb") as file:
            file.writelines(parts)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    except OSError as error:
        with contextlib.suppress(OSError):
            draft.unlink()
        raise StorageError(error.errno, error.strerror, str(path)) from error
    if os.name == "posix":
        # Or a power cut could undo the renaming, and bring back an older ledger.
        folder = os.open(path.parent, os.O_RDONLY)
        try:
            os.fsync(folder)
        finally:
            os.close(folder)
