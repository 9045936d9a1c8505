"""Stored values, files and tables. The chunks, checksums and resumption are hidden here."""

import contextlib
import hashlib
import io
import os
import uuid
from collections.abc import AsyncGenerator, Callable
from pathlib import Path
from typing import Any, BinaryIO

from google.protobuf.empty_pb2 import Empty

from sealrun._client import jsontext
from sealrun._client.arguments import Seconds, duration, invalid
from sealrun._client.encoding import Encoder
from sealrun._client.endpoint import PathLike
from sealrun._client.modes import Mode, returning, yielding
from sealrun._client.outcome import decode
from sealrun._client.section import Section
from sealrun.errors import DataLoss, SealrunError
from sealrun.runner.v1 import value_service_pb2 as pb
from sealrun.runner.v1.value_pb2 import File, StoredValue, Table, Value

CHUNK_BYTES = 1024 * 1024

Source = PathLike | bytes | BinaryIO
Stored = File | StoredValue | str  # A handle, or its id.
OnProgress = Callable[[int], object]  # Called with the number of bytes so far.


def _id(value: Stored) -> str:
    return value if isinstance(value, str) else value.id


def _open(source: Source) -> contextlib.AbstractContextManager[BinaryIO]:
    if isinstance(source, bytes):
        return io.BytesIO(source)
    return open(source, "rb") if isinstance(source, str | os.PathLike) else contextlib.nullcontext(source)


