"""Serves `sim.files` and `sim.values`, for the files that a step was given and no others."""

import base64
import codecs
from collections.abc import AsyncIterator, Iterable
from typing import Any

from sealrun_base.errors import ServiceError
from sealrun_runner.model.job import HostCall, HostCallError
from sealrun_runner.values.store import HANDLE, Stored, ValueStore


def _count(arguments: dict[str, Any], name: str, default: int) -> int:
    value = arguments.get(name, default)
    if type(value) is not int or value < 0:
        raise HostCallError("RangeError", f"{name} must be a whole number of bytes, 0 or more.")
    return value


async def _as_base64(chunks: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
    """A chunk at a time, so that a large read doesn't hold up other steps."""
    rest = b""
    async for chunk in chunks:
        data = rest + chunk
        whole_groups = len(data) - len(data) % 3
        yield base64.b64encode(data[:whole_groups])
        rest = data[whole_groups:]
    yield base64.b64encode(rest)


async def _as_text(chunks: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
    decoder = codecs.getincrementaldecoder("utf-8")(errors="replace")
    async for chunk in chunks:
        yield decoder.decode(chunk).encode()
    yield decoder.decode(b"", final=True).encode()


class Reads:
    def __init__(self, store: ValueStore, given: Iterable[Stored], limit: int) -> None:
        self._store = store
        self._limit = limit
        self._given = {HANDLE + stored.id: stored for stored in given}

    def host_calls(self) -> dict[str, HostCall]:
        return {"files.read": self._read, "values.read": self._read}

    async def _read(self, arguments: dict[str, Any], body: bytes) -> tuple[dict[str, Any], bytes]:
        stored = self._given.get(str(arguments.get("id")))
        if stored is None:
            raise HostCallError("TypeError", "That is not one of the files in this step's blocks and inputs.")
        offset = _count(arguments, "offset", 0)
        length = max(0, min(_count(arguments, "length", stored.size_bytes), stored.size_bytes - offset))
        if length > self._limit:
            message = (
                f"{length:,} bytes is over the limit of {self._limit:,} for one read. Read it in chunks."
            )
            raise HostCallError("RangeError", message)
        chunks = self._store.read(stored, offset, length)
        convert = _as_base64 if arguments.get("encoding") == "base64" else _as_text
        try:
            text = b"".join([part async for part in convert(chunks)])
        except ServiceError as error:
            raise HostCallError("Error", error.message) from None
        return {}, text if offset else text.removeprefix(codecs.BOM_UTF8)
