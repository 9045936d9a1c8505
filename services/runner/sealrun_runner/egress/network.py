"""One run's network."""

import asyncio
import contextlib
import socket
from collections.abc import AsyncIterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from sealrun_base.secret import Secret
from sealrun_net.certificates import Authority
from sealrun_runner.egress.client import Client
from sealrun_runner.egress.dialer import Dialer
from sealrun_runner.egress.fetch import Fetcher
from sealrun_runner.egress.gate import Gate, Link
from sealrun_runner.egress.links import PlainLink, SealedLink
from sealrun_runner.egress.mirror.link import MIRROR_HOSTS, Mirror
from sealrun_runner.egress.mirror.upstream import Sources
from sealrun_runner.egress.names import NameServer
from sealrun_runner.egress.policy import Policy
from sealrun_runner.egress.record import Contact, EgressError, Record
from sealrun_runner.egress.resolver import Resolver
from sealrun_runner.egress.routes import Router, Topology
from sealrun_runner.egress.seals import Seal, Seals
from sealrun_runner.egress.settings import EgressSettings
from sealrun_runner.model.job import Diagnostic


@dataclass(frozen=True, slots=True)
class Shared:
    """What all of a runner's runs have in common."""

    settings: EgressSettings
    topology: Topology
    resolver: Resolver
    dialer: Dialer
    client: Client
    authority: Authority
    sources: Sources


class RunNetwork:
    def __init__(self, shared: Shared, tenant: str, policy: Policy, seals: Mapping[str, Seal]) -> None:
        self._shared, self._tenant, self._policy, self._record = shared, tenant, policy, Record()
        self._router = Router(shared.topology, shared.resolver, policy, self._record)
        self._seals = Seals(seals, self._record)
        self._gate: Gate | None = None
        self.stand_ins: Mapping[str, Secret] = self._seals.stand_ins
        self._fetcher: Fetcher | None = None

    async def fetch(self, arguments: dict[str, Any], body: bytes) -> tuple[dict[str, Any], bytes]:
        if self._fetcher is None:  # Most steps never fetch, and so never pay for one.
            client, limit = self._shared.client, self._shared.settings.max_step_connections
            self._fetcher = Fetcher(self._tenant, self._router, self._seals, client, limit)
        return await self._fetcher(arguments, body)

    @property
    def contacts(self) -> Sequence[Contact]:
        return list(self._record.contacts)

    @property
    def warnings(self) -> Sequence[Diagnostic]:
        """Why connections were refused and seals withheld. A jailed program sees only an errno. Unmasked."""
        return list(self._record.warnings)

    @property
    def allowed(self) -> Sequence[str] | None:
        return self._policy.allowed()

    @property
    def denied(self) -> Sequence[str]:
        return self._policy.denied()

    @contextlib.asynccontextmanager
    async def serve(self, listeners: Sequence[socket.socket]) -> AsyncIterator[None]:
        if len(listeners) == 1:
            self._record.warn(
                "NETWORK_UNAVAILABLE", f"Steps have no network: {listeners[0].recv(1000).decode()}."
            )
            yield
            return
        loop, watched = asyncio.get_running_loop(), [each.fileno() for each in listeners[:3]]

        def stop_watching() -> None:
            while watched:
                loop.remove_reader(watched.pop())

        def open_gate() -> None:  # Most steps never connect, and so never pay for one.
            if watched:
                stop_watching()
                names, limit = (
                    NameServer(self._router, MIRROR_HOSTS),
                    self._shared.settings.max_step_connections,
                )
                self._gate = Gate(listeners, names, self._open_link, self._record, limit)

        for fd in watched:
            loop.add_reader(fd, open_gate)
        try:
            yield
            if self._gate:
                await self._gate.deliver()
        finally:
            stop_watching()
            await self.close()

    @cached_property
    def _mirror(self) -> Mirror:
        return Mirror(self._shared.sources, self._tenant, self._router)

    async def _open_link(self, host: str, port: int) -> Link:
        if host in MIRROR_HOSTS:
            return self._mirror.link(host, port)
        shared = self._shared
        route = await self._router.route(host, port)
        try:
            upstream = await shared.dialer.dial(route)
        except EgressError as error:
            if route.proxy:  # The step would take it for the host's own refusal.
                self._record.warn("NETWORK_FAILED", str(error))
            raise
        self._record.reached(host, port)
        if self._seals.cover(route):
            return SealedLink(upstream, route, self._seals, shared.dialer, shared.authority, self._record)
        return PlainLink(upstream)

    async def close(self) -> None:
        gate, self._gate = self._gate, None
        if gate:
            await gate.close()
        if self._fetcher:
            await self._fetcher.close()
