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
from learning.parts import Part, Parts

DTYPES = {0x08: "u1", 0x09: "i1", 0x0B: ">i2", 0x0C: ">i4", 0x0D: ">f4", 0x0E: ">f8"}
STEMS = {"train": "train", "test": "t10k"}
# Covers the original names, unpacked copies, EMNIST's prefixes, and torchvision's and Kaggle's folders.
DEPTHS = ("", "*/", "*/raw/")
ENDING = r"[-.]idx\d-\w+(\.gz)?$"


def holds_idx(folder: Path) -> bool:
    files = (file for depth in DEPTHS for file in folder.glob(f"{depth}*[iI][dD][xX][0-9]-*"))
    return any(re.search(f"(images|labels){ENDING}", file.name, re.IGNORECASE) for file in files)


def read_idx_folder(folder: Path) -> Parts:
    return {
        role: Part(read_idx(_find(folder, f"{stem}-images")), read_idx(_find(folder, f"{stem}-labels")))
        for role, stem in STEMS.items()
    }


def _find(folder: Path, stem: str) -> Path:
    wanted = re.compile(stem.replace("t10k", "(t10k|test)") + ENDING, re.IGNORECASE)
    for depth in DEPTHS:
        found = sorted(
            p for p in folder.glob(f"{depth}*") if wanted.search(p.name) and p.name[0] != "." and p.is_file()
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
