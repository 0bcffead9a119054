"""Data that a script passes as Python objects: arrays, mappings and PyTorch's `Dataset`s."""

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch.utils.data import DataLoader, IterableDataset, TensorDataset

from learning.arrays import Array
from learning.errors import InputError
from learning.npz import DAMAGE, keys_of_parts
from learning.parts import ROLES, Part, Parts, require_room
from learning.pixels import inputs
from learning.streams import torch_seeded

SOURCE = "data.source"
FORMS = (
    "Pass (x, y), ((x_train, y_train), (x_test, y_test)), (x_train, y_train, x_test, y_test), a mapping with "
    "those four keys, a Dataset with a length, or a pair of Datasets."
)
PROBED = 64


def read_object(value: Any, side: int | None) -> Parts:
    given = {role: _simplified(part) for role, part in _by_role(value).items()}
    # A transform that draws from PyTorch's generator then gives the same records in every run.
    with torch_seeded(0):
        pictures = {role: part for role, part in given.items() if _holds_pictures(part, role)}
        parts = _from_pictures(pictures, side) if pictures else {}
        for role, part in given.items():
            if role not in parts:
                parts[role] = _from_dataset(part, role) if _is_dataset(part) else Part(*map(_array, part))
    return parts


def _by_role(value: Any) -> dict[str, Any]:
    """Each part as a `Dataset` or as a pair."""
    if isinstance(value, Mapping):
        roles = {name: role for role, names in ROLES.items() for name in names}
        named = {roles.get(str(key).lower(), ""): key for key in value}
        if "train" in named and "" not in named and all(map(_is_part, value.values())):
            return {role: value[key] for role, key in named.items()}
        keys = keys_of_parts(SOURCE, value)
        try:
            return {role: (value[x], value[y]) for role, (x, y) in keys.items()}
        # A closed NpzFile raises AttributeError.
        except (OSError, AttributeError, *DAMAGE) as error:
            raise InputError(
                f"{SOURCE} cannot be read: {error}. An .npz must be whole, and still open."
            ) from error
    if isinstance(value, tuple | list) and len(value) == 2 and all(map(_is_part, value)):
        return {"train": value[0], "test": value[1]}
    if isinstance(value, tuple | list) and len(value) == 4 and all(map(_is_column, value)):
        if len(value[0]) == len(value[2]) != len(value[1]) == len(value[3]):
            raise InputError(
                f"{SOURCE} is in the order of train_test_split. Pass (x_train, y_train, x_test, y_test)."
            )
        return {"train": tuple(value[:2]), "test": tuple(value[2:])}
    if _is_part(value):
        return {"train": value}
    members = value if isinstance(value, tuple | list) and len(value) <= 4 else [value]
    if any(isinstance(member, DataLoader) for member in members):
        raise InputError(f"{SOURCE} is a DataLoader. Pass its .dataset: each vehicle makes its own batches.")
    kinds = ", ".join(type(member).__name__ for member in members)
    raise InputError(f"{SOURCE} cannot be {f'({kinds})' if members is value else f'one {kinds}'}. {FORMS}")


def _is_part(value: Any) -> bool:
    is_pair = isinstance(value, tuple | list) and len(value) == 2 and all(map(_is_column, value))
    return is_pair or _is_dataset(value)


def _is_column(value: Any) -> bool:
    """Whether it has an entry for each record."""
    return isinstance(value, tuple | list | range) or getattr(value, "ndim", 0) > 0


def _is_dataset(value: Any) -> bool:
    """As for a `DataLoader`, anything with a length and items will do."""
    is_other = isinstance(value, Sequence | Mapping | IterableDataset) or hasattr(value, "__array__")
    return not is_other and hasattr(value, "__len__") and hasattr(value, "__getitem__")


def _simplified(part: Any) -> Any:
    if type(part) is TensorDataset and len(part.tensors) == 2:
        return part.tensors
    if _is_dataset(part) and not len(part):
        raise InputError(f"{SOURCE}: a {type(part).__name__} has no records.")
    return part


