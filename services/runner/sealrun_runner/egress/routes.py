"""Decides where a connection may go. Only the addresses of a `Route` are ever dialled."""

import asyncio
import copy
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from ipaddress import IPv4Network, IPv6Network, ip_network

from cachetools import TTLCache

from sealrun_base.errors import StartupError
from sealrun_net.addresses import closed_kind, embedded_ipv4, is_own
from sealrun_net.dialer import Route
from sealrun_net.errors import NetworkError, NoSuchHost
from sealrun_net.hosts import Address, as_address, normalize_host
from sealrun_net.registries import Registry
from sealrun_net.resolver import DnsResolver
from sealrun_runner.egress.policy import Policy
from sealrun_runner.egress.record import NetworkRecord
from sealrun_runner.egress.settings import EgressSettings, Publication, parse_proxy

_CACHE_SECONDS = 30
_MAX_CACHED_NAMES = 1000
_LOOK_UPS_AT_ONCE = 8


@dataclass(slots=True)
class Topology:
    """What the operator has said of the network that the runner is in."""

    publications: dict[str, list[Publication]]
    ranges: list[IPv4Network | IPv6Network]
    proxy: Registry | None
    proxy_resolves: bool
    direct_domains: list[str] = field(default_factory=list)
    direct_ranges: list[IPv4Network | IPv6Network] = field(default_factory=list)
    own_ports: set[int] = field(default_factory=set)

    @classmethod
    def of(cls, settings: EgressSettings, environment: Mapping[str, str]) -> "Topology":
        def variable(name: str) -> str:
            return environment.get(name) or environment.get(name.upper(), "")

        publications: dict[str, list[Publication]] = {}
        for each in map(Publication.parse, settings.egress_hosts):
            publications.setdefault(each.name, []).append(each)
        text = settings.egress_proxy.get_secret_value() if settings.egress_proxy else variable("https_proxy")
        try:
            proxy = parse_proxy(text) if text else None
        except ValueError as error:
            raise StartupError(f"SEALRUN_EGRESS_PROXY, or else https_proxy, is unusable: {error}.") from None
        ranges = list(map(ip_network, settings.egress_ranges))
        topology = cls(publications, ranges, proxy, settings.egress_proxy_resolves)
        direct = settings.egress_no_proxy
        if direct is None:
            direct = tuple(variable("no_proxy").replace(",", " ").split())
        for entry in direct:
            topology.direct_domains.append(entry.lower().lstrip("*."))
            with suppress(ValueError):
                topology.direct_ranges.append(ip_network(entry, strict=False))
        return topology

    def proxy_for(self, host: str, addresses: Sequence[Address] = ()) -> Registry | None:
        if any(not domain or f".{host}".endswith(f".{domain}") for domain in self.direct_domains):
            return None
        if any(address in block for address in addresses for block in self.direct_ranges):
            return None
        return self.proxy

    def publishes(self, address: Address) -> bool:
        return any(address in block for block in self.ranges)


