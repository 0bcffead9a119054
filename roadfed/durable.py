"""Writing a file so that a crash or a power cut leaves the old one or the new one."""

import os
from pathlib import Path


def write_durably(path: Path, data: bytes) -> None:
    """Whole or not at all, and on the disk before it returns."""
    path.parent.mkdir(exist_ok=True)
    draft = path.with_name(f".{path.name}.part")
    with draft.open("wb") as file:
        file.write(data)
        file.flush()
        os.fsync(file.fileno())
    draft.replace(path)
    if os.name == "posix":
        # Or a power cut could undo the renaming, and bring back an older ledger.
        folder = os.open(path.parent, os.O_RDONLY)
        try:
            os.fsync(folder)
        finally:
            os.close(folder)
