"""Models and updates in transit: named arrays whose size is known before their values are."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from types import MappingProxyType
from typing import Any, TypeAlias

import msgpack
import numpy as np
from numpy.typing import NDArray

from broker.errors import ProtocolError
from broker.reading import unpack

Arrays: TypeAlias = Mapping[str, NDArray[Any]]

MAX_PARCEL_BYTES = 2**31 - 1
MAX_PARCEL_VALUES = 200_000
"""Enough for 25,000 arrays of four dimensions."""
DTYPES = frozenset({"|b1", "|i1", "|u1", "<i2", "<u2", "<i4", "<u4", "<i8", "<u8", "<f2", "<f4", "<f8"})


def pack_arrays(arrays: Arrays) -> bytes:
    packed: bytes = msgpack.packb(
        {name: _entry(array, array.ravel().view("u1").data) for name, array in arrays.items()}
    )
    return packed


def unpack_arrays(data: bytes) -> Arrays:
    entries = unpack(data, MAX_PARCEL_BYTES, MAX_PARCEL_VALUES)
    try:
        if unknown := {entry["dtype"] for entry in entries.values()} - DTYPES:
            raise ValueError(f"unknown dtype {unknown.pop()!r}")
        return {name: np.frombuffer(e["data"], e["dtype"]).reshape(e["shape"]) for name, e in entries.items()}
    except (ValueError, TypeError, KeyError, AttributeError, OverflowError) as error:
        raise ProtocolError(f"not named arrays: {error}") from error


def packed_size(arrays: Arrays) -> int:
    """The length of `pack_arrays(arrays)`, without packing the values."""
    frame = msgpack.packb({name: _entry(array, b"") for name, array in arrays.items()})
    return len(frame) + sum(bytes_beyond_empty(array.nbytes) for array in arrays.values())


def bytes_beyond_empty(length: int) -> int:
    """How much longer msgpack makes a binary value of this length than an empty one."""
    return length + (0 if length < 2**8 else 1 if length < 2**16 else 3)


def _entry(array: NDArray[Any], data: bytes | memoryview) -> dict[str, Any]:
    if array.dtype.str not in DTYPES:
        raise TypeError(f"arrays of type {array.dtype} cannot be sent")
    return {"dtype": array.dtype.str, "shape": array.shape, "data": data}


@dataclass(eq=False)
class Parcel:
    """Nodes move a parcel by its size alone. Only jobs and the codec look inside.

    It holds arrays, or their encoding, or only a `promise`: the job that a driver has yet to run.
    """

    size: int
    contents: Arrays | None = None
    encoded: bytes | None = None
    promise: Any = None
    _is_sound: bool = False

    @classmethod
    def of(cls, arrays: Arrays) -> "Parcel":
        parcel = cls(packed_size(arrays))
        parcel.fill(arrays)
        return parcel

    def fill(self, arrays: Arrays) -> None:
        views = {name: np.asarray(array).view() for name, array in arrays.items()}
        for view in views.values():
            view.flags.writeable = False
        self.contents, self.promise = MappingProxyType(views), None

    def arrays(self) -> Arrays:
        """Read-only, and the same object each time, because every recipient in this process shares them."""
        encoded = self.encoded
        if self.contents is None:
            if encoded is None:
                raise RuntimeError("a parcel was opened before its job ran")
            # An RSU holds many, so it keeps one form of each.
            self.contents, self.encoded = MappingProxyType(unpack_arrays(encoded)), None
        return self.contents

    def flaw(self, blank: Arrays) -> str | None:
        """Why this cannot be aggregated with others that are laid out like `blank`, if there is a reason."""
        try:
            arrays = self.arrays()
        except ProtocolError as error:
            return str(error)
        if arrays.keys() != blank.keys():
            return "wrong array names"
        for name, like in blank.items():
            if ((array := arrays[name]).dtype, array.shape) != (like.dtype, like.shape):
                return f"wrong type or shape of {name}"
            # A model may hold infinities of its own, such as an attention mask.
            finite = np.isfinite(array)
            if not (finite.all() or (finite | (array == like)).all()):
                return f"NaN or infinity in {name}"
        return None

    def data(self) -> bytes:
        encoded = self.encoded or pack_arrays(self.arrays())
        self.encoded = encoded
        return encoded


@dataclass(frozen=True)
class Piece:
    """A stretch of a parcel's encoding, which is not made until a codec asks for it."""

    parcel: Parcel
    start: int
    length: int

    @classmethod
    def of(cls, data: bytes) -> "Piece":
        return cls(Parcel(len(data), encoded=data), 0, len(data))

    def data(self) -> memoryview:
        return memoryview(self.parcel.data())[self.start : self.start + self.length]


def join(pieces: Sequence[Piece]) -> Parcel:
    """The parcel that consecutive pieces make up. Pieces that never left this process give back their own."""
    size, whole = sum(piece.length for piece in pieces), pieces[0].parcel
    if size == whole.size and all(piece.parcel is whole for piece in pieces):
        return whole
    return Parcel(size, encoded=b"".join(piece.data() for piece in pieces))
