"""Reads request bodies, within limits on their size, their pace and the memory that all of them hold."""

import asyncio
import functools
from collections import Counter
from collections.abc import AsyncIterator, Callable
from typing import TypeVar

from starlette.requests import Request

from sealrun_base.errors import DeadlineExceeded, InvalidArgument, ResourceExhausted
from sealrun_base.settings import KIB
from sealrun_gateway.errors import too_large
from sealrun_gateway.exchange import at_end
from sealrun_gateway.settings import GatewaySettings

Parsed = TypeVar("Parsed")

# A body up to this size needs no share of the budget, and is parsed on the event loop.
_SMALL_BYTES = 64 * KIB


def media_type(request: Request) -> str:
    return request.headers.get("content-type", "").partition(";")[0].strip().lower()


def refuse_compression(request: Request, header: str = "content-encoding") -> None:
    if request.headers.get(header, "identity").lower() != "identity":
        raise InvalidArgument("UNSUPPORTED_MEDIA_TYPE", f"Send the body uncompressed, with no `{header}`.")


async def parsed(parse: Callable[[bytes], Parsed], body: bytes) -> Parsed:
    """Parse a large body in a thread, so that other requests go on meanwhile."""
    return parse(body) if len(body) <= _SMALL_BYTES else await asyncio.to_thread(parse, body)


class Bodies:
    def __init__(self, settings: GatewaySettings) -> None:
        self.max_bytes = settings.max_request_bytes
        self._stall_seconds = settings.http_stall_seconds
        self._budget = max(settings.http_body_budget_bytes, 2 * self.max_bytes)
        self._held: Counter[str] = Counter()  # Bytes, by tenant.

    async def chunks(self, request: Request) -> AsyncIterator[bytes]:
        """A body of any size, as it arrives."""
        arriving = request.stream()
        while True:
            try:
                async with asyncio.timeout(self._stall_seconds):
                    chunk = await anext(arriving, None)
            except TimeoutError:
                message = f"No more of the request's body came for {self._stall_seconds:g} s."
                raise DeadlineExceeded("BODY_STALLED", message) from None
            if chunk is None:
                return
            if chunk:
                yield chunk

    async def read(self, request: Request, tenant: str = "") -> bytes:
        """A whole body, of at most `max_request_bytes`. It counts against `tenant` until the request ends."""
        if int(request.headers.get("content-length", 0)) > self.max_bytes:
            raise too_large(self.max_bytes)
        chunks = []
        size = 0
        async for chunk in self.chunks(request):
            size += len(chunk)
            if size > self.max_bytes:
                raise too_large(self.max_bytes)
            if size > _SMALL_BYTES:
                self._hold(tenant, len(chunk))
                at_end(request, functools.partial(self._release, tenant, len(chunk)))
            chunks.append(chunk)
        return b"".join(chunks)

    def _hold(self, tenant: str, size: int) -> None:
        if self._held.total() + size > self._budget or self._held[tenant] + size > self._budget // 2:
            message = "The gateway holds too many large requests. Try again, or upload large values first."
            raise ResourceExhausted("GATEWAY_BUSY", message, retry_after=1)
        self._held[tenant] += size

    def _release(self, tenant: str, size: int) -> None:
        self._held[tenant] -= size
        if not self._held[tenant]:
            del self._held[tenant]
