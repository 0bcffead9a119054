"""Data sets: the built-in ones, IDX folders and `.npz` files, and the way to the reader of tables."""

import math
import zipfile
import zlib
from collections.abc import Collection
from pathlib import Path

import numpy as np

from learning.arrays import Array
from learning.errors import InputError, nearest
from learning.idx import PARTS, read_idx_folder
from learning.records import DataSet, Records
from learning.settings import DATA_SETS, DataSettings

SAMPLE = Path(__file__).parent / "sample" / "mnist.npz"
MAX_CLASSES = 100_000
TABLE_SUFFIXES = (".csv", ".tsv", ".txt")


def data_for(settings: DataSettings, seed: int, private: bool) -> DataSet:
    path = Path(settings.source)
    named = [key for key in ("target", "time", "group", "features") if getattr(settings, key)]
    is_text = path.is_file() and (
        path.suffix.lower() in TABLE_SUFFIXES or (named and not zipfile.is_zipfile(path))
    )
    if settings.source == "traffic-sample" or is_text:
        from learning.tabular.load import load_table  # Its pandas would take 60 MB of a board's memory.

        return load_table(settings, seed, private)
    if named and (settings.source in DATA_SETS or path.exists()):
        raise InputError(f"data.{named[0]} names a column, but {settings.source} is not a CSV table.")
    return load_data(settings.source)


def load_data(source: str) -> DataSet:
    arrays = _read(source)
    for part in ("train", "test"):
        x, y = arrays[f"x_{part}"], arrays[f"y_{part}"]
        if x.ndim < 2 or not x.size or x.dtype.kind not in "buif":
            raise InputError(
                f"{source}: x_{part} must hold a row of numbers per record, not {x.dtype}{x.shape}."
            )
        if y.shape[:1] != x.shape[:1]:
            raise InputError(f"{source}: x_{part} has {len(x)} records but y_{part} has shape {y.shape}.")
    x_train, x_test = arrays["x_train"], arrays["x_test"]
    if x_train.shape[1:] != x_test.shape[1:]:
        raise InputError(f"{source}: training records are {x_train.shape[1:]}, test ones {x_test.shape[1:]}.")
    if _are_pixel_bytes(x_train) != _are_pixel_bytes(x_test):
        raise InputError(
            f"{source}: only one of x_train and x_test holds values of 0..255. Scale both alike."
        )
    y = _labels(source, arrays["y_train"], arrays["y_test"])
    return DataSet(
        Records(_inputs(source, x_train), y[: len(x_train)]),
        Records(_inputs(source, x_test), y[len(x_train) :]),
        outputs=int(y.max()) + 1,
    )


def read_own(path: Path, shape: tuple[int, ...], outputs: int) -> Records:
    """A holder's own records, from an `.npz` or an IDX folder."""
    if not path.exists():
        raise InputError(f"{path}, the holder's own data, does not exist.")
    arrays = read_idx_folder(path) if path.is_dir() else _read_npz(path, ("x_train", "y_train"))
    x, y = arrays["x_train"], arrays["y_train"]
    if x.ndim < 2 or not x.size or x.dtype.kind not in "buif" or y.shape not in ((len(x),), (len(x), 1)):
        raise InputError(f"{path} must hold a row of numbers and one label for each record.")
    # Each holder would number the names that it happens to have, and the numbers would not agree.
    if y.dtype.kind not in "buif" or not np.isin(y, np.arange(outputs)).all():
        raise InputError(f"{path}: labels must be the scenario's class numbers, 0 to {outputs - 1}.")
    if (x := _inputs(str(path), x)).shape[1:] != shape:
        raise InputError(f"{path} has records of shape {x.shape[1:]}, and the scenario's data of {shape}.")
    return Records(x, y.ravel().astype(np.int64))


def read_inputs(path: Path, shape: tuple[int, ...]) -> Array:
    """Records to predict for, as a model gets them: from an `.npy`, or an `.npz` with `x` or `x_test`."""
    try:
        with path.open("rb") as file:
            x = np.load(file)
            if not isinstance(x, np.ndarray):
                x = x[next(key for key in ("x", "x_test", *x.files[:1] * (len(x.files) == 1)) if key in x)]
    except OSError as error:
        raise InputError(f"{path}: {error.strerror or error}.") from error
    except (ValueError, EOFError, StopIteration, zipfile.BadZipFile, zlib.error) as error:
        raise InputError(f"{path} is neither a whole .npy nor an .npz with an array x or x_test.") from error
    if x.size and x.dtype.kind in "buif":
        for records in (x, x[None]):
            if records.ndim > 1 and records[0].size == math.prod(shape):
                ready = _inputs(str(path), records)
                if ready.shape[1:] == shape or ready.ndim == 2:
                    return (
                        Records(ready, np.zeros(len(ready))).batch(slice(None))[0].numpy().reshape(-1, *shape)
                    )
    raise InputError(f"{path} holds {x.dtype}{x.shape}, and the model takes records of shape {shape}.")


