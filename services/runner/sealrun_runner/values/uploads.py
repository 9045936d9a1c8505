"""Takes an upload's messages, and stores it only if it is whole and valid."""

import codecs
import functools
import hashlib
from collections.abc import AsyncIterator

from sealrun.runner.v1.value_service_pb2 import UploadValueRequest
from sealrun_base.errors import DataLoss, InvalidArgument, invalid_field
from sealrun_runner.buffers.pacing import Pace
from sealrun_runner.buffers.spool import off_loop_if_large
from sealrun_runner.jsontext.check import BadJson, JsonChecker
from sealrun_runner.settings import RunnerSettings
from sealrun_runner.values.store import Stored, ValueStore, check_file_fields


def _out_of_order() -> InvalidArgument:
    return InvalidArgument(
        "UPLOAD_INCOMPLETE", "An upload is one `start`, its chunks, and then one `finish`."
    )


async def _content(requests: AsyncIterator[UploadValueRequest]) -> AsyncIterator[bytes]:
    digest = hashlib.sha256()
    async for request in requests:
        if request.HasField("finish"):
            if request.finish.sha256.lower() not in ("", digest.hexdigest()):
                raise DataLoss(
                    "CHECKSUM_MISMATCH", "What arrived doesn't match `sha256`; nothing was stored."
                )
            return
        if not request.HasField("chunk"):
            break
        chunk = request.chunk
        await off_loop_if_large(len(chunk), functools.partial(digest.update, chunk))
        yield chunk
    raise _out_of_order()


async def _valid_json(chunks: AsyncIterator[bytes], max_depth: int) -> AsyncIterator[bytes]:
    checker = JsonChecker(max_depth)
    pace = Pace()
    first = True
    try:
        async for chunk in chunks:
            text = chunk.removeprefix(codecs.BOM_UTF8) if first else chunk
            first = False
            async for _ in pace.map(checker.feed, text):
                pass
            yield text
        checker.feed(b"", last=True)
    except BadJson as error:
        raise InvalidArgument(
            "INVALID_JSON", f"The upload {error}. To store a file, set `start.file`."
        ) from None


async def upload(
    store: ValueStore, settings: RunnerSettings, tenant: str, requests: AsyncIterator[UploadValueRequest]
) -> Stored:
    requests = aiter(requests)
    first = await anext(requests, None)
    if first is None or not first.HasField("start"):
        raise _out_of_order()
    start, ttl = first.start, None
    if start.HasField("ttl"):
        ttl = start.ttl.seconds + start.ttl.nanos / 1e9
        if not 0 < ttl <= settings.max_value_ttl_seconds:
            raise invalid_field(
                "start.ttl", f"must be above 0 and at most {settings.max_value_ttl_seconds:,g} s"
            )
    if not start.HasField("file"):
        return await store.put(
            tenant, _valid_json(_content(requests), settings.max_json_depth), ttl=ttl, run_id=None
        )
    check_file_fields(start.file, "start.file")
    if not start.file.name:
        raise invalid_field("start.file.name", "is required")
    return await store.put(tenant, _content(requests), start.file, ttl, run_id=None)
