"""Where installers may connect, and which credentials go with their requests."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from urllib.parse import urlsplit

from sealrun_base.secret import Secret
from sealrun_net.addresses import closed_kind, is_own
from sealrun_net.dialer import Dialer, Route
from sealrun_net.errors import NetworkError, NoSuchHost, Refused
from sealrun_net.hosts import Address, HostPattern, as_address, join_host_port
from sealrun_net.registries import Registries, Registry
from sealrun_net.resolver import DnsResolver


def is_public(address: Address) -> bool:
    return closed_kind(address) is None and not is_own(address)


@dataclass(frozen=True)
class InstallerRoutes:
    registries: Registries
    sources: Sequence[Registry]  # Open wherever they are, since the operator named them.
    allow_hosts: Sequence[HostPattern]
    allows_public: bool
    resolver: DnsResolver
    dialer: Dialer

    def including(self, sources: Sequence[Registry]) -> "InstallerRoutes":
        return replace(self, sources=(*self.sources, *(each for each in sources if each.host)))

    def _sources_at(self, host: str, port: int) -> list[Registry]:
        return [each for each in self.sources if (each.host, each.port) == (host, port)]

    def ends_tls(self, host: str, port: int) -> bool:
        """Whether the proxy speaks TLS for the installer: to add a credential, or to check an address."""
        secure = [each for each in self._sources_at(host, port) if each.scheme == "https"]
        return any(each.authorization or as_address(host) for each in secure)

    def credential(self, scheme: str, host: str, port: int, path: str) -> Secret | None:
        """The credential of the registry that the path is in, or else of another on that host and port.

        A registry may keep its files outside its own path.
        """
        near = [each for each in self._sources_at(host, port) if each.scheme == scheme]
        above = [each for each in near if path.startswith(urlsplit(each.url).path)]
        choices = sorted(above, key=lambda each: -len(each.url)) or near
        return next(filter(None, (each.authorization for each in choices)), None)

    async def _addresses(self, host: str, port: int, *, proxied: bool) -> Sequence[Address]:
        """The host's addresses that are open. Behind a proxy, a name needn't resolve here."""
        if self._sources_at(host, port) or any(pattern.matches(host, port) for pattern in self.allow_hosts):
            return [] if proxied else await self._look_up(host)
        if self.allows_public:
            found = await self._look_up(host)
            allowed = list(filter(is_public, found))
            if len(allowed) < len(found):  # A private mirror may answer for its files under a second name.
                names = {each.host for each in self.sources if each.port == port}
                mirrors = {address for name in names for address in await self._look_up(name)}
                allowed += [address for address in found if address in mirrors]
            if len(allowed) >= len(found) or (allowed and not proxied):
                return allowed
        place = join_host_port(host, port)
        raise Refused(f"Installers may not reach {place}. SEALRUN_BUILD_ALLOW_HOSTS can allow it.")

    async def _look_up(self, host: str) -> Sequence[Address]:
        """The host's addresses, which are none if its name doesn't resolve."""
        if address := as_address(host):
            return [address]
        try:
            return await self.resolver.addresses(host)
        except NetworkError:
            return []

    async def route(self, host: str, port: int) -> Route:
        """The way to a host, if installers may reach it. Raises NetworkError."""
        proxy = self.registries.proxy_for(host)
        addresses = await self._addresses(host, port, proxied=proxy is not None)
        if proxy:
            return Route(host, port, addresses=(), target_port=port, proxy=proxy)
        if not addresses:
            raise NoSuchHost(f"The host {host} wasn't found.")
        # The very addresses that were checked are dialled, so that no second answer can differ.
        return Route(host, port, tuple(addresses), target_port=port)
