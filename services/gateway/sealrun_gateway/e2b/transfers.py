"""`/files`: a file's bytes, in and out. Both are streamed, so only the disk limits a file's size."""

import contextlib
import posixpath
import zlib
from collections.abc import AsyncGenerator, AsyncIterable, AsyncIterator

from python_multipart import MultipartParser
from python_multipart.exceptions import FormParserError
from python_multipart.multipart import parse_options_header
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from sealrun.runner.v1 import session_service_pb2 as pb
from sealrun_base.errors import InvalidArgument, invalid_field
from sealrun_base.settings import KIB, MIB
from sealrun_gateway.bodies import Bodies, media_type, refuse_compression
from sealrun_gateway.e2b.access import Access, Sandbox
from sealrun_gateway.e2b.errors import E2bRoute, envd_error
from sealrun_gateway.errors import unsupported_media_type
from sealrun_gateway.exchange import Stream

_PART_BYTES = MIB
_MAX_FILES = 10_000
_MAX_HEADER_BYTES = 16 * KIB


def _bad_upload(problem: str) -> InvalidArgument:
    return InvalidArgument("INVALID_UPLOAD", f"The upload {problem}.")


class _FileWriter:
    """Writes one file in parts. One of up to a part's size is written only once all of it has come."""

    def __init__(self, sandbox: Sandbox, path: str) -> None:
        if not path:
            raise invalid_field("path", "is required")
        self._sandbox = sandbox
        self._path = path
        self._pending = bytearray()
        self._offset = 0

    async def write(self, data: bytes) -> None:
        self._pending += data
        while len(self._pending) > _PART_BYTES:
            await self._send_part()

    async def finish(self) -> dict[str, str]:
        file = await self._send_part()
        return {"name": posixpath.basename(file.path), "type": "file", "path": file.path}

    async def _send_part(self) -> pb.SessionFile:
        data = bytes(self._pending[:_PART_BYTES])
        del self._pending[:_PART_BYTES]
        request = pb.WriteSessionFileRequest(
            session=self._sandbox.session, path=self._path, data=data, offset=self._offset
        )
        self._offset += len(data)
        return await self._sandbox.caller.call("SessionService.WriteSessionFile", request, pb.SessionFile)


async def _gunzipped(chunks: AsyncIterable[bytes]) -> AsyncIterator[bytes]:
    inflater = zlib.decompressobj(zlib.MAX_WBITS | 16)
    try:
        async for chunk in chunks:
            while data := inflater.decompress(inflater.unconsumed_tail + chunk, _PART_BYTES):
                chunk = b""
                yield data
            if inflater.unused_data:
                raise _bad_upload("goes on after its gzip stream")
    except zlib.error:
        raise _bad_upload("isn't valid gzip") from None
    if not inflater.eof:
        raise _bad_upload("ends inside its gzip stream")


class _Form:
    """Splits a multipart body as it arrives: into each file's name, as text, and then its bytes."""

    def __init__(self, content_type: str) -> None:
        boundary = parse_options_header(content_type)[1].get(b"boundary")
        if not boundary:
            raise _bad_upload("names no boundary")
        self._pieces: list[str | bytes] = []
        self._header = b""
        self._name = ""
        self._is_whole = False
        self._parser = MultipartParser(
            boundary,
            {
                "on_header_field": self._add_to_header,
                "on_header_value": self._add_to_header,
                "on_header_end": self._end_header,
                "on_headers_finished": self._begin_file,
                "on_part_data": lambda data, start, end: self._pieces.append(data[start:end]),
                "on_end": self._end,
            },
        )

    def _add_to_header(self, data: bytes, start: int, end: int) -> None:
        self._header += data[start:end]
        if len(self._header) > _MAX_HEADER_BYTES:
            raise _bad_upload(f"has a header of more than {_MAX_HEADER_BYTES:,} bytes")

    def _end_header(self) -> None:
        if self._header.lower().startswith(b"content-disposition"):
            self._name = parse_options_header(self._header)[1].get(b"filename", b"").decode(errors="replace")
        self._header = b""

    def _begin_file(self) -> None:
        self._pieces.append(self._name)
        self._name = ""

    def _end(self) -> None:
        self._is_whole = True

    async def pieces(self, chunks: AsyncIterable[bytes]) -> AsyncIterator[str | bytes]:
        async for chunk in chunks:
            try:
                self._parser.write(chunk)
            except FormParserError:
                raise _bad_upload("isn't a valid multipart form") from None
            pieces, self._pieces = self._pieces, []
            for piece in pieces:
                yield piece
        if not self._is_whole:
            raise _bad_upload("ends inside its multipart form")


async def _write_form(
    sandbox: Sandbox, path: str, pieces: AsyncIterable[str | bytes]
) -> list[dict[str, str]]:
    """Without a `path`, each part's file name is its path."""
    written = []
    writer: _FileWriter | None = None
    async for piece in pieces:
        if isinstance(piece, bytes):
            assert writer is not None, "A part's name comes before its bytes."
            await writer.write(piece)
            continue
        if writer is not None:
            if path:
                raise _bad_upload("has several files for one path")
            written.append(await writer.finish())
        if len(written) == _MAX_FILES:
            raise _bad_upload(f"has more than {_MAX_FILES:,} files")
        writer = _FileWriter(sandbox, path or piece)
    if writer is not None:
        written.append(await writer.finish())
    return written


async def _read(sandbox: Sandbox, path: str) -> AsyncGenerator[bytes, None]:
    request = pb.ReadSessionFileRequest(session=sandbox.session, path=path)
    parts = sandbox.caller.stream("SessionService.ReadSessionFile", request, pb.ReadSessionFileResponse)
    async with contextlib.aclosing(parts):
        async for part in parts:
            yield part.data


def routes(access: Access, bodies: Bodies) -> list[Route]:
    async def download(request: Request) -> Response:
        sandbox = await access.sandbox(request)
        return Stream(_read(sandbox, request.query_params.get("path", "")), "application/octet-stream")

    async def upload(request: Request) -> Response:
        sandbox = await access.sandbox(request)
        path = request.query_params.get("path", "")
        chunks = bodies.chunks(request)
        if request.headers.get("content-encoding") == "gzip":
            chunks = _gunzipped(chunks)
        else:
            refuse_compression(request)
        if media_type(request) == "multipart/form-data":
            form = _Form(request.headers["content-type"])
            return JSONResponse(await _write_form(sandbox, path, form.pieces(chunks)))
        if media_type(request) != "application/octet-stream":
            raise unsupported_media_type("application/octet-stream")
        writer = _FileWriter(sandbox, path)
        async for chunk in chunks:
            await writer.write(chunk)
        return JSONResponse([await writer.finish()])

    return [E2bRoute("GET", "/files", download, envd_error), E2bRoute("POST", "/files", upload, envd_error)]