class Values(Section[Mode]):
    _service = "sealrun.runner.v1.ValueService"

    @returning
    async def upload_file(
        self,
        source: Source,
        *,
        name: str = "",
        content_type: str = "",
        url: str = "",
        ttl: Seconds | None = None,
        on_progress: OnProgress | None = None,
    ) -> File:
        """Store a path's content, bytes or an open binary file. Only a path brings its own `name`."""
        name = name or (Path(source).name if isinstance(source, str | os.PathLike) else "")
        if not name:
            raise invalid("name", "a file needs one")
        file = File(name=name, content_type=content_type, url=url)
        return (await self._upload(source, file, ttl, on_progress)).file

    @returning
    async def upload_json(
        self, source: Source, *, ttl: Seconds | None = None, on_progress: OnProgress | None = None
    ) -> StoredValue:
        """Store UTF-8 JSON text from a path, bytes or an open binary file, without holding it in memory."""
        return (await self._upload(source, None, ttl, on_progress)).stored

    @returning
    async def put(self, value: Any, *, ttl: Seconds | None = None) -> StoredValue:
        """Store a Python value as JSON."""
        encoder = Encoder()
        encoded = encoder.encode(value, "value")
        if encoded.nested or encoded.WhichOneof("kind") != "json":
            raise invalid("value", "a stored value can't hold files, tables or other stored values")
        if encoder.secrets:
            raise invalid("value", "it holds an outcome with secrets, which later steps would not mask")
        return (await self._upload(encoded.json.encode(), None, ttl, None)).stored

    @returning
    async def get(self, id: str) -> File | StoredValue:
        """Describe a file or stored value without reading it."""
        found: File | StoredValue = decode(await self._call("GetValue", pb.GetValueRequest(id=id), Value))
        return found

    @yielding
    def chunks(self, value: Stored, *, offset: int = 0, length: int = 0) -> AsyncGenerator[bytes, None]:
        """The content, a part at a time. `length=0` is all the rest."""
        return self._chunks(value, offset, length)

    @returning
    async def read(self, value: Stored, *, offset: int = 0, length: int = 0) -> bytes:
        """The content, or a range of it."""
        return b"".join([chunk async for chunk in self._chunks(value, offset, length)])

    @returning
    async def load(self, value: Stored) -> Any:
        """The content, parsed as JSON."""
        text = b"".join([chunk async for chunk in self._chunks(value, 0, 0)])
        return await self._transport.offload(jsontext.parse, text)

    @returning
    async def download(self, value: Stored, path: PathLike, *, on_progress: OnProgress | None = None) -> Path:
        """Write the content to `path`, which is replaced only once all of it has arrived intact."""
        target = Path(path)
        partial = target.with_name(f".sealrun-{uuid.uuid4().hex}.part")
        try:
            with partial.open("xb") as file:
                async with contextlib.aclosing(self._chunks(value, 0, 0)) as chunks:
                    async for chunk in chunks:
                        await self._transport.offload(file.write, chunk)
                        if on_progress:
                            on_progress(file.tell())
            return partial.replace(target)
        finally:
            partial.unlink(missing_ok=True)

    @returning
    async def delete(self, value: Stored) -> None:
        await self._delete(value)

    async def _delete(self, value: Stored) -> None:
        await self._call("DeleteValue", pb.DeleteValueRequest(id=_id(value)), Empty)

    async def _upload(
        self, source: Source, file: File | None, ttl: Seconds | None, on_progress: OnProgress | None
    ) -> Value:
        start = pb.UploadStart(file=file, ttl=duration(ttl, "ttl"))

        async def parts(content: BinaryIO) -> AsyncGenerator[pb.UploadValueRequest, None]:
            yield pb.UploadValueRequest(start=start)
            digest = hashlib.sha256()
            sent = 0
            while chunk := await self._transport.offload(content.read, CHUNK_BYTES):
                digest.update(chunk)
                yield pb.UploadValueRequest(chunk=chunk)
                sent += len(chunk)
                if on_progress:
                    on_progress(sent)
            yield pb.UploadValueRequest(finish=pb.UploadFinish(sha256=digest.hexdigest()))

        # A broken upload leaves nothing behind, so what can be read afresh can be sent again.
        rereadable = isinstance(source, bytes) or (
            isinstance(source, str | os.PathLike) and Path(source).is_file()
        )
        retries = self._transport.retries(rereadable)
        while True:
            with _open(source) as content:
                try:
                    return await self._transport.upload(self._path("UploadValue"), parts(content), Value)
                except SealrunError as error:
                    await retries.wait_or_raise(error)

    async def _chunks(self, value: Stored, offset: int, length: int) -> AsyncGenerator[bytes, None]:
        """Stream the content. After a broken call, resume from the last byte received."""
        retries = self._transport.retries(True)
        digest = hashlib.sha256()
        received = 0
        while not length or received < length:
            request = pb.DownloadValueRequest(
                id=_id(value), offset=offset + received, length=length - received if length else 0
            )
            replies = self._transport.stream(self._path("DownloadValue"), request, pb.DownloadValueResponse)
            try:
                async with contextlib.aclosing(replies):
                    async for reply in replies:
                        chunk = reply.chunk
                        digest.update(chunk)
                        received += len(chunk)
                        yield chunk
                break
            except SealrunError as error:
                await retries.wait_or_raise(error)
        expected = "" if isinstance(value, str) or offset or length else value.sha256
        if expected and expected != digest.hexdigest():
            raise DataLoss(f"What arrived of {_id(value)} fails its checksum.", reason="CHECKSUM_MISMATCH")


class Tables(Section[Mode]):
    _service = "sealrun.runner.v1.ValueService"

    @returning
    async def get(self, name: str) -> Table:
        return await self._call("GetTable", pb.GetTableRequest(name=name), Table)

    @yielding
    def list(self) -> AsyncGenerator[Table, None]:
        return self._pages("ListTables", pb.ListTablesRequest(), pb.ListTablesResponse, lambda p: p.tables)

    @yielding
    def rows(self, name: str) -> AsyncGenerator[dict[str, Any], None]:
        """The rows as they were when the first was read."""
        return self._rows(name, jsontext.parse)

    @yielding
    def rows_json(self, name: str) -> AsyncGenerator[str, None]:
        """Likewise, each as its JSON text."""
        return self._rows(name, str)

    @returning
    async def delete(self, name: str) -> None:
        await self._call("DeleteTable", pb.DeleteTableRequest(name=name), Empty)

    def _rows(self, name: str, read: Callable[[str], Any]) -> AsyncGenerator[Any, None]:
        request = pb.ListTableRowsRequest(name=name, page_size=1000)
        return self._pages(
            "ListTableRows", request, pb.ListTableRowsResponse, lambda p: map(read, p.rows_json)
        )
