"""NumPy's files, and the keys under which they keep a data set."""

import zipfile
import zlib
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from learning.arrays import Array
from learning.errors import InputError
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
    try:
        with np.load(path) as archive:
            keys = keys_of_parts(str(path), archive.files, roles)
            return {r: Part(np.asarray(archive[x]), np.asarray(archive[y])) for r, (x, y) in keys.items()}
    except InputError:
        raise
    except (OSError, *DAMAGE) as error:
        raise InputError(f"{path} cannot be read: {error}.") from error


def read_array(path: Path) -> Array:
    """An `.npy`; or of an `.npz`, its `x`, its test inputs or its only array."""
    try:
        with path.open("rb") as file:
            x = np.load(file)
            if not isinstance(x, np.ndarray):
                keys = ("x", *_spellings("test", "x", "images"), *x.files[:1] * (len(x.files) == 1))
                x = x[next(key for key in keys if key in x)]
    except OSError as error:
        raise InputError(f"{path}: {error.strerror or error}.") from error
    except (StopIteration, *DAMAGE) as error:
        raise InputError(f"{path} is neither a whole .npy nor an .npz with an array x or x_test.") from error
    return np.asarray(x)
