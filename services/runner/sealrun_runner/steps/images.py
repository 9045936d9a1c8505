"""Has the builder name a ready image, and holds it on this runner's disk."""

import contextlib
import copy
import time
from collections.abc import AsyncIterator
from dataclasses import dataclass

from sealrun.builder.v1.builder_pb2 import Image, ResolveRequest, ResolveResponse
from sealrun.runner.v1.runner_pb2 import ExecuteResponse
from sealrun_base.errors import DataLoss, Unavailable
from sealrun_base.identity import Call
from sealrun_base.peers import Peer
from sealrun_runner.model.events import Emit
from sealrun_runner.model.job import Backend, RemoteImage
from sealrun_sandbox.images.cache import ImageCache
from sealrun_sandbox.images.layout import DEFAULT_IMAGE, ImageLayout

_RESOLVE_SECONDS = 3600  # A build's own limit, and its wait in the queue, end sooner.
_MAX_KNOWN = 4096


@dataclass(frozen=True, slots=True)
class HeldImage:
    layout: ImageLayout = DEFAULT_IMAGE
    remote: RemoteImage | None = None


class Images:
    def __init__(self, builder: Peer, cache: ImageCache) -> None:
        self._builder, self._cache = builder, cache
        self._known: dict[tuple[str, bytes], tuple[float, Image]] = {}

    @contextlib.asynccontextmanager
    async def use(
        self, call: Call, request: ResolveRequest, backend: Backend, emit: Emit | None = None
    ) -> AsyncIterator[HeldImage]:
        request.backend = backend.name
        image = await self._resolve(call, request, emit)
        if backend.name != "local":
            yield HeldImage(remote=RemoteImage(image))
            return
        async with contextlib.AsyncExitStack() as stack:
            try:
                layout = await stack.enter_async_context(self._cache.use(image))
            except DataLoss:
                image = await self._resolve(call, request, emit, verify=True)
                layout = await stack.enter_async_context(self._cache.use(image))
            yield HeldImage(layout)

    async def _resolve(
        self, call: Call, request: ResolveRequest, emit: Emit | None, *, verify: bool = False
    ) -> Image:
        key = (call.tenant, request.SerializeToString())
        if verify:
            request = copy.copy(request)
            request.verify = True
        elif (entry := self._known.get(key)) and entry[0] > time.monotonic():
            return entry[1]
        replies = self._builder.stream(
            "Resolve", request, ResolveResponse, tenant=call.tenant, timeout=call.time_left(_RESOLVE_SECONDS)
        )
        async with contextlib.aclosing(replies):
            async for reply in replies:
                if reply.HasField("image"):
                    if ttl := reply.image.cache_ttl.ToMilliseconds() / 1000:
                        if len(self._known) >= _MAX_KNOWN:
                            self._known.clear()
                        self._known[key] = (time.monotonic() + ttl, reply.image)
                    return reply.image
                if emit is not None and reply.progress:
                    await emit(ExecuteResponse(build_progress=reply.progress))
        raise Unavailable("PEER_UNAVAILABLE", "The builder stopped before it named an image.")