def _holds_pictures(part: Any, role: str) -> bool:
    if _is_dataset(part):
        return _is_picture(_record(part, role, 0)[0])
    return isinstance(part[0], tuple | list) and any(map(_is_picture, part[0][:1]))


def _is_picture(value: Any) -> bool:
    """Whether it is a PIL image, without the import."""
    return hasattr(value, "getbands")


def _from_pictures(parts: dict[str, Any], side: int | None) -> Parts:
    """All parts at once, so that they come to one size and one number of channels."""
    from learning.images import stacked

    for role, part in parts.items():
        if not _is_dataset(part):
            if len(part[0]) != len(part[1]):
                raise InputError(f"{SOURCE}: x_{role} has {len(part[0])} images for {len(part[1])} labels.")
            parts[role] = list(zip(part[0], _array(part[1]), strict=True))
    places = [(role, row) for role, part in parts.items() for row in range(len(part))]
    labels: dict[str, list[Any]] = {role: [None] * len(part) for role, part in parts.items()}

    @contextlib.contextmanager
    def opened(place: int) -> Iterator[Any]:
        role, row = places[place]
        picture, labels[role][row] = _record(parts[role], role, row)
        if not _is_picture(picture):
            raise InputError(f"{SOURCE}: {role} record {row} is no PIL image, and record 0 is one.")
        try:
            yield picture
        except (OSError, ValueError) as error:
            raise InputError(f"{SOURCE}: {role} record {row} cannot be read: {error}.") from error

    # One at a time, as a user's Dataset need not be safe for threads.
    x = stacked(SOURCE, len(places), opened, side, in_parallel=False)
    pieces = np.split(x, np.cumsum([len(part) for part in parts.values()])[:-1])
    return {role: Part(own, _array(labels[role])) for role, own in zip(parts, pieces, strict=True)}


def _from_dataset(dataset: Any, role: str) -> Part:
    count, first = len(dataset), _array(_record(dataset, role, 0)[0])
    require_room(SOURCE, count, first.nbytes, "Make the records smaller in the transform, or pass a Subset.")
    x, labels = np.empty((count, *first.shape), first.dtype), []
    for row in range(count):
        record, label = _record(dataset, role, row)
        if (record := _array(record)).shape != first.shape:
            raise InputError(
                f"{SOURCE}: {role} record {row} has shape {record.shape}, and record 0 has {first.shape}. "
                "Resize them in the transform, or give PIL images."
            )
        if not np.can_cast(record.dtype, x.dtype):
            x = x.astype(np.result_type(x, record))
        x[row] = record
        labels.append(label)
        if row == PROBED and x.ndim > 2 and x.dtype.kind == "f":
            inputs(SOURCE, x[:row])  # Refuses normalised images before the rest are read.
    return Part(x, _array(labels))


def _record(dataset: Any, role: str, row: int) -> Sequence[Any]:
    try:
        item = dataset[row]
    except Exception as error:
        raise InputError(f"{SOURCE}: {role} record {row} raised {type(error).__name__}: {error}") from error
    if not isinstance(item, tuple | list) or len(item) != 2:
        got = type(item).__name__ + (f" of {len(item)}" if isinstance(item, tuple | list) else "")
        raise InputError(f"{SOURCE}: each item of a Dataset must be (input, label), not a {got}.")
    return item


def _array(value: Any) -> Array:
    """A view that cannot be written to, so the user's data is safe with no copy made."""
    if isinstance(value, torch.Tensor):
        tensor = value.to_dense()
        value = (tensor.float() if tensor.dtype == torch.bfloat16 else tensor).numpy(force=True)
    elif isinstance(value, tuple | list) and value and isinstance(value[0], torch.Tensor):
        value = list(map(_array, value))
    try:
        array = np.asarray(value).view()
    except ValueError as error:
        raise InputError(f"{SOURCE}: the records, or their labels, differ in shape.") from error
    # pandas gives objects for text, and for columns of several types.
    if array.dtype == object:
        with contextlib.suppress(TypeError, ValueError):
            array = array.astype(str if all(isinstance(cell, str) for cell in array.flat) else np.float64)
    array.flags.writeable = False
    return array
