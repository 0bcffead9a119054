"""From a source's training, validation and test parts to a data set."""

from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from learning.arrays import Array
from learning.errors import InputError
from learning.records import DataSet, Records, joined
from learning.streams import stream

MAX_CLASSES = 100_000
MAX_BYTES = 4 * 2**30
"""Of records that are decoded, resized or gathered here, where a small source can ask for any amount."""
ROLES = {"train": ("train", "training"), "val": ("val", "valid", "validation"), "test": ("test", "testing")}
"""What people call each part."""


@dataclass(frozen=True, eq=False)
class Part:
    """Inputs and labels as the source has them."""

    x: Array
    y: Array


Parts: TypeAlias = dict[str, Part]
"""By role. There is always a `train`."""


def require_room(source: str, count: int, each: int, advice: str) -> None:
    if count * each > MAX_BYTES:
        raise InputError(
            f"{source}: {count} records of {each} bytes would take {count * each / 2**30:.1f} GiB of memory; "
            f"the limit is {MAX_BYTES / 2**30:g} GiB. {advice}"
        )


def assembled(source: str, parts: Parts, validation: int | None) -> DataSet:
    """The parts' inputs are already in the form of `Records.x`."""
    labels = _labels(source, [part.y for part in parts.values()])
    records = {role: Records(part.x, y) for (role, part), y in zip(parts.items(), labels, strict=True)}
    outputs = max(int(y.max()) for y in labels) + 1
    train, test = records["train"], records.get("test") or records.pop("val", None)
    if test is None:
        train, test = _split(source, train)
    if "val" not in records:
        return DataSet(train, test, outputs)
    # Shuffled because the first validation records are the public ones, and a part may be sorted by class.
    rng = stream(0, "validation part")
    checks = records["val"].subset(rng.permutation(len(records["val"]))[:validation])
    borrowed = rng.permutation(len(train))[: max((validation or 0) - len(checks), 0)]
    rows = np.concatenate([len(train) + np.arange(len(checks)), borrowed]).astype(np.int32)
    return DataSet(joined([train, checks]), test, outputs, validation=rows)


def _split(source: str, records: Records) -> tuple[Records, Records]:
    """The 3rd, 8th, 13th... record of each class is for testing. No seed moves it, so runs compare."""
    order = np.argsort(records.y, kind="stable")
    nth = np.empty(len(records), np.int64)
    nth[order] = np.arange(len(records)) - np.searchsorted(records.y[order], records.y[order])
    if not (is_test := nth % 5 == 2).any():
        raise InputError(f"{source} has no test part, and no class has the 3 records needed to spare one.")
    return records.subset(~is_test), records.subset(is_test)


def _labels(source: str, parts: list[Array]) -> list[Array]:
    """Class numbers for each part, from numbers, names, a single column or one-hot rows."""
    labels: Array = np.concatenate([_one_each(source, y) for y in parts])
    if labels.dtype.kind in "SU":
        labels = np.unique(labels, return_inverse=True)[1]
    labels = labels.astype(np.float64)
    if (bad := ~((labels >= 0) & (labels < MAX_CLASSES) & (labels == np.floor(labels)))).any():
        advice = " For regression, save the records as a CSV table and set data.target."
        raise InputError(
            f"{source}: label {labels[bad][0]:g} is not a class number of 0..{MAX_CLASSES - 1}."
            + advice * bool((labels > np.floor(labels)).any())
        )
    if labels.min() == labels.max():
        raise InputError(f"{source}: every record has the same label, so there is nothing to learn.")
    return np.split(labels.astype(np.int64), np.cumsum([len(y) for y in parts])[:-1])


def _one_each(source: str, y: Array) -> Array:
    if y.dtype.kind not in "buifSU":
        raise InputError(f"{source}: labels must be all numbers or all names, with none missing.")
    rows = y.reshape(len(y), -1)
    if rows.shape[1] == 1:
        return rows[:, 0]
    are_marks = y.ndim == 2 and y.dtype.kind in "buif" and np.isin(rows, (0, 1)).all()
    if are_marks and (rows.sum(axis=1) == 1).all():
        return np.asarray(rows.argmax(axis=1))
    advice = " Multi-label data is not supported: keep one column, as in y[:, 0], to learn that label."
    raise InputError(
        f"{source}: labels of shape {y.shape} are not one class per record." + advice * bool(are_marks)
    )
