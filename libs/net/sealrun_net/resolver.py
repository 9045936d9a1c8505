"""DNS look-ups that a service makes itself, outside any jail."""

import asyncio
import socket
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Protocol

from sealrun_net.errors import NetworkError, NoSuchHost
from sealrun_net.hosts import Address, as_address

_THREADS = 64


class DnsResolver(Protocol):
    async def addresses(self, name: str) -> Sequence[Address]:
        """Never empty. Raises NetworkError."""

    async def records(self, name: str, kind: str) -> Sequence[str]:
        """Those of a kind such as "SRV", as a zone file spells them. Raises NetworkError."""


class SystemResolver:
    def __init__(self, seconds: float) -> None:
        self._seconds = seconds
        # A look-up can't be interrupted, so in the shared pool slow ones would hold up file work.
        self._threads = ThreadPoolExecutor(_THREADS, "resolver")

    async def addresses(self, name: str) -> Sequence[Address]:
        look_up = self._threads.submit(socket.getaddrinfo, name.encode(), None, type=socket.SOCK_STREAM)
        try:
            async with asyncio.timeout(self._seconds):
                found = await asyncio.wrap_future(look_up)
        except OSError as error:
            if error.errno not in (socket.EAI_NONAME, socket.EAI_NODATA):
                raise _no_answer(name) from None
            found = []
        if addresses := [address for *_, place in found if (address := as_address(str(place[0])))]:
            return list(dict.fromkeys(addresses))
        raise NoSuchHost(f"The host {name} wasn't found.")

    async def records(self, name: str, kind: str) -> Sequence[str]:
        import dns.asyncresolver  # Slow to load, and seldom needed.
        import dns.exception
        import dns.resolver

        try:
            answer = await dns.asyncresolver.resolve(
                f"{name}.", kind, raise_on_no_answer=False, lifetime=self._seconds
            )
        except dns.resolver.NXDOMAIN:
            raise NoSuchHost(f"The host {name} wasn't found.") from None
        except (dns.exception.DNSException, OSError):
            raise _no_answer(name) from None
        return [record.to_text() for record in answer]

    def close(self) -> None:
        self._threads.shutdown(wait=False, cancel_futures=True)


def _no_answer(name: str) -> NetworkError:
    return NetworkError(f"The host {name} couldn't be looked up: the name server gave no answer.")
