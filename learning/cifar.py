"""CIFAR-10's binary version, packed or unpacked. Its Python version is pickles, which can run code."""

import itertools
import tarfile
from collections.abc import Mapping
from pathlib import Path, PurePosixPath

import numpy as np

from learning.errors import InputError
from learning.files import open_bytes, read_bytes, too_large
from learning.parts import Part, Parts

BATCHES = {"train": [f"data_batch_{number}.bin" for number in range(1, 6)], "test": ["test_batch.bin"]}
NAMES = [name for names in BATCHES.values() for name in names]
ARCHIVES = (".tar.gz", ".tgz", ".tar")
RECORD = 1 + 3 * 32 * 32
"""A label, and then the red, green and blue planes."""
LARGEST_BATCH = 10_000 * RECORD
MAX_ARCHIVE_BYTES, MOST_MEMBERS = 2**29, 1000
"""The real one unpacks to 184 MB in 9 members."""
ADVICE = (
    'Give CIFAR-10\'s binary version (its Python one is pickles, which are never loaded), or "cifar10". '
    "Unpack any other archive."
)


def batch_folder(folder: Path) -> Path | None:
    """This folder or one just below it, if it holds batches. The binary version comes before the other."""
    patterns = ("data_batch_?.bin", "*/data_batch_?.bin", "data_batch_1", "*/data_batch_1")
    return next((file.parent for pattern in patterns for file in sorted(folder.glob(pattern))), None)


def read_batches(folder: Path) -> Parts:
    files = {name: folder / name for name in NAMES if (folder / name).exists()}
    return _parts(folder, {name: read_bytes(file, LARGEST_BATCH) for name, file in files.items()})


def read_archive(path: Path) -> Parts:
    """Read in memory, so that no name in the archive decides where anything is written."""
    batches = {}
    try:
        with (
            open_bytes(path, MAX_ARCHIVE_BYTES) as packed,
            tarfile.open(fileobj=packed, mode="r|") as archive,
        ):
            for member in itertools.islice(archive, MOST_MEMBERS):
                name = PurePosixPath(member.name).name
                if name in NAMES and member.isfile() and (file := archive.extractfile(member)):
                    batches[name] = file.read(LARGEST_BATCH + 1)
                elif member.size > MAX_ARCHIVE_BYTES:
                    raise too_large(path, MAX_ARCHIVE_BYTES, "unpacks to more")
            # gzip compares its checksum only at the very end, which tarfile stops short of.
            while packed.read(2**20):
                pass
    except (tarfile.TarError, RecursionError) as error:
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
