"""Folders of IDX files, the format of MNIST and its relatives."""

import math
import re
import struct
from pathlib import Path

import numpy as np

from learning.arrays import Array
from learning.errors import InputError
from learning.files import MAX_AXES, open_bytes, require_storable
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
    with open_bytes(path) as file:
        try:
            zero, code, rank = struct.unpack(">HBB", file.read(4))
            if zero or code not in DTYPES or not 0 < rank <= MAX_AXES:
                raise InputError(f"{path} is not an IDX file.")
            shape = struct.unpack(f">{rank}I", file.read(4 * rank))
        except struct.error as error:
            raise InputError(f"{path} is damaged: it ends within its header.") from error
        dtype = np.dtype(DTYPES[code])
        require_storable(path, shape, dtype.itemsize)
        promised, body = math.prod(shape) * dtype.itemsize, bytearray()
        while len(body) <= promised and (block := file.read(2**20)):
            body += block
    if len(body) != promised:
        has = "more" if len(body) > promised else len(body)
        raise InputError(f"{path} is damaged: its header promises {promised} bytes, and it has {has}.")
    return np.frombuffer(body, dtype).reshape(shape).astype(dtype.newbyteorder("="), copy=False)
