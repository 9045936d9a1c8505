"""Reads from the operator's registries."""

import asyncio
import base64
import contextlib
import json
import os
from collections.abc import AsyncIterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import quote

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESSIV

from sealrun_base.settings import MIB
from sealrun_net.certificates import certificates_in
from sealrun_net.dialer import Dialer
from sealrun_net.errors import NetworkError
from sealrun_net.http import header, make_request
from sealrun_net.registries import Registries, Registry, RegistrySettings
from sealrun_net.registry_discovery import find_registries
from sealrun_net.resolver import DnsResolver
from sealrun_runner.egress.client import MAX_REDIRECTS, REDIRECTS, HttpClient, Url
from sealrun_runner.egress.codings import decoded
from sealrun_runner.egress.routes import Router

FILES = "/-/files/"
_MAX_PAGE_BYTES = 128 * MIB


class NotInRegistry(NetworkError):
    """The registry has no such package or file."""


class Tickets:
    """Names for the files that a registry lists. A step can neither read one nor make one up."""

    def __init__(self) -> None:
        self._cipher = AESSIV(AESSIV.generate_key(256))

    def issue(self, registry: Registry, url: str, filename: str) -> str:
        """A path on the mirror."""
        ticket = self._cipher.encrypt(json.dumps([registry.url, url]).encode(), None)
        return f"{FILES}{base64.urlsafe_b64encode(ticket).decode().rstrip('=')}/{quote(filename)}"

    def redeem(self, path: str) -> tuple[Registry, str]:
        try:
            ticket = base64.urlsafe_b64decode(path.removeprefix(FILES).partition("/")[0] + "==")
            registry, url = json.loads(self._cipher.decrypt(ticket, None))
        except (ValueError, InvalidTag):
            raise NotInRegistry("This server has listed no such file since it started.") from None
        return Registry(registry), url


class RegistryAccess:
    """What all runs share. The registries are found when a step first wants one, as that is slow."""

    def __init__(
        self,
        settings: RegistrySettings,
        environment: Mapping[str, str],
        resolver: DnsResolver,
        certificates: Sequence[str],
        seconds: float,
    ) -> None:
        def find() -> tuple[Registries, HttpClient]:
            registries = find_registries(settings, environment)
            trusted = [*certificates, *certificates_in(registries.ca_files)]
            return registries, HttpClient(Dialer(resolver, list(dict.fromkeys(trusted)), seconds))

        self._find = find
        self._finding = asyncio.Lock()
        self._found: tuple[Registries, HttpClient] | None = None
        self.tickets = Tickets()

    async def found(self) -> tuple[Registries, HttpClient]:
        async with self._finding:
            try:
                self._found = self._found or await asyncio.to_thread(self._find)
            except (OSError, ValueError):
                raise NetworkError("The server's settings for package registries can't be read.") from None
        return self._found

    def close(self) -> None:
        if self._found:
            _, client = self._found
            client.close()


@dataclass(frozen=True, slots=True)
class Download:
    url: str  # After redirects.
    size: int | None
    chunks: AsyncIterator[bytes]


@dataclass(frozen=True, slots=True)
class RegistryReader:
    """Reads for one run and one of the mirror's hosts. Its methods raise NetworkError."""

    mirror_host: str
    tenant: str
    router: Router
    registries: Registries
    client: HttpClient
    tickets: Tickets

    def _refusal(self, registry: Registry) -> str | None:
        """An allow-list may name either the mirror or the registry behind it."""
        policy = self.router.policy
        if registry.folder:
            return policy.refusal(self.mirror_host, 80)
        place = Url.parse(registry.url)
        denial = policy.denial(self.mirror_host, 80) or policy.denial(place.host, place.port)
        if denial:
            return denial
        if policy.refusal(place.host, place.port) is None:
            return None
        return policy.refusal(self.mirror_host, 80)

    def _authorization(self, registry: Registry, url: Url) -> bytes | None:
        """A registry's credentials go to its own origin alone."""
        for each in self.registries.remote:
            if each.url == registry.url and each.authorization and Url.parse(each.url).origin == url.origin:
                return each.authorization.reveal().encode()
        return None

    @contextlib.asynccontextmanager
    async def download(
        self, registry: Registry, location: str, accept: bytes = b"*/*", codings: bytes = b"identity"
    ) -> AsyncIterator[Download]:
        record = self.router.record
        if rule := self._refusal(registry):
            raise record.refuse(self.mirror_host, 80, rule)
        if registry.folder and (path := Registry(location).folder):
            yield Download(location, None, _read(path))
            return
        place = Registry.parse(location)
        first = url = Url.parse(place.url)
        for _ in range(MAX_REDIRECTS):
            headers = [(b"host", url.authority.encode()), (b"user-agent", b"sealrun")]
            headers += [(b"accept", accept), (b"accept-encoding", codings)]
            if place.authorization and url.origin == first.origin:
                headers.append((b"authorization", place.authorization.reveal().encode()))
            elif authorization := self._authorization(registry, url):
                headers.append((b"authorization", authorization))
            request = make_request(b"GET", url.target.encode(), headers)
            route = await self.router.trusted_route(url.host, url.port, self.registries.proxy_for(url.host))
            exchange = self.client.exchange(
                self.tenant, route, request, b"", secure=url.secure, record=record
            )
            async with exchange as (response, chunks):
                status = response.status_code
                answer = response.headers
                if status == 200:
                    # Some servers call an archive's own compression an encoding.
                    coding = b"" if codings == b"identity" else header(answer, b"content-encoding")
                    size = b"" if coding else header(answer, b"content-length")
                    yield Download(str(url), int(size) if size else None, decoded(chunks, coding))
                    return
            if status not in REDIRECTS:  # Its body is left out: it may repeat the credentials.
                kind = NotInRegistry if status in (404, 410) else NetworkError
                raise kind(f"The registry at {url.authority} answered with status {status}.")
            url = Url.parse(header(answer, b"location"), url)
        raise NetworkError(f"The registry at {first.authority} redirected over {MAX_REDIRECTS} times.")

    async def page(self, registry: Registry, location: str, accept: bytes) -> tuple[str, bytes]:
        """Its final URL and its content."""
        content = bytearray()
        async with self.download(registry, location, accept, b"gzip") as download:
            async for chunk in download.chunks:
                content += chunk
                if len(content) > _MAX_PAGE_BYTES:
                    raise NetworkError(f"The package's listing is over {_MAX_PAGE_BYTES // MIB} MiB.")
        return download.url, bytes(content)


async def _read(path: Path) -> AsyncIterator[bytes]:
    try:
        with path.open("rb") as file:
            while chunk := await asyncio.to_thread(file.read, MIB):
                yield chunk
    except OSError as error:
        raise NotInRegistry(f"{path.name} can't be read: {os.strerror(error.errno or 0)}.") from None
