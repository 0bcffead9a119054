"""NumPy's files, and the keys under which they keep a data set."""

import math
import zipfile
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

import numpy as np
from numpy.lib import format as npy

from learning.arrays import Array
from learning.errors import InputError
from learning.files import require_storable
from learning.parts import ROLES, Part, Parts

DAMAGE = (ValueError, EOFError, zipfile.BadZipFile, zlib.error)
MOST_LISTED = 12


def keys_of_parts(
    source: str, keys: Iterable[str], roles: Iterable[str] = ROLES
) -> dict[str, tuple[str, str]]:
    """For each part that is there, the keys of its inputs and of its labels: Keras's or MedMNIST's."""
    spelled = {str(key).lower(): key for key in keys}
    found: dict[str, tuple[str, str]] = {}
    missing: list[str] = []
    for role in roles:
        x, y = (
            next((spelled[key] for key in _spellings(role, short, long) if key in spelled), None)
            for short, long in (("x", "images"), ("y", "labels"))
        )
        if x and y:
            found[role] = x, y
        # A test part under keys that are not known must not be passed over for a split.
        elif x or y or role == "train" or (role == "test" and any("test" in key for key in spelled)):
            missing += [f"{short}_{role}" for short, key in (("x", x), ("y", y)) if not key]
    if missing:
        held = ", ".join(map(str, list(spelled.values())[:MOST_LISTED])) + "..." * (
            len(spelled) > MOST_LISTED
        )
        raise InputError(f"{source} lacks {', '.join(missing)}. It holds {held or 'nothing'}.")
    return found


def _spellings(role: str, short: str, long: str) -> list[str]:
    keys = [key for name in ROLES[role] for key in (f"{short}_{name}", f"{name}_{long}", f"{name}_{short}")]
    return [*keys, short, long] if role == "train" else keys


def read_npz(path: Path, roles: Iterable[str] = ROLES) -> Parts:
    if path.suffix.lower() == ".zip":
        raise InputError(f"{path} is a zip archive. Unpack it, and name the folder.")
    if not zipfile.is_zipfile(path):
        raise InputError(f"{path} is neither a whole .npz file nor a folder of images or IDX files.")
    with _blamed(path, "cannot be read: {}."), zipfile.ZipFile(path) as archive:
        members = _members(archive)
        keys = keys_of_parts(str(path), members, roles)
        return {
            role: Part(*(_member(path, archive, members[key]) for key in pair)) for role, pair in keys.items()
        }


def read_array(path: Path) -> Array:
    """An `.npy`; or of an `.npz`, its `x`, its test inputs or its only array."""
    with (
        _blamed(path, "is neither a whole .npy nor an .npz with an array x or x_test."),
        path.open("rb") as file,
    ):
        if not file.peek(2).startswith(b"PK"):
            return _array(str(path), file, path.stat().st_size)
        with zipfile.ZipFile(file) as archive:
            members = _members(archive)
            keys = ("x", *_spellings("test", "x", "images"), *list(members)[:1] * (len(members) == 1))
            return _member(path, archive, members[next((key for key in keys if key in members), "x")])


def _members(archive: zipfile.ZipFile) -> dict[str, zipfile.ZipInfo]:
    return {member.filename.removesuffix(".npy"): member for member in archive.infolist()}


def _member(path: Path, archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> Array:
    with archive.open(member) as file:
        return _array(f"{path}: {member.filename}", file, member.file_size)


def _array(source: str, file: IO[bytes], size: int) -> Array:
    """`np.load` would set aside whatever memory the header asks for."""
    is_first_version = npy.read_magic(file) == (1, 0)
    shape, _, dtype = (npy.read_array_header_1_0 if is_first_version else npy.read_array_header_2_0)(file)
    require_storable(source, shape, dtype.itemsize)
    if not dtype.hasobject and (promised := math.prod(shape) * dtype.itemsize) > size:
        raise ValueError(f"a header promises {promised} bytes, and there are only {size}")
    file.seek(0)
    return np.asarray(npy.read_array(file))


@contextmanager
def _blamed(path: Path, problem: str) -> Iterator[None]:
    """Damage shows as the errors of zipfile, of three decompressors and of Python's own parser."""
    try:
        yield
    except InputError:
        raise
    except MemoryError as error:
        raise InputError(f"{path} does not fit in this machine's memory. Save fewer records.") from error
    except Exception as error:
        if isinstance(error, OSError) and error.filename:
            raise InputError(f"{path}: {error.strerror}.") from error
        raise InputError(f"{path} {problem.format(str(error).rstrip('.'))}") from error
