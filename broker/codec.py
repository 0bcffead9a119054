"""Messages as msgpack: `[version, {"kind": ..., fields}]`. Checksums are made and checked here."""

import struct
import zlib
from typing import Any

import msgpack

from broker.chunks import LARGEST
from broker.errors import ProtocolError
from broker.messages import Chunk, Gone, Message, tagged
from broker.parcel import Piece, bytes_beyond_empty
from broker.reading import Validator, unpack

VERSION = 1
MAX_CHUNK_BYTES = LARGEST
MAX_MESSAGE_BYTES = 2_000_000
MAX_MESSAGE_VALUES = 200_000

_validated = Validator(tagged(Message))


def encode(message: Message) -> bytes:
    if isinstance(message, Gone):
        return b""
    return _pack(message, message.piece.data() if isinstance(message, Chunk) else b"")


def encoded_size(message: Message) -> int:
    """The length of `encode(message)`, without opening a chunk's parcel."""
    if isinstance(message, Chunk):
        return len(_pack(message, b"")) + bytes_beyond_empty(message.piece.length)
    return len(encode(message))


def decode(payload: bytes) -> Message:
    if not payload:
        return Gone()
    match unpack(payload, MAX_MESSAGE_BYTES, MAX_MESSAGE_VALUES):
        case [int(version), _] if version != VERSION:
            raise ProtocolError(f"format version {version}, and this node speaks {VERSION}")
        case [int(), {"kind": "Chunk", "piece": {"crc32": stated, "data": bytes(data)}} as fields]:
            chunk: Chunk = _validated(fields | {"piece": Piece.of(data)})
            if stated != _checksum(chunk, data):
                raise ProtocolError("a chunk that fails its checksum", "corrupt")
            return chunk
        case [int(), fields]:
            message: Message = _validated(fields)
            return message
    raise ProtocolError("not a version and a message")


def _pack(message: Message, data: bytes | memoryview) -> bytes:
    def fields(value: Any) -> dict[str, Any]:
        if isinstance(value, Piece) and isinstance(message, Chunk):
            return {"crc32": _checksum(message, data), "data": data}
        return {"kind": type(value).__name__, **vars(value)}

    packed: bytes = msgpack.packb((VERSION, message), default=fields)
    return packed


def _checksum(chunk: Chunk, data: bytes | memoryview) -> bytes:
    """It covers the chunk's place too: sound data at the wrong offset would spoil a model as well."""
    place = zlib.crc32(struct.pack("<QQ", chunk.serial, chunk.offset))
    # Four bytes rather than an integer, whose encoded length would depend on values not yet computed.
    return struct.pack("<I", zlib.crc32(data, place))
