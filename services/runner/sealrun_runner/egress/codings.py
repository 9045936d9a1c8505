"""Undoes a body's Content-Encoding in pieces of bounded size, however well it was compressed."""

import asyncio
import zlib
from collections.abc import AsyncIterator, Callable, Iterator
from typing import Protocol

import brotli
import zstandard

from sealrun_net.errors import NetworkError

Chunks = AsyncIterator[bytes]

_PIECE_BYTES = 256 * 1024
_MAX_CODINGS = 3
_ZSTD_SLICE_BYTES = 64  # It takes no limit on output, and four bytes can stand for 128 KiB.
_ZSTD_WINDOW_BYTES = 8 * 1024 * 1024  # The most that HTTP allows.
_GZIP_FIRST_BYTE = 0x1F


class _Decoder(Protocol):
    def feed(self, data: bytes) -> Iterator[bytes]:
        """All that can be decoded so far. Each step of the iterator does a bounded amount of work."""

    def is_cut_short(self) -> bool: ...


class _Inflater:
    """For gzip and deflate, since servers confuse the two."""

    def __init__(self) -> None:
        self._member: zlib._Decompress | None = None
        self._is_past_end = False

    def feed(self, data: bytes) -> Iterator[bytes]:
        while data and not self._is_past_end:
            if self._member and self._member.eof and data[0] != _GZIP_FIRST_BYTE:
                self._is_past_end = True  # What follows is padding, and not gzip's next member.
                return
            if self._member is None or self._member.eof:
                # Some servers' `deflate` has no header.
                has_header = data[0] == _GZIP_FIRST_BYTE or data[0] & 0x8F == zlib.DEFLATED
                self._member = zlib.decompressobj(32 + zlib.MAX_WBITS if has_header else -zlib.MAX_WBITS)
            member = self._member
            yield (piece := member.decompress(data, _PIECE_BYTES))
            while len(piece) == _PIECE_BYTES and not member.eof:
                yield (piece := member.decompress(member.unconsumed_tail, _PIECE_BYTES))
            data = member.unused_data

    def is_cut_short(self) -> bool:
        return self._member is not None and not self._member.eof


class _Brotli:
    def __init__(self) -> None:
        self._decoder = brotli.Decompressor()
        self._has_begun = False

    def feed(self, data: bytes) -> Iterator[bytes]:
        self._has_begun = True
        while not self._decoder.is_finished():
            piece = self._decoder.process(data, output_buffer_limit=_PIECE_BYTES)
            if not piece:
                return
            yield piece
            data = b""

    def is_cut_short(self) -> bool:
        return self._has_begun and not self._decoder.is_finished()


class _Zstandard:
    def __init__(self) -> None:
        self._frames = zstandard.ZstdDecompressor(max_window_size=_ZSTD_WINDOW_BYTES)
        self._frame: zstandard.ZstdDecompressionObj | None = None

    def feed(self, data: bytes) -> Iterator[bytes]:
        for start in range(0, len(data), _ZSTD_SLICE_BYTES):
            rest = data[start : start + _ZSTD_SLICE_BYTES]
            while rest:
                if self._frame is None or self._frame.eof:
                    self._frame = self._frames.decompressobj()
                yield self._frame.decompress(rest)
                rest = self._frame.unused_data if self._frame.eof else b""

    def is_cut_short(self) -> bool:
        return self._frame is not None and not self._frame.eof


_DECODERS: dict[bytes, Callable[[], _Decoder]] = {
    b"gzip": _Inflater,
    b"x-gzip": _Inflater,
    b"deflate": _Inflater,
    b"br": _Brotli,
    b"zstd": _Zstandard,
}


class DamagedBody(NetworkError):
    code = "Z_DATA_ERROR"

    def __init__(self) -> None:
        super().__init__("The response's compressed body is damaged.")


def _codings(content_encoding: bytes) -> list[bytes]:
    return [each for each in content_encoding.lower().replace(b",", b" ").split() if each != b"identity"]


def can_decode(content_encoding: bytes) -> bool:
    codings = _codings(content_encoding)
    return len(codings) <= _MAX_CODINGS and all(each in _DECODERS for each in codings)


def has_large_window(content_encoding: bytes) -> bool:
    """Whether a decoder of this body may hold many MiB, where gzip's holds 32 KiB."""
    return not {b"br", b"zstd"}.isdisjoint(_codings(content_encoding))


def _take(pieces: Iterator[bytes]) -> tuple[bytes, bool]:
    """About one piece's worth, and whether there may be more."""
    taken = bytearray()
    for piece in pieces:
        taken += piece
        if len(taken) >= _PIECE_BYTES:
            return bytes(taken), True
    return bytes(taken), False


async def _decode(chunks: Chunks, decoder: _Decoder, forgives_cut: bool) -> Chunks:
    async for data in chunks:
        pieces = decoder.feed(data)
        has_more = True
        while has_more:
            try:
                # The libraries release the GIL, so the event loop goes on meanwhile.
                piece, has_more = await asyncio.to_thread(_take, pieces)
            except (zlib.error, brotli.error, zstandard.ZstdError):
                raise DamagedBody from None
            if piece:
                yield piece
    if decoder.is_cut_short() and not forgives_cut:
        raise DamagedBody


def decoded(chunks: Chunks, content_encoding: bytes, *, forgives_cut: bool = False) -> Chunks:
    """A body in a coding that is unknown here is left as it is.

    With `forgives_cut`, a body that HTTP delivered whole may end before its coding does, as a gzip reply with
    no trailer does. Browsers and Node accept that.
    """
    for coding in reversed(_codings(content_encoding) if can_decode(content_encoding) else []):
        chunks = _decode(chunks, _DECODERS[coding](), forgives_cut)
    return chunks
