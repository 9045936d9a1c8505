"""Files and stored values: upload, download with ranges, and deletion."""

import contextlib
import re
from collections.abc import AsyncGenerator, AsyncIterator
from urllib.parse import quote

import msgspec
from google.protobuf.empty_pb2 import Empty
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from sealrun.runner.v1 import value_service_pb2 as pb
from sealrun.runner.v1.value_pb2 import Value
from sealrun_base.errors import InvalidArgument, OutOfRange, invalid_field
from sealrun_gateway.bodies import Bodies, media_type, refuse_compression
from sealrun_gateway.errors import error_response, unsupported_media_type
from sealrun_gateway.exchange import Stream
from sealrun_gateway.plain import to_plain
from sealrun_gateway.services import Caller, Services

_RANGE = re.compile(r"bytes=([0-9]{0,30})-([0-9]{0,30})", re.IGNORECASE)
# Clients send these when they don't know the type, and then the name is a better guide.
_DEFAULT_TYPES = ("application/octet-stream", "application/x-www-form-urlencoded")


def _upload_start(request: Request, *further_options: str) -> pb.UploadStart:
    options = ("ttl", "sha256", *further_options)
    for name in request.query_params:
        if name not in options:  # A misspelt one would leave the upload unchecked, or kept for too long.
            raise invalid_field(name[:100], f"is no option of this upload; there are {', '.join(options)}")
    start = pb.UploadStart()
    if (ttl := request.query_params.get("ttl")) is not None:
        if not re.fullmatch(r"[0-9]{1,10}", ttl):
            raise invalid_field("ttl", "must be a whole number of seconds")
        start.ttl.FromSeconds(int(ttl))
    return start


def _wanted_range(request: Request, size: int, etag: str) -> range | None:
    """The one range that is asked for, which is empty if it lies outside. HTTP lets any other be ignored."""
    found = _RANGE.fullmatch(request.headers.get("range", ""))
    if found is None or request.headers.get("if-range", etag) != etag:
        return None
    first, last = found.groups()
    if not first:
        return range(max(0, size - int(last)), size) if last else None
    if not last:
        return range(int(first), size)
    return range(int(first), min(size, int(last) + 1)) if int(first) <= int(last) else None


def _attachment(name: str) -> str:
    base_name = name.rpartition("/")[2] or "download"
    plain_name = re.sub(r"[^A-Za-z0-9._ -]", "_", base_name)
    return f"attachment; filename=\"{plain_name}\"; filename*=UTF-8''{quote(base_name, safe='')}"


async def _content(caller: Caller, request: pb.DownloadValueRequest) -> AsyncGenerator[bytes, None]:
    replies = caller.stream("ValueService.DownloadValue", request, pb.DownloadValueResponse)
    async with contextlib.aclosing(replies):
        async for reply in replies:
            yield reply.chunk


class _Values:
    def __init__(self, services: Services, bodies: Bodies) -> None:
        self._services = services
        self._bodies = bodies

    async def upload_file(self, request: Request) -> Response:
        caller = await self._services.caller_of(request)
        start = _upload_start(request, "name")
        start.file.name = request.query_params.get("name", "")
        if not start.file.name:
            raise invalid_field("name", "is required, in the query")
        if media_type(request) == "multipart/form-data":
            raise unsupported_media_type("application/octet-stream")  # The form's wrapping would be stored.
        if media_type(request) not in _DEFAULT_TYPES:
            start.file.content_type = request.headers.get("content-type", "")
        return await self._upload(request, caller, start)

    async def upload_json(self, request: Request) -> Response:
        caller = await self._services.caller_of(request)
        try:
            return await self._upload(request, caller, _upload_start(request))
        except InvalidArgument as error:
            error.message = error.message.replace("set `start.file`", "post it to /v1/files")
            raise

    async def _upload(self, request: Request, caller: Caller, start: pb.UploadStart) -> Response:
        refuse_compression(request)

        async def messages() -> AsyncIterator[pb.UploadValueRequest]:
            yield pb.UploadValueRequest(start=start)
            async for chunk in self._bodies.chunks(request):
                yield pb.UploadValueRequest(chunk=chunk)
            yield pb.UploadValueRequest(finish=pb.UploadFinish(sha256=request.query_params.get("sha256", "")))

        value = await caller.send("ValueService.UploadValue", messages(), Value)
        return Response(msgspec.json.encode(to_plain(value)), 201, media_type="application/json")

    async def one(self, request: Request) -> Response:
        caller = await self._services.caller_of(request)
        value_id = request.path_params["id"]
        if request.method != "DELETE":
            return await self._download(request, caller, value_id)
        await caller.call("ValueService.DeleteValue", pb.DeleteValueRequest(id=value_id), Empty)
        return Response(status_code=204)

    async def _download(self, request: Request, caller: Caller, value_id: str) -> Response:
        value = await caller.call("ValueService.GetValue", pb.GetValueRequest(id=value_id), Value)
        about = value.file if value.HasField("file") else value.stored
        size = about.size_bytes
        etag = f'"{about.sha256}"'
        wanted = _wanted_range(request, size, etag)
        if wanted is not None and not wanted:
            refusal = error_response(OutOfRange("RANGE_NOT_SATISFIABLE", f"There are only {size:,} bytes."))
            refusal.headers["content-range"] = f"bytes */{size}"
            return refusal
        part = wanted or range(size)
        headers = {
            "accept-ranges": "bytes",
            "content-disposition": _attachment(value.file.name or f"{about.id}.json"),
            "content-length": str(len(part)),
            "etag": etag,
        }
        if wanted:
            headers["content-range"] = f"bytes {part.start}-{part.stop - 1}/{size}"
        status = 206 if wanted else 200
        # Never the file's own type: a step chose it, and a browser would run a page or a script.
        kind = "application/octet-stream"
        if request.method == "HEAD":
            return Response(None, status, headers, kind)
        download = pb.DownloadValueRequest(id=value_id, offset=part.start, length=len(part))
        return Stream(_content(caller, download), kind, status, headers)


def routes(services: Services, bodies: Bodies) -> list[Route]:
    values = _Values(services, bodies)
    return [
        Route("/v1/files", values.upload_file, methods=["POST"]),
        Route("/v1/values", values.upload_json, methods=["POST"]),
        Route("/v1/files/{id}", values.one, methods=["GET", "DELETE"]),
        Route("/v1/values/{id}", values.one, methods=["GET", "DELETE"]),
    ]
