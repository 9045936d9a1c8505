"""Where installers may connect, and the connections there."""

import asyncio
import socket
import ssl
from collections.abc import Sequence
from dataclasses import dataclass, replace
from urllib.parse import urlsplit

from sealrun_base.secret import Secret
from sealrun_net.addresses import closed_kind, is_own
from sealrun_net.hosts import Address, HostPattern, as_address, join_host_port
from sealrun_net.registries import Registries, Registry

Streams = tuple[asyncio.StreamReader, asyncio.StreamWriter]
CONNECT_SECONDS = 20


class Refused(Exception):
    """Says why an installer may not connect."""


def is_public(address: Address) -> bool:
    return closed_kind(address) is None and not is_own(address)


async def _look_up(host: str) -> list[Address]:
    try:
        found = await asyncio.get_running_loop().getaddrinfo(host, None, type=socket.SOCK_STREAM)
    except OSError:
        return []
    return list(dict.fromkeys(filter(None, (as_address(str(entry[4][0])) for entry in found))))


@dataclass(frozen=True)
class Routes:
    registries: Registries
    sources: Sequence[Registry]  # Open wherever they are, since the operator named them.
    allow_hosts: Sequence[HostPattern]
    public: bool
    tls: ssl.SSLContext

    def including(self, sources: Sequence[Registry]) -> "Routes":
        return replace(self, sources=(*self.sources, *(each for each in sources if each.host)))

    def _at(self, host: str, port: int) -> list[Registry]:
        return [each for each in self.sources if (each.host, each.port) == (host, port)]

    def ends_tls(self, host: str, port: int) -> bool:
        """Whether the proxy speaks TLS for the installer: to add a credential, or to check an address."""
        secure = [each for each in self._at(host, port) if each.scheme == "https"]
        return any(each.authorization or as_address(host) for each in secure)

    def credential(self, scheme: str, host: str, port: int, path: str) -> Secret | None:
        """That of the registry that the path is in. A registry's files may lie beside it on its host."""
        near = [each for each in self._at(host, port) if each.scheme == scheme]
        above = [each for each in near if path.startswith(urlsplit(each.url).path)]
        choices = sorted(above, key=lambda each: -len(each.url)) or near
        return next(filter(None, (each.authorization for each in choices)), None)

    async def _addresses(self, host: str, port: int, proxied: bool) -> list[Address]:
        """Those of the host's that are open. Behind a proxy, a name needn't resolve here."""
        if self._at(host, port) or any(pattern.matches(host, port) for pattern in self.allow_hosts):
            return [] if proxied else await _look_up(host)
        if self.public:
            found = await _look_up(host)
            allowed = list(filter(is_public, found))
            if len(allowed) < len(found):  # A private mirror may answer for its files under a second name.
                names = {each.host for each in self.sources if each.port == port}
                mirrors = {address for name in names for address in await _look_up(name)}
                allowed += [address for address in found if address in mirrors]
            if len(allowed) >= len(found) or (allowed and not proxied):
                return allowed
        place = join_host_port(host, port)
        raise Refused(f"Installers may not reach {place}. SEALRUN_BUILD_ALLOW_HOSTS can allow it.")

    async def open(self, host: str, port: int, *, tunnel: bool) -> tuple[Streams, Registry | None]:
        """A connection to the host, or without `tunnel` perhaps to a proxy, which is returned too."""
        proxy = self.registries.proxy_for(host)
        addresses = await self._addresses(host, port, proxy is not None)
        if proxy is not None:
            streams = await self._open_proxy(proxy, join_host_port(host, port) if tunnel else None)
            return streams, None if tunnel else proxy
        problem = OSError("its name doesn't resolve")
        for address in addresses:  # The very address that was checked, so that no second answer can differ.
            try:
                async with asyncio.timeout(CONNECT_SECONDS):
                    return await asyncio.open_connection(str(address), port), None
            except OSError as error:
                problem = error
        raise problem

    async def _open_proxy(self, proxy: Registry, tunnel_to: str | None) -> Streams:
        async with asyncio.timeout(CONNECT_SECONDS):
            tls = self.tls if proxy.scheme == "https" else None
            reader, writer = await asyncio.open_connection(proxy.host, proxy.port, ssl=tls)
            if tunnel_to is None:
                return reader, writer
            try:
                login = (
                    f"Proxy-Authorization: {proxy.authorization.reveal()}\r\n" if proxy.authorization else ""
                )
                writer.write(f"CONNECT {tunnel_to} HTTP/1.1\r\nHost: {tunnel_to}\r\n{login}\r\n".encode())
                status = (await reader.readuntil(b"\r\n\r\n"))[9:12].decode(errors="replace")
                if status != "200":
                    raise OSError(f"the proxy answered {status}")
            except BaseException:
                writer.close()
                raise
            return reader, writer
