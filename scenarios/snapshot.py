"""A run's state as bytes, and back. Saving fails on anything that is not plain data.

A snapshot holds no code: only our own dataclasses are rebuilt. A field that a class has gained since takes
its default. Any other change to these classes needs a new format of checkpoint.
"""

import dataclasses
import json
import sys
from collections.abc import Callable, Mapping
from typing import Any

import msgpack
import numpy as np

PACKAGES = ("broker", "cloud", "learning", "rsu_edge", "scenarios", "vehicle_obu")
COLLECTIONS: dict[str, type] = {"list": list, "tuple": tuple, "set": set, "frozenset": frozenset}
ATOMS = frozenset({type(None), bool, int, float, str})


def save(state: Any, fixtures: Mapping[str, object]) -> memoryview:
    """`fixtures` are what the scenario or another file provides. Only their names are saved."""
    # Objects that are shared, as a parcel is by all who hold it, must be shared again when restored.
    known: dict[int, list[Any]] = {id(fixture): ["fixture", name] for name, fixture in fixtures.items()}
    kept: list[object] = []  # An array that a mapping makes as it is read would pass its id on.

    def plain(value: Any) -> Any:
        kind = type(value)
        if kind in ATOMS:
            return value
        if again := known.get(id(value)):
            return again
        if kind is bytes:
            return value
        if kind in (list, tuple, set, frozenset):
            return [kind.__name__, *map(plain, sorted(value) if kind in (set, frozenset) else value)]
        if isinstance(value, Mapping):
            return ["dict", *([plain(key), plain(item)] for key, item in value.items())]
        if isinstance(value, np.generic):
            return ["scalar", value.dtype.str, value.tobytes()]
        if kind is np.random.Generator:
            return ["generator", json.dumps(value.bit_generator.state)]
        if not (kind is np.ndarray or dataclasses.is_dataclass(value)):
            raise TypeError(f"a {kind.__name__} in the run's state is not plain data")
        number = len(known)
        known[id(value)] = ["again", number]
        kept.append(value)
        if kind is np.ndarray:
            return ["array", number, value.dtype.str, value.shape, value.ravel().view("u1").data]
        fields = {name: plain(item) for name, item in vars(value).items() if name[0] != "_"}
        return ["object", kind.__module__, kind.__name__, number, fields]

    packer = msgpack.Packer(autoreset=False)
    packer.pack(plain(state))
    data: memoryview = packer.getbuffer()
    return data


def restore(data: bytes | memoryview, fixture: Callable[[str], object]) -> Any:
    objects: dict[int, Any] = {}

    def built(value: Any) -> Any:
        match value:
            case ["dict", *items]:
                return {built(key): built(item) for key, item in items}
            case ["array", number, dtype, shape, values]:
                return objects.setdefault(number, np.frombuffer(values, dtype).reshape(shape))
            case ["scalar", dtype, values]:
                return np.frombuffer(values, dtype)[0]
            case ["generator", text]:
                bits = np.random.PCG64(0)
                bits.state = json.loads(text)
                return np.random.Generator(bits)
            case ["fixture", name]:
                return fixture(name)
            case ["again", number]:
                return objects[number]
            case ["object", module, name, number, fields]:
                kind = _own_class(module, name)
                instance = objects[number] = object.__new__(kind)
                for field in dataclasses.fields(kind):
                    vars(instance)[field.name] = (
                        built(fields[field.name]) if field.name in fields else _default(field)
                    )
                return instance
            case [collection, *items]:
                return COLLECTIONS[collection](map(built, items))
        return value

    return built(msgpack.unpackb(data))


def _own_class(module: str, name: str) -> Any:
    found = getattr(sys.modules.get(module), name, None) if module.partition(".")[0] in PACKAGES else None
    if not (isinstance(found, type) and dataclasses.is_dataclass(found)):
        raise ValueError(f"a snapshot cannot hold a {module}.{name}")
    return found


def _default(field: "dataclasses.Field[Any]") -> Any:
    if field.default_factory is not dataclasses.MISSING:
        return field.default_factory()
    if field.default is dataclasses.MISSING:
        raise ValueError(f"the snapshot lacks {field.name}")
    return field.default
