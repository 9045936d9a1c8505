"""Host names and the patterns that match them: `host`, `*.domain` or an address, with an optional `:port`."""

import re
from dataclasses import dataclass
from ipaddress import IPv4Address, IPv6Address, ip_address

Address = IPv4Address | IPv6Address

_MAX_NAME_LENGTH = 253
_MAX_PATTERN_LENGTH = 300
_LABEL = re.compile(r"[a-z0-9_](?:[a-z0-9_-]{0,61}[a-z0-9_])?")
# Resolvers and URL parsers read a name that ends in such a label as an IPv4 address, as in `0x7f.1`.
_NUMBER = re.compile(r"[0-9]+|0x[0-9a-f]*")


@dataclass(frozen=True, slots=True)
class HostPattern:
    """`str()` gives the canonical spelling, which parses to an equal pattern."""

    host: str  # As `normalize_host` spells it.
    port: int | None = None  # None: any port.
    wildcard: bool = False  # Every name below `host`, at any depth, but not `host` itself.

    def matches_host(self, host: str) -> bool:
        """Whether the pattern covers this normalized host, on some port."""
        return host.endswith(f".{self.host}") if self.wildcard else host == self.host

    def matches(self, host: str, port: int) -> bool:
        return self.port in (None, port) and self.matches_host(host)

    def __str__(self) -> str:
        return join_host_port(f"*.{self.host}" if self.wildcard else self.host, self.port)


def parse_host_pattern(text: str) -> HostPattern:
    """Raises ValueError with the cause."""
    if len(text) > _MAX_PATTERN_LENGTH:
        raise ValueError(f"a host pattern has at most {_MAX_PATTERN_LENGTH} characters")
    # These two don't repeat the text, as a URL may hold a password.
    if "/" in text:
        raise ValueError("give a host such as api.example.com, not a URL, a path or a range")
    if "@" in text:
        raise ValueError("give a host such as api.example.com, without a user name")
    host, port = split_host_port(text)
    wildcard = host.startswith("*.")
    host = host.removeprefix("*.")
    if "*" in host:
        raise ValueError(f"{text!r}: `*` can only stand before a domain, as in *.example.com")
    host = normalize_host(host)
    if wildcard and as_address(host):
        raise ValueError(f"{text!r}: `*.` can't stand before an address")
    return HostPattern(host, port, wildcard)


def split_host_port(text: str) -> tuple[str, int | None]:
    """Split `host`, `host:port`, `::1` or `[::1]:port`. The host is left as it is."""
    if text.startswith("["):
        host, bracket, rest = text[1:].partition("]")
        if not bracket or ":" not in host or rest[:1] not in ("", ":"):
            raise ValueError(f"{text!r}: write an IPv6 address with a port as [2001:db8::1]:443")
        return host, _parse_port(rest[1:]) if rest else None
    if text.count(":") == 1:
        host, _, port = text.partition(":")
        return host, _parse_port(port)
    return text, None


def join_host_port(host: str, port: int | None) -> str:
    if port is None:
        return host
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def normalize_host(host: str) -> str:
    """The one spelling of a name or address: lower case, ASCII, no final dot. Raises ValueError."""
    if (address := as_address(host)) is not None:
        return str(address)
    if not host:
        raise ValueError("the host is empty")
    if len(host) > _MAX_NAME_LENGTH + 1:
        raise ValueError(f"a host name has at most {_MAX_NAME_LENGTH} characters")
    name = (host.lower() if host.isascii() else _to_ascii(host)).removesuffix(".")
    labels = name.split(".")
    if len(name) > _MAX_NAME_LENGTH or not all(_LABEL.fullmatch(label) for label in labels):
        raise ValueError(f"{host!r} is not a host name or an address")
    if _NUMBER.fullmatch(labels[-1]):
        raise ValueError(f"{host!r} is not a host name; write an IPv4 address as four decimal numbers")
    return name


def as_address(host: str) -> Address | None:
    """The address that `host` spells, if any. An IPv4-mapped one is given as IPv4."""
    if "%" in host or not (host[-1:].isdigit() or ":" in host):
        return None
    try:
        address = ip_address(host)
    except ValueError:
        return None
    return (address.ipv4_mapped or address) if isinstance(address, IPv6Address) else address


def _to_ascii(name: str) -> str:
    import idna  # Its tables are large and seldom needed. The standard library's codec turns `ß` into `ss`.

    try:
        return idna.encode(name, uts46=True).decode()
    except UnicodeError:
        raise ValueError(f"{name!r} is not a valid international host name") from None


def _parse_port(text: str) -> int:
    if not (text.isascii() and text.isdigit() and len(text) <= 5 and 0 < int(text) < 65536):
        raise ValueError("the port must be a number from 1 to 65535")
    return int(text)
