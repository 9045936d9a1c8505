"""Undoes a body's Content-Encoding in pieces of bounded size, however well it was compressed."""

import asyncio
import zlib
from collections.abc import AsyncIterator, Callable

import brotli
import zstandard

from sealrun_runner.egress.record import EgressError

Chunks = AsyncIterator[bytes]

_PIECE_BYTES = 256 * 1024
_MAX_CODINGS = 3
_ZSTD_SLICE_BYTES = 256  # It takes no limit on output, and four bytes can stand for 128 KiB.
_ZSTD_WINDOW_BYTES = 8 * 1024 * 1024  # The most that HTTP allows.


async def _inflate(chunks: Chunks) -> Chunks:
    inflater = None
    async for data in chunks:
        while data:
            if inflater and inflater.eof and data[0] != 0x1F:  # Padding, and not gzip's next member.
                break
            if inflater is None or inflater.eof:
                wrapped = data[0] == 0x1F or data[0] & 0x8F == 8  # Some servers' `deflate` has no header.
                inflater = zlib.decompressobj(32 + zlib.MAX_WBITS if wrapped else -zlib.MAX_WBITS)
            yield inflater.decompress(data, _PIECE_BYTES)
            data = inflater.unused_data if inflater.eof else inflater.unconsumed_tail
    if inflater and not inflater.eof:
        yield inflater.flush()
        if not inflater.eof:
            raise EOFError


async def _unbrotli(chunks: Chunks) -> Chunks:
    decoder = None
    async for data in chunks:
        decoder = decoder or brotli.Decompressor()
        yield decoder.process(data, output_buffer_limit=_PIECE_BYTES)
        while not decoder.is_finished() and (piece := decoder.process(b"", output_buffer_limit=_PIECE_BYTES)):
            yield piece
    if decoder and not decoder.is_finished():
        raise EOFError


async def _unzstd(chunks: Chunks) -> Chunks:
    frames, frame = zstandard.ZstdDecompressor(max_window_size=_ZSTD_WINDOW_BYTES), None
    async for data in chunks:
        for start in range(0, len(data), _ZSTD_SLICE_BYTES):
            rest = data[start : start + _ZSTD_SLICE_BYTES]
            while rest:
                frame = frames.decompressobj() if frame is None or frame.eof else frame
                yield frame.decompress(rest)
                rest = frame.unused_data if frame.eof else b""
    if frame and not frame.eof:
        raise EOFError


_DECODERS: dict[bytes, Callable[[Chunks], Chunks]] = {
    b"gzip": _inflate,
    b"x-gzip": _inflate,
    b"deflate": _inflate,
    b"br": _unbrotli,
    b"zstd": _unzstd,
}


def _codings(content_encoding: bytes) -> list[bytes]:
    return [each for each in content_encoding.lower().replace(b",", b" ").split() if each != b"identity"]


def can_decode(content_encoding: bytes) -> bool:
    codings = _codings(content_encoding)
    return len(codings) <= _MAX_CODINGS and all(each in _DECODERS for each in codings)


async def _checked(pieces: Chunks) -> Chunks:
    try:
        async for piece in pieces:
            if piece:
                yield piece
                await asyncio.sleep(0)
    except (zlib.error, brotli.error, zstandard.ZstdError, EOFError):
        raise EgressError("The response's compressed body is damaged.") from None


def decoded(chunks: Chunks, content_encoding: bytes) -> Chunks:
    """A body in a coding that is unknown here is left as it is."""
    for coding in reversed(_codings(content_encoding) if can_decode(content_encoding) else []):
        chunks = _checked(_DECODERS[coding](chunks))
    return chunks
