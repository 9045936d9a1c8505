"""Which addresses are public."""

import errno
import socket
from functools import lru_cache
from ipaddress import IPv4Address, IPv6Address, IPv6Network, ip_network

from sealrun_net.hosts import Address

_CLOSED = [
    (ip_network(block), kind)
    for kind, blocks in {
        "loopback": "127.0.0.0/8 ::1/128",
        "private": "10.0.0.0/8 172.16.0.0/12 192.168.0.0/16 fc00::/7 fec0::/10",
        "link-local": "169.254.0.0/16 fe80::/10",
        "carrier-grade NAT": "100.64.0.0/10",
        "multicast": "224.0.0.0/4 ff00::/8",
        "cloud platform": "168.63.129.16/32",  # Azure's host agent, which looks public.
        "reserved": "0.0.0.0/8 192.0.0.0/24 192.0.2.0/24 192.88.99.0/24 198.18.0.0/15 198.51.100.0/24 "
        "203.0.113.0/24 240.0.0.0/4 2001::/23 2001:db8::/32 3fff::/20",
    }.items()
    for block in blocks.split()
]
_GLOBAL_UNICAST = IPv6Network("2000::/3")
_NAT64 = IPv6Network("64:ff9b::/96")


def embedded_ipv4(address: Address) -> Address:
    """The IPv4 address that an IPv6 one leads to, if it does; otherwise itself."""
    if isinstance(address, IPv4Address):
        return address
    if address in _NAT64:
        return IPv4Address(address.packed[12:])
    return address.ipv4_mapped or address.sixtofour or address


@lru_cache(maxsize=4096)
def closed_kind(address: Address) -> str | None:
    """Such as "loopback". None for a public address."""
    address = embedded_ipv4(address)
    for block, kind in _CLOSED:
        if address in block:
            return kind
    return "reserved" if isinstance(address, IPv6Address) and address not in _GLOBAL_UNICAST else None


def is_own(address: Address) -> bool:
    """Whether it is an address of this machine. Nothing is sent."""
    address = embedded_ipv4(address)
    if address.is_loopback or address.is_unspecified:
        return True
    try:
        family = socket.AF_INET if address.version == 4 else socket.AF_INET6
        with socket.socket(family, socket.SOCK_DGRAM) as probe:
            probe.bind((str(address), 0))
    except OSError as error:
        return error.errno not in (errno.EADDRNOTAVAIL, errno.EAFNOSUPPORT)
    return True
