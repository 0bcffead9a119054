"""From a source's name, path or object to its reader. Pillow, pandas and pooch load only where needed."""

import math
import zipfile
from dataclasses import replace
from pathlib import Path

import numpy as np

from learning import cifar, folders, idx
from learning.arrays import Array
from learning.errors import InputError, nearest
from learning.files import reported
from learning.given import Given
from learning.npz import read_array, read_npz
from learning.objects import read_object
from learning.parts import Parts, assembled
from learning.pixels import inputs, with_inputs
from learning.records import DataSet, Records
from learning.settings import DATA_SETS, DataSettings

SAMPLE = Path(__file__).parent / "sample" / "mnist.npz"
TABLE_SUFFIXES = (".csv", ".tsv", ".txt")


@reported()
def data_for(settings: DataSettings, seed: int, private: bool) -> DataSet:
    source, side = settings.source, settings.image_size
    path = Path(source)
    named = [key for key in ("target", "time", "group", "features") if getattr(settings, key)]
    is_text = path.is_file() and (
        path.name.lower().removesuffix(".gz").endswith(TABLE_SUFFIXES)
        or (named and not zipfile.is_zipfile(path))
    )
    if source == "traffic-sample" or is_text:
        if side:
            raise InputError(f"data.image_size is for images, and {source} is a table.")
        from learning.tabular.load import load_table  # Its pandas would take 60 MB of a board's memory.

        return load_table(settings, seed, private)
    if source in DATA_SETS or isinstance(source, Given) or path.exists():
        if named:
            raise InputError(f"data.{named[0]} names a column, but {source} is not a CSV table.")
        if settings.task == "regression":
            raise InputError(f'data.task = "regression" needs a CSV table, and {source} is not one.')
    return load_data(source, side, settings.validation)


def load_data(source: str, image_size: int | None = None, validation: int | None = None) -> DataSet:
    """Any source but a table. `validation` matters only to one that has a validation part."""
    if isinstance(source, Given):
        parts, source = read_object(source.value, image_size), "data.source"
    elif source not in DATA_SETS and _is_image_folder(Path(source)):
        return assembled(source, folders.read_image_folder(Path(source), image_size), validation)
    else:
        parts = _read(source)
    parts = with_inputs(source, parts)
    if image_size:
        from learning.images import resized

        parts = {name: replace(part, x=resized(source, part.x, image_size)) for name, part in parts.items()}
    return assembled(source, parts, validation)


@reported()
def read_own(path: Path, shape: tuple[int, ...], outputs: int) -> Records:
    """A holder's own records: the training part of a file or a folder."""
    if not path.exists():
        raise InputError(f"{path}, the holder's own data, does not exist.")
    if _is_image_folder(path):
        own = folders.read_own_images(path, shape)
    else:
        parts = _read_folder(path) if path.is_dir() else read_npz(path, ["train"])
        own = with_inputs(str(path), parts)["train"]
    x, y = own.x, own.y
    if y.size != len(x):
        raise InputError(f"{path} must hold a row of numbers and one label for each record.")
    # Each holder would number the names that it happens to have, and the numbers would not agree.
    if y.dtype.kind not in "buif" or not np.isin(y, np.arange(outputs)).all():
        raise InputError(f"{path}: labels must be the scenario's class numbers, 0 to {outputs - 1}.")
    if x.shape[1:] != shape:
        raise InputError(f"{path} has records of shape {x.shape[1:]}, and the scenario's data of {shape}.")
    return Records(x, y.ravel().astype(np.int64))


def read_inputs(path: Path, shape: tuple[int, ...]) -> Array:
    """Records to predict for, as a model gets them: from an image, an `.npy` or an `.npz`."""
    if path.suffix.lower() in folders.SUFFIXES:
        from learning.images import read_to_fit

        return _as_floats(read_to_fit(str(path), [path], shape))
    x = read_array(path)
    if x.size and x.dtype.kind in "buif":
        for records in (x, x[None]):
            if records.ndim > 1 and records[0].size == math.prod(shape):
                ready = inputs(str(path), records)
                if ready.shape[1:] == shape or ready.ndim == 2:
                    return _as_floats(ready).reshape(-1, *shape)
    raise InputError(f"{path} holds {x.dtype}{x.shape}, and the model takes records of shape {shape}.")


def _as_floats(x: Array) -> Array:
    return Records(x, np.zeros(len(x))).batch(slice(None))[0].numpy()


def _is_image_folder(path: Path) -> bool:
    return path.is_dir() and not (cifar.batch_folder(path) or idx.holds_idx(path))


def _read(source: str) -> Parts:
    if source == "mnist-sample":
        return read_npz(SAMPLE)
    if source in DATA_SETS:
        from learning.download import fetch  # Slow to import, and most runs never download.

        path = fetch(source)
    elif not (path := Path(source)).exists():
        raise InputError(
            f"data.source: {path} does not exist, and is no data set's name. {nearest(path.name, DATA_SETS)}"
        )
    if path.is_dir():
        return _read_folder(path)
    return cifar.read_archive(path) if path.name.lower().endswith(cifar.ARCHIVES) else read_npz(path)


def _read_folder(folder: Path) -> Parts:
    if not (batches := cifar.batch_folder(folder)):
        return idx.read_idx_folder(folder)
    if idx.holds_idx(folder):
        raise InputError(f"{folder} holds several data sets (IDX files, {batches.name}). Name just one.")
    return cifar.read_batches(batches)