class Router:
    """Finds one run's routes. Its methods raise NetworkError, and put each refusal on the record."""

    def __init__(
        self, topology: Topology, resolver: DnsResolver, policy: Policy, record: NetworkRecord
    ) -> None:
        self._topology = topology
        self._resolver = resolver
        self.policy = policy
        self.record = record
        # Made at the first look-up, which most steps never make.
        self._cache: TTLCache[str, Sequence[Address]] | None = None
        self._look_up_slots = asyncio.Semaphore(_LOOK_UPS_AT_ONCE)

    async def route(self, host: str, port: int | None) -> Route:
        """The route to a normalized host. Without a port, it only shows that the name may be looked up."""
        topology = self._topology
        if rule := self.policy.refusal(host, port):
            raise self.record.refuse(host, port, rule)
        if publications := topology.publications.get(host):
            return await self._published(publications, host, port)
        if topology.proxy_resolves and not as_address(host) and (proxy := topology.proxy_for(host)):
            if f".{host}".endswith(".localhost"):
                raise self.record.refuse(host, port, "loopback addresses are closed")
            return Route(host, port or 0, (), port or 0, proxy=proxy)
        found = await self._addresses(host)
        addresses = self._permitted(host, port, {each: self._broken_rule(each, port) for each in found})
        proxy = topology.proxy_for(host, addresses)
        published = proxy is None and all(map(topology.publishes, addresses))
        return Route(host, port or 0, addresses, target_port=port or 0, published=published, proxy=proxy)

    async def trusted_route(self, host: str, port: int, proxy: Registry | None) -> Route:
        """The route to a host that the operator chose, such as a registry, which may be internal."""
        if publications := self._topology.publications.get(host):
            return await self._published(publications, host, port)
        if proxy:
            return Route(host, port, (), port, proxy=proxy)
        rules = {each: self._own_listener(each, port) for each in await self._addresses(host)}
        return Route(host, port, self._permitted(host, port, rules), port)

    async def records(self, name: str, kind: str) -> Sequence[str]:
        if rule := self.policy.refusal(name, None):
            raise self.record.refuse(name, None, rule)
        if name in self._topology.publications:
            return ()
        records = await self._records(name, kind)
        if kind != "TXT":
            # These end in a host's name. Those of a cluster's own zone would list its services.
            return [each for each in records if await self._is_open(each.rpartition(" ")[2])]
        if records and not await self._has_open_zone(name):
            raise self.record.refuse(name, None, "the TXT records of internal zones are closed")
        return records

    async def _records(self, name: str, kind: str) -> Sequence[str]:
        async with self._look_up_slots:
            return await self._resolver.records(name, kind)

    async def _has_open_zone(self, name: str) -> bool:
        """Whether the nearest zone above the name has a name server that is public or published."""
        servers: Sequence[str] = ()
        while "." in name and not servers:  # A top-level domain's servers say nothing of what lies below.
            with suppress(NoSuchHost):
                servers = await self._records(name, "NS")
            name = name.partition(".")[2]
        for server in servers:
            with suppress(NetworkError, ValueError):
                found = await self._addresses(normalize_host(server))
                if any(not closed_kind(each) or self._topology.publishes(each) for each in found):
                    return True
        return False

    async def _is_open(self, name: str) -> bool:
        off_the_record = copy.copy(self)
        off_the_record.record = NetworkRecord()
        try:
            await off_the_record.route(normalize_host(name), None)
        except (NetworkError, ValueError):
            return False
        return True

    async def _published(self, publications: list[Publication], host: str, port: int | None) -> Route:
        fitting = [each for each in publications if port is None or each.port == port]
        fitting = fitting or [each for each in publications if each.port is None]
        if not fitting:
            ports = ", ".join(sorted({str(each.port) for each in publications}))
            raise self.record.refuse(host, port, f"the operator publishes this host only on port {ports}")
        target_port = fitting[0].target_port or port or 0
        rules = {
            address: self._own_listener(address, target_port if port else None)
            for each in fitting
            if each.target_port == fitting[0].target_port
            for address in await self._addresses(each.target)
        }
        return Route(host, port or 0, self._permitted(host, port, rules), target_port, published=True)

    def _permitted(
        self, host: str, port: int | None, rules: Mapping[Address, str | None]
    ) -> tuple[Address, ...]:
        """The addresses that break no rule. If there is none, refuse with the first rule that is broken."""
        if addresses := tuple(address for address, rule in rules.items() if rule is None):
            return addresses
        raise self.record.refuse(host, port, next(filter(None, rules.values())))

    def _broken_rule(self, address: Address, port: int | None) -> str | None:
        if (kind := closed_kind(address)) and not self._topology.publishes(address):
            return f"{kind} addresses are closed unless the operator publishes them"
        return self.policy.denial(str(embedded_ipv4(address)), port) or self._own_listener(address, port)

    def _own_listener(self, address: Address, port: int | None) -> str | None:
        own = port in self._topology.own_ports and is_own(address)
        return "the server's own listeners are never reachable" if own else None

    async def _addresses(self, host: str) -> Sequence[Address]:
        if address := as_address(host):
            return (address,)
        async with self._look_up_slots:
            if self._cache is None:
                self._cache = TTLCache(_MAX_CACHED_NAMES, _CACHE_SECONDS)
            addresses = self._cache.get(host)
            if addresses is None:
                addresses = await self._resolver.addresses(host)
                self._cache[host] = addresses
        return addresses
