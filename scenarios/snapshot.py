"""A virtual run's state as bytes, and back. Saving fails on anything that is not plain data.

A snapshot is read by the version that wrote it. It holds no code: only our own dataclasses are rebuilt.
"""

import dataclasses
import json
import sys
from collections.abc import Mapping
from typing import Any

import msgpack
import numpy as np

from broker.parcel import pack_arrays, unpack_arrays
from learning.section import Section
from scenarios.virtual import State

PACKAGES = ("broker", "cloud", "learning", "rsu_edge", "scenarios", "vehicle_obu")
COLLECTIONS: dict[str, type] = {"list": list, "tuple": tuple, "set": set, "frozenset": frozenset}


def save(state: State) -> bytes:
    numbers: dict[int, int] = {}

    def plain(value: Any) -> Any:
        kind = type(value)
        if value is None or kind in (bool, int, float, str, bytes):
            return value
        if kind in COLLECTIONS.values():
            return [kind.__name__, *map(plain, sorted(value) if kind in (set, frozenset) else value)]
        if isinstance(value, Mapping):
            return ["dict", *([plain(key), plain(item)] for key, item in value.items())]
        if kind is np.ndarray:
            return ["array", pack_arrays({"": value})]
        if kind is np.random.Generator:
            return ["generator", json.dumps(value.bit_generator.state)]
        if isinstance(value, Section):
            return ["section", kind.__module__, kind.__name__, value.model_dump()]
        if not dataclasses.is_dataclass(value):
            raise TypeError(f"a {kind.__name__} in the virtual state is not plain data")
        # Objects that are shared, as a parcel is by all who hold it, must be shared again when restored.
        if id(value) in numbers:
            return ["again", numbers[id(value)]]
        number = numbers[id(value)] = len(numbers)
        return [
            "object",
            kind.__module__,
            kind.__name__,
            number,
            {k: plain(v) for k, v in vars(value).items() if not k.startswith("_")},
        ]

    data: bytes = msgpack.packb(plain(state))
    return data


def restore(data: bytes) -> State:
    objects: dict[int, Any] = {}

    def built(value: Any) -> Any:
        match value:
            case ["dict", *items]:
                return {built(key): built(item) for key, item in items}
            case ["array", packed]:
                return unpack_arrays(packed)[""]
            case ["generator", text]:
                bits = np.random.PCG64(0)
                bits.state = json.loads(text)
                return np.random.Generator(bits)
            case ["section", module, name, values]:
                return _own_class(module, name).model_validate(values)
            case ["again", number]:
                return objects[number]
            case ["object", module, name, number, fields]:
                instance = objects[number] = object.__new__(_own_class(module, name))
                vars(instance).update({key: built(item) for key, item in fields.items()})
                return instance
            case [collection, *items]:
                return COLLECTIONS[collection](map(built, items))
        return value

    state: State = built(msgpack.unpackb(data))
    return state


def _own_class(module: str, name: str) -> Any:
    found = getattr(sys.modules.get(module), name, None) if module.partition(".")[0] in PACKAGES else None
    if not (isinstance(found, type) and (dataclasses.is_dataclass(found) or issubclass(found, Section))):
        raise ValueError(f"a snapshot cannot hold a {module}.{name}")
    return found
