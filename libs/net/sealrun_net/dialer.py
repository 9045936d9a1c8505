"""Opens the connection that a route describes."""

import asyncio
import errno
import ssl
from collections.abc import Sequence
from dataclasses import dataclass

import h11

from sealrun_net.certificates import client_context
from sealrun_net.errors import ConnectionFailed, NetworkError
from sealrun_net.hosts import Address, as_address, join_host_port
from sealrun_net.http import HttpConnection
from sealrun_net.registries import Registry
from sealrun_net.resolver import DnsResolver
from sealrun_net.streams import SocketStream, Stream, TlsStream

_PATIENCE_SECONDS = 3  # How long to wait for one address while there are others to try.
# Node's names for OpenSSL's reasons to distrust a certificate.
_CERTIFICATE_CODES = {
    9: "CERT_NOT_YET_VALID",
    10: "CERT_HAS_EXPIRED",
    18: "DEPTH_ZERO_SELF_SIGNED_CERT",
    19: "SELF_SIGNED_CERT_IN_CHAIN",
    62: "ERR_TLS_CERT_ALTNAME_INVALID",
    64: "ERR_TLS_CERT_ALTNAME_INVALID",
}


@dataclass(frozen=True, slots=True)
class Route:
    """A way to a host that a policy has approved."""

    host: str  # As the jailed program named it.
    port: int
    addresses: tuple[Address, ...]  # The checked ones. Empty only if the proxy is to resolve the name.
    target_port: int  # The port to dial, which differs from `port` if the operator publishes it so.
    published: bool = False  # The operator vouches for the way there, so plain HTTP may carry a secret.
    proxy: Registry | None = None

    def __str__(self) -> str:
        return join_host_port(self.host, self.port)


def _cause(error: OSError) -> str:
    if isinstance(error, ssl.SSLCertVerificationError):
        return f"its certificate isn't trusted ({error.verify_message.rstrip('.')})"
    if isinstance(error, ssl.SSLError):
        return f"the TLS handshake failed ({error.reason})"
    return "it timed out" if isinstance(error, TimeoutError) else (error.strerror or "it hung up").lower()


def _failure(destination: str, error: OSError) -> NetworkError:
    failure = ConnectionFailed(f"The connection to {destination} failed: {_cause(error)}.", error)
    if isinstance(error, ssl.SSLCertVerificationError):
        failure.code = _CERTIFICATE_CODES.get(error.verify_code, "UNABLE_TO_VERIFY_LEAF_SIGNATURE")
    elif isinstance(error, TimeoutError):
        failure.code = "UND_ERR_CONNECT_TIMEOUT"
    elif not isinstance(error, ssl.SSLError):
        failure.code = errno.errorcode.get(error.errno or 0, "ECONNRESET")
    return failure


async def _connect(addresses: Sequence[Address], port: int) -> Stream:
    *others, last = addresses
    for address in others:
        try:
            async with asyncio.timeout(_PATIENCE_SECONDS):
                return await SocketStream.connect(str(address), port)
        except OSError:
            continue
    return await SocketStream.connect(str(last), port)


class Dialer:
    """Opens connections, directly or through the operator's proxy. Its methods raise NetworkError."""

    def __init__(self, resolver: DnsResolver, certificates: Sequence[str], seconds: float) -> None:
        self._resolver = resolver
        self._certificates = certificates
        self._seconds = seconds
        self._context: ssl.SSLContext | None = None
        self._loading = asyncio.Lock()

    async def dial(self, route: Route) -> Stream:
        try:
            async with asyncio.timeout(self._seconds):
                if route.proxy:
                    return await self._tunnel(route, route.proxy)
                return await _connect(route.addresses, route.target_port)
        except OSError as error:
            way = " through the proxy" if route.proxy else ""
            raise _failure(f"{route}{way}", error) from None

    async def dial_proxy(self, proxy: Registry) -> Stream:
        """Connect to the operator's proxy itself, to hand it plain HTTP requests."""
        try:
            async with asyncio.timeout(self._seconds):
                return await self._connect_to_proxy(proxy)
        except OSError as error:
            raise _failure("the proxy", error) from None

    async def secure(self, stream: Stream, host: str) -> Stream:
        """Start TLS and verify that the peer is `host`. On failure the stream is closed."""
        try:
            secured = TlsStream(stream, await self._tls_context(), host)
            async with asyncio.timeout(self._seconds):
                await secured.handshake()
        except BaseException as error:
            stream.close()
            if isinstance(error, OSError):
                raise _failure(host, error) from None
            raise
        return secured

    async def _tls_context(self) -> ssl.SSLContext:
        async with self._loading:
            if self._context is None:  # Loading the authorities is slow, so it waits for the first use.
                self._context = await asyncio.to_thread(client_context, self._certificates)
        return self._context

    async def _connect_to_proxy(self, proxy: Registry) -> Stream:
        address = as_address(proxy.host)
        addresses = [address] if address else await self._resolver.addresses(proxy.host)
        stream = await _connect(addresses, proxy.port)
        if proxy.scheme == "https":
            return await self.secure(stream, proxy.host)
        return stream

    async def _tunnel(self, route: Route, proxy: Registry) -> Stream:
        stream = await self._connect_to_proxy(proxy)
        # Ask for the checked address, because the proxy's own look-up could lead elsewhere. Prefer IPv4,
        # because not every proxy speaks IPv6.
        host = str(min(route.addresses, key=lambda each: each.version)) if route.addresses else route.host
        target = join_host_port(host, route.target_port).encode()
        headers = [(b"Host", target)]
        if proxy.authorization:
            headers.append((b"Proxy-Authorization", proxy.authorization.reveal().encode()))
        connection = HttpConnection(stream, h11.CLIENT, "the proxy")
        try:
            await connection.send(
                h11.Request(method="CONNECT", target=target, headers=headers), h11.EndOfMessage()
            )
            if (status := (await connection.final_response()).status_code) >= 300:
                raise NetworkError(f"The proxy refused the connection to {route}, with status {status}.")
        except BaseException:
            stream.close()
            raise
        return connection.detach()
