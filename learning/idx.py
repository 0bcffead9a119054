"""Folders of IDX files, the format of MNIST and its relatives."""

import gzip
import math
import re
import struct
import zlib
from pathlib import Path

import numpy as np

from learning.arrays import Array
from learning.errors import InputError

DTYPES = {0x08: "u1", 0x09: "i1", 0x0B: ">i2", 0x0C: ">i4", 0x0D: ">f4", 0x0E: ">f8"}
PARTS = {
    "x_train": "train-images",
    "y_train": "train-labels",
    "x_test": "t10k-images",
    "y_test": "t10k-labels",
}


def read_idx_folder(folder: Path) -> dict[str, Array]:
    """The four arrays of a data set, under the names that an `.npz` gives them."""
    return {key: read_idx(_find(folder, stem)) for key, stem in PARTS.items()}


def _find(folder: Path, stem: str) -> Path:
    # Covers the original names, unpacked copies, EMNIST's prefixes, and torchvision's and Kaggle's folders.
    wanted = re.compile(stem.replace("t10k", "(t10k|test)") + r"[-.]idx\d-\w+(\.gz)?$", re.IGNORECASE)
    for pattern in ("*", "*/*", "*/raw/*"):
        found = sorted(
            p for p in folder.glob(pattern) if wanted.search(p.name) and p.name[0] != "." and p.is_file()
        )
        if len({(p.parent, p.name.lower().partition("idx")[0][:-1]) for p in found}) > 1:
            raise InputError(f"{folder} holds several data sets ({found[0]}, {found[-1]}). Name just one.")
        if found:
            return found[0]
    raise InputError(
        f"{folder} holds no {stem} IDX file, such as {stem}-idx{1 + 2 * ('im' in stem)}-ubyte.gz."
    )


def read_idx(path: Path) -> Array:
    try:
        raw = path.read_bytes()
        if raw.startswith(b"\x1f\x8b"):
            raw = gzip.decompress(raw)
        zero, code, rank = struct.unpack_from(">HBB", raw)
        if zero or code not in DTYPES:
            raise InputError(f"{path} is not an IDX file.")
        shape = struct.unpack_from(f">{rank}I", raw, 4)
    except (OSError, EOFError, zlib.error, struct.error) as error:
        raise InputError(f"{path} is damaged or unreadable: {error}.") from error
    dtype, body = np.dtype(DTYPES[code]), memoryview(raw)[4 + 4 * rank :]
    if len(body) != (promised := math.prod(shape) * dtype.itemsize):
        raise InputError(f"{path} is damaged: its header promises {promised} bytes, and it has {len(body)}.")
    return np.frombuffer(body, dtype).reshape(shape).astype(dtype.newbyteorder("="), copy=False)
