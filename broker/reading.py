"""Reading a stranger's msgpack in bounded time and memory. Whatever is wrong with it is a `ProtocolError`."""

import copy
from collections.abc import Collection
from typing import Any, NoReturn, TypeVar

import msgpack
from pydantic import TypeAdapter, ValidationError
from pydantic_core import SchemaValidator

from broker.errors import ProtocolError

MAX_NESTING = 16

Container = TypeVar("Container", list[Any], dict[Any, Any])


def unpack(payload: bytes, most_bytes: int, most_values: int) -> Any:
    """`most_values` is for all arrays' items and maps' values together."""
    if len(payload) > most_bytes:
        raise ProtocolError(f"{len(payload)} bytes, and the limit is {most_bytes}", "too-large")
    depths: dict[int, int] = {}
    count = 0

    def measure(container: Container) -> Container:
        nonlocal count
        items: Collection[Any] = container.values() if isinstance(container, dict) else container
        # An empty one counts too, or a long array of them would be built whole before it is measured.
        count += len(items) or 1
        if count > most_values:
            raise ProtocolError(f"more than {most_values} values", "too-large")
        depth = 1 + max([depths.pop(id(item), 0) for item in items], default=0)
        if depth > MAX_NESTING:
            raise ProtocolError(f"nested more than {MAX_NESTING} deep", "too-large")
        depths[id(container)] = depth
        measured.append(container)  # A repeated key would free it, and its id could be used again.
        return container

    measured: list[object] = []
    try:
        # Room is made for an array as soon as its header is read, so first see that it has its items.
        walker = msgpack.Unpacker(max_buffer_size=len(payload))
        walker.feed(payload)
        walker.skip()
        return msgpack.unpackb(
            payload,
            list_hook=measure,
            object_hook=measure,
            ext_hook=_no_extension,
            max_array_len=most_values,
            max_map_len=most_values,
            max_ext_len=0,
        )
    except msgpack.StackError as error:
        raise ProtocolError(f"nested more than {MAX_NESTING} deep", "too-large") from error
    except (ValueError, msgpack.UnpackException) as error:
        if "exceeds max_array_len" in str(error) or "exceeds max_map_len" in str(error):
            raise ProtocolError(f"more than {most_values} values", "too-large") from error
        raise ProtocolError(f"not msgpack ({str(error) or type(error).__name__:.100})") from error


def _no_extension(code: int, data: bytes) -> NoReturn:
    raise ValueError(f"extension type {code}")


class Validator:
    """It stops at a collection's first bad item. A million of them would each get an error of its own."""

    def __init__(self, kind: Any) -> None:
        schema = copy.deepcopy(TypeAdapter(kind).core_schema)
        _fail_fast(schema)
        self._validate = SchemaValidator(schema).validate_python

    def __call__(self, value: Any) -> Any:
        try:
            return self._validate(value)
        except ValidationError as error:
            first = error.errors(include_url=False, include_input=False)[0]
            where = ".".join(f"{step!s:.40}" for step in first["loc"])
            raise ProtocolError(f"{where}: {first['msg']:.120}".removeprefix(": ")) from None


def _fail_fast(schema: Any) -> None:
    if isinstance(schema, dict) and schema.get("type") in ("list", "tuple", "dict"):
        schema["fail_fast"] = True
    for part in schema.values() if isinstance(schema, dict) else schema if isinstance(schema, list) else ():
        _fail_fast(part)
