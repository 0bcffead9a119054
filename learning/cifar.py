"""CIFAR-10's binary version, packed or unpacked. Its Python version is pickles, which can run code."""

import tarfile
import zlib
from collections.abc import Mapping
from pathlib import Path, PurePosixPath

import numpy as np

from learning.errors import InputError
from learning.parts import Part, Parts

BATCHES = {"train": [f"data_batch_{number}.bin" for number in range(1, 6)], "test": ["test_batch.bin"]}
NAMES = [name for names in BATCHES.values() for name in names]
ARCHIVES = (".tar.gz", ".tgz", ".tar")
RECORD = 1 + 3 * 32 * 32
"""A label, and then the red, green and blue planes."""
LARGEST_BATCH = 10_000 * RECORD
ADVICE = (
    'Give CIFAR-10\'s binary version (its Python one is pickles, which are never loaded), or "cifar10". '
    "Unpack any other archive."
)


def batch_folder(folder: Path) -> Path | None:
    """This folder or one just below it, if it holds batches. The binary version comes before the other."""
    patterns = ("data_batch_?.bin", "*/data_batch_?.bin", "data_batch_1", "*/data_batch_1")
    return next((file.parent for pattern in patterns for file in sorted(folder.glob(pattern))), None)


def read_batches(folder: Path) -> Parts:
    try:
        return _parts(
            folder, {name: (folder / name).read_bytes() for name in NAMES if (folder / name).exists()}
        )
    except OSError as error:
        raise InputError(f"{error.filename}: {error.strerror}.") from error


def read_archive(path: Path) -> Parts:
    """Read in memory, so that no name in the archive decides where anything is written."""
    batches = {}
    try:
        with tarfile.open(path) as archive:
            for member in archive:
                name = PurePosixPath(member.name).name
                if name in NAMES and member.isfile() and (file := archive.extractfile(member)):
                    batches[name] = file.read(LARGEST_BATCH + 1)
            # gzip compares its checksum only at the very end, which tarfile stops short of.
            while archive.fileobj and archive.fileobj.read(2**20):
                pass
    except (OSError, EOFError, tarfile.TarError, zlib.error) as error:
        raise InputError(
            f"{path} is damaged or unreadable: {str(error).splitlines()[0].rstrip(':')}."
        ) from error
    return _parts(path, batches)


def _parts(source: Path, batches: Mapping[str, bytes]) -> Parts:
    if missing := [name for name in NAMES if name not in batches]:
        raise InputError(f"{source} lacks {missing[0]}. {ADVICE}")
    for name, data in batches.items():
        if not 0 < len(data) <= LARGEST_BATCH or len(data) % RECORD or max(data[::RECORD]) > 9:
            raise InputError(
                f"{source}: {name} is damaged. A batch is up to 10,000 records of {RECORD} bytes, "
                "each of which starts with a label of 0..9."
            )
    parts = {}
    for role, names in BATCHES.items():
        rows = [np.frombuffer(batches[name], np.uint8).reshape(-1, RECORD) for name in names]
        x, y = np.concatenate([own[:, 1:] for own in rows]), np.concatenate([own[:, 0] for own in rows])
        parts[role] = Part(x.reshape(-1, 3, 32, 32), y)
    return parts
