"""A secret's seal: the only hosts that get its value."""

from collections.abc import Sequence
from dataclasses import dataclass

from sealrun_base.errors import invalid_field
from sealrun_net.hosts import HostPattern, parse_host_pattern
from sealrun_secrets import fields

_MAX_HOSTS = 100


def _covers(outer: HostPattern, inner: HostPattern) -> bool:
    if outer.port not in (None, inner.port):
        return False
    if inner.wildcard:
        return outer.wildcard and (inner.host == outer.host or outer.matches_host(inner.host))
    return outer.matches_host(inner.host)


@dataclass(frozen=True, slots=True)
class Seal:
    hosts: Sequence[str] = ()  # With none, the secret isn't sealed.
    in_url: bool = False

    def changed(self, hosts: Sequence[str] | None, in_url: bool | None) -> "Seal":
        """The seal after a change. An argument that is None leaves its part as it is."""
        hosts = self.hosts if hosts is None else fields.host_patterns(hosts, "allowed_hosts", _MAX_HOSTS)
        if in_url and not hosts:
            raise invalid_field("allow_in_url", "is only for a sealed secret; give `allowed_hosts` too")
        return Seal(hosts, bool(hosts) and (self.in_url if in_url is None else in_url))

    def is_looser_than(self, earlier: "Seal") -> bool:
        """Whether it lets a value go anywhere that `earlier` didn't."""
        if not earlier.hosts:
            return False
        if not self.hosts or (self.in_url and not earlier.in_url):
            return True
        allowed = [parse_host_pattern(host) for host in earlier.hosts]
        wanted = [parse_host_pattern(host) for host in self.hosts]
        return not all(any(_covers(outer, inner) for outer in allowed) for inner in wanted)

    def __str__(self) -> str:
        if not self.hosts:
            return "not sealed"
        return f"sealed to {', '.join(self.hosts)}{', also in URLs' if self.in_url else ''}"
