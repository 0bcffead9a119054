"""Messages as msgpack: `[version, {"kind": ..., fields}]`. Checksums are made and checked here."""

import struct
import zlib
from typing import Any

import msgpack
from pydantic import TypeAdapter, ValidationError

from broker.chunks import LARGEST
from broker.errors import ProtocolError
from broker.messages import Chunk, Gone, Message, tagged
from broker.parcel import Piece, bytes_beyond_empty

VERSION = 1
MAX_CHUNK_BYTES = LARGEST
MAX_MESSAGE_BYTES = 2_000_000

_MESSAGES: TypeAdapter[Message] = TypeAdapter(tagged(Message))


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
    if len(payload) > MAX_MESSAGE_BYTES:
        raise ProtocolError(f"{len(payload)} bytes, and the limit is {MAX_MESSAGE_BYTES}")
    try:
        version, fields = msgpack.unpackb(payload)
        if version != VERSION:
            raise ProtocolError(f"format version {version!r:.20}, and this node speaks {VERSION}")
        if fields["kind"] == "Chunk":
            data = fields["piece"]["data"]
            if fields["piece"]["crc32"] != _checksum(data):
                raise ProtocolError("a chunk that fails its checksum")
            fields["piece"] = Piece.of(data)
        return _MESSAGES.validate_python(fields)
    except ValidationError as error:
        first = error.errors()[0]
        raise ProtocolError(f"{'.'.join(map(str, first['loc']))}: {first['msg']}"[:200]) from error
    except (ValueError, TypeError, KeyError) as error:
        raise ProtocolError(f"not a message ({error!r:.100})") from error


def _pack(message: Message, data: bytes | memoryview) -> bytes:
    def fields(value: Any) -> dict[str, Any]:
        if isinstance(value, Piece):
            return {"crc32": _checksum(data), "data": data}
        return {"kind": type(value).__name__, **vars(value)}

    packed: bytes = msgpack.packb((VERSION, message), default=fields)
    return packed


def _checksum(data: bytes | memoryview) -> bytes:
    # Four bytes rather than an integer, whose encoded length would depend on values not yet computed.
    return struct.pack("<I", zlib.crc32(data))