def _read(source: str) -> dict[str, Array]:
    if source == "mnist-sample":
        return _read_npz(SAMPLE)
    if source in DATA_SETS:
        from learning.download import fetch  # Slow to import, and most runs never download.

        return read_idx_folder(fetch(source))
    path = Path(source)
    if not path.exists():
        raise InputError(
            f"data.source: {path} does not exist, and is no data set's name. {nearest(path.name, DATA_SETS)}"
        )
    return read_idx_folder(path) if path.is_dir() else _read_npz(path)


def _read_npz(path: Path, parts: Collection[str] = PARTS) -> dict[str, Array]:
    if not zipfile.is_zipfile(path):
        raise InputError(f"{path} is neither a whole .npz file nor a folder of IDX files.")
    try:
        with np.load(path) as archive:
            keys = {key.lower(): key for key in archive.files}
            arrays = {key: archive[keys[key]] for key in parts if key in keys}
    except (OSError, ValueError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise InputError(f"{path} cannot be read: {error}.") from error
    if missing := [key for key in parts if key not in arrays]:
        raise InputError(
            f"{path} lacks {', '.join(missing)}. It holds {', '.join(keys.values()) or 'nothing'}."
        )
    return arrays


def _are_pixel_bytes(x: Array) -> bool:
    """Whether `x` is 0..255 intensities, whatever type they were saved in."""
    if not (x.min() >= 0 and 1 < x.max() <= 255):
        return False
    # Flattened images are told from other features by being many, and by spanning the whole range.
    could_be_images = x.ndim > 2 or (x.shape[1] >= 64 and x.min() == 0 and x.max() >= 250)
    return x.dtype == np.uint8 or (could_be_images and bool((x == x.astype(np.uint8)).all()))


def _inputs(source: str, x: Array) -> Array:
    if x.dtype.kind == "f" and not np.isfinite(x).all():
        row = np.argwhere(~np.isfinite(x))[0, 0]
        raise InputError(f"{source}: record {row} holds NaN or infinity.")
    if x.ndim == 3:
        x = x[:, None]
    elif x.ndim == 4:
        first, last = x.shape[1], x.shape[3]
        if first == last > 1:
            raise InputError(f"{source}: cannot tell which axis of {x.shape} holds the channels.")
        if last < first:
            x = x.transpose(0, 3, 1, 2)
    if _are_pixel_bytes(x):
        return np.ascontiguousarray(x, np.uint8)
    if x.ndim == 4 and (x.min() < -1e-3 or x.max() > 1 + 1e-3):
        raise InputError(
            f"{source}: pixels run from {x.min():g} to {x.max():g}. Save images as whole numbers of 0..255 "
            "or as floats of 0..1, and leave any normalising to the model. "
            "Flatten records that are not images."
        )
    return np.ascontiguousarray(x, np.float32)


def _labels(source: str, train: Array, test: Array) -> Array:
    """Class numbers for both parts, from numbers, names, a single column or one-hot rows."""
    parts = []
    for y in (train, test):
        rows = y.reshape(len(y), -1)
        if rows.shape[1] == 1:
            parts.append(rows[:, 0])
        elif np.isin(rows, (0, 1)).all() and (rows.sum(axis=1) == 1).all():
            parts.append(rows.argmax(axis=1))
        else:
            raise InputError(f"{source}: labels of shape {y.shape} are not one class per record.")
    labels: Array = np.concatenate(parts)
    if labels.dtype.kind in "SU":
        labels = np.unique(labels, return_inverse=True)[1]
    labels = labels.astype(np.float64)
    if (bad := ~((labels >= 0) & (labels < MAX_CLASSES) & (labels == np.floor(labels)))).any():
        raise InputError(f"{source}: label {labels[bad][0]:g} is not a class number of 0..{MAX_CLASSES - 1}.")
    if labels.min() == labels.max():
        raise InputError(f"{source}: every record has the same label, so there is nothing to learn.")
    return labels.astype(np.int64)
