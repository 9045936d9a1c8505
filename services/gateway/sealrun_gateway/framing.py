"""Connect's framing of a stream: a flag byte, a four-byte big-endian length and the message."""

import struct
from collections.abc import AsyncIterable, AsyncIterator

import msgspec

from sealrun_base.errors import InvalidArgument, ServiceError
from sealrun_gateway.errors import error_body, too_large

_HEADER = struct.Struct(">BI")
_END_OF_STREAM = 2
HEADER_BYTES = _HEADER.size


def _bad_frame(message: str) -> InvalidArgument:
    return InvalidArgument("INVALID_FRAME", message)


def frame(message: bytes, flags: int = 0) -> bytes:
    return _HEADER.pack(flags, len(message)) + message


def last_frame(error: ServiceError | None = None) -> bytes:
    return frame(msgspec.json.encode({"error": error_body(error)} if error else {}), _END_OF_STREAM)


def only_message(body: bytes) -> bytes:
    """The message of a request that must have exactly one frame."""
    if len(body) < HEADER_BYTES or _HEADER.unpack_from(body) != (0, len(body) - HEADER_BYTES):
        raise _bad_frame("Send one frame: a zero byte, a four-byte big-endian length and the message.")
    return body[HEADER_BYTES:]


async def read_frames(chunks: AsyncIterable[bytes], max_bytes: int) -> AsyncIterator[bytes]:
    """The messages of a request, each of at most `max_bytes`."""
    pending = bytearray()
    async for chunk in chunks:
        pending += chunk
        while len(pending) >= HEADER_BYTES:
            flags, size = _HEADER.unpack_from(pending)
            if flags:
                raise _bad_frame("A frame starts with a zero byte, and its message isn't compressed.")
            if size > max_bytes:
                raise too_large(max_bytes)
            end = HEADER_BYTES + size
            if len(pending) < end:
                break
            yield bytes(pending[HEADER_BYTES:end])
            del pending[:end]
    if pending:
        raise _bad_frame("The request ends inside a frame.")
