"""Files that only their owner can read, from the moment they exist."""

import os
import tempfile
from pathlib import Path


def write_private(root: Path, name: str, data: bytes, mode: int = 0o600) -> None:
    """Whole or not at all. A file that already holds `data` is left in place."""
    path = root / name
    if not (path.is_file() and path.read_bytes() == data):
        # Whoever can write to a folder can swap what is below it.
        for folder in reversed([parent for parent in path.parents if not parent.exists()]):
            folder.mkdir(0o700, exist_ok=True)
        # The draft lies in the root, because a running machine watches the folders below it.
        handle, draft = tempfile.mkstemp(prefix=".part-", dir=root)
        try:
            with os.fdopen(handle, "wb") as file:
                file.write(data)
                file.flush()
                os.fsync(handle)
            Path(draft).replace(path)
        finally:
            Path(draft).unlink(missing_ok=True)
    path.chmod(mode)
