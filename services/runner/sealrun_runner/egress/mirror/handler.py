"""Serves a step's connection to the mirror."""

import asyncio
from urllib.parse import urlsplit

import h11

from sealrun_net.errors import HungUp, NetworkError, Refused
from sealrun_net.http import HttpConnection, header
from sealrun_net.streams import Stream
from sealrun_runner.egress.mirror import npm, pypi
from sealrun_runner.egress.mirror.registries import FILES, NotInRegistry, RegistryAccess, RegistryReader
from sealrun_runner.egress.routes import Router

PYPI_HOST = "pypi.sealrun.internal"
NPM_HOST = "npm.sealrun.internal"
MIRROR_HOSTS = (PYPI_HOST, NPM_HOST)

_PAGES_AT_ONCE = 4  # Each is held whole in the runner's memory.


class Mirror:
    """One run's view of the package mirror."""

    def __init__(self, access: RegistryAccess, tenant: str, router: Router) -> None:
        self.access = access
        self.tenant = tenant
        self.router = router
        self.page_slots = asyncio.Semaphore(_PAGES_AT_ONCE)

    def handler(self, host: str, port: int) -> "MirrorHandler":
        if port != 80:
            raise self.router.record.refuse(host, port, "the package mirror listens on port 80")
        return MirrorHandler(self, host)


class MirrorHandler:
    def __init__(self, mirror: Mirror, host: str) -> None:
        self._mirror = mirror
        self._host = host

    def close(self) -> None:
        pass

    async def serve(self, step: Stream) -> None:
        client = HttpConnection(step, h11.SERVER, "the step")
        mirror = self._mirror
        try:
            registries, http = await mirror.access.found()
            reader = RegistryReader(
                self._host, mirror.tenant, mirror.router, registries, http, mirror.access.tickets
            )
            while isinstance(request := await client.next(), h11.Request):
                await client.discard_body()
                if request.method != b"GET":
                    await client.explain(405, "The package mirror is read-only.")
                    return
                await self._answer(client, reader, request)
                if not client.recycle():
                    return
        except HungUp:
            client.abandon()
        except NotInRegistry as error:
            await client.explain(404, str(error))
        except Refused as error:
            await client.explain(403, str(error))
        except NetworkError as error:
            mirror.router.record.warn("REGISTRY_FAILED", str(error))
            await client.explain(424, str(error))  # npm would try a 502 again for over a minute.

    async def _answer(self, client: HttpConnection, reader: RegistryReader, request: h11.Request) -> None:
        path = request.target.decode().partition("?")[0]
        if path.startswith(FILES):
            registry, url = reader.tickets.redeem(path)
            if self._host == PYPI_HOST and path.endswith(".metadata"):  # A wheel's metadata lies beside it.
                parts = urlsplit(url)
                url = parts._replace(path=f"{parts.path}.metadata").geturl()
        elif self._host == PYPI_HOST:
            async with self._mirror.page_slots:
                return await _send_page(client, "text/html", await pypi.project_page(reader, path))
        else:
            registry, url, is_tarball = npm.locate(reader, path)
            if not is_tarball:
                async with self._mirror.page_slots:
                    page = await npm.package_document(
                        reader, registry, url, header(request.headers, b"accept")
                    )
                    return await _send_page(client, "application/json", page)
        async with reader.download(registry, url) as download:
            await client.send(_head("application/octet-stream", download.size))
            async for chunk in download.chunks:
                await client.send(h11.Data(chunk))
        return await client.send(h11.EndOfMessage())


def _head(kind: str, size: int | None) -> h11.Response:
    headers = [("Content-Type", kind)]
    if size is not None:
        headers.append(("Content-Length", str(size)))
    return h11.Response(status_code=200, reason="OK", headers=headers)


async def _send_page(client: HttpConnection, kind: str, page: bytes) -> None:
    await client.send(_head(kind, len(page)), h11.Data(page), h11.EndOfMessage())
