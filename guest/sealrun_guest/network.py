"""Sets up a step's network namespace, while the fork still has its capabilities.

The namespace has only a loopback device. TCP for any other address is routed onto it, where nothing
answers, but the runner sees each SYN through a raw socket: it refuses the connection or steers it to its
listener (see `egress.gate`). All else has no route. Every step pays for what is done here, so the firewall
rule that does the steering is left to the runner, which adds it when a step first connects.
"""

import os
import socket
import struct

RESOLVER = ("127.0.0.53", 53)
# The C library won't look a name up for some callers while the only address is 127.0.0.1.
OWN_ADDRESS = "198.18.0.1"
ADMITTED_MARK = 1  # On packets from the runner. A step lacks the capability to mark its own.

NLM_F_REQUEST = 0x1
NLM_F_CREATE = 0x400
_NLMSG_ERROR = 2
_NETLINK_NETFILTER = 12
_IP_TRANSPARENT = 19

_RTM_NEWLINK, _RTM_NEWADDR, _RTM_NEWROUTE, _RTM_NEWRULE = 16, 20, 24, 32
_IFA_LOCAL = 2
_RTA_OIF, _RTA_PREFSRC = 4, 7
_FRA_IP_PROTO = 22
_IFF_UP = 0x1
_RTPROT_STATIC, _RT_SCOPE_LINK, _RTN_UNICAST, _FR_ACT_TO_TBL = 4, 253, 1, 1
_LOOPBACK_INDEX = 1
_TCP_TABLE = 100


def attribute(kind: int, payload: bytes) -> bytes:
    return struct.pack("HH", 4 + len(payload), kind) + payload + bytes(-len(payload) % 4)


def message(kind: int, payload: bytes, flags: int = NLM_F_CREATE) -> bytes:
    return struct.pack("IHHII", 16 + len(payload), kind, NLM_F_REQUEST | flags, 0, 0) + payload


def raise_netlink_error(netlink: socket.socket) -> None:
    """The kernel acts on requests as they are sent, and answers only those that failed."""
    try:
        reply = netlink.recv(4096, socket.MSG_DONTWAIT)
    except BlockingIOError:
        return
    kind, error = struct.unpack_from("4xH10xi", reply)
    if kind == _NLMSG_ERROR and error:
        raise OSError(-error, os.strerror(-error))


def _loopback_up() -> bytes:
    return message(_RTM_NEWLINK, struct.pack("4xiII", _LOOPBACK_INDEX, _IFF_UP, _IFF_UP), flags=0)


def _own_address() -> bytes:
    header = struct.pack("BBxxI", socket.AF_INET, 32, _LOOPBACK_INDEX)
    return message(_RTM_NEWADDR, header + attribute(_IFA_LOCAL, socket.inet_aton(OWN_ADDRESS)))


def _default_route() -> bytes:
    header = struct.pack("B3x4B4x", socket.AF_INET, _TCP_TABLE, _RTPROT_STATIC, _RT_SCOPE_LINK, _RTN_UNICAST)
    device = attribute(_RTA_OIF, struct.pack("I", _LOOPBACK_INDEX))
    return message(_RTM_NEWROUTE, header + device + attribute(_RTA_PREFSRC, socket.inet_aton(OWN_ADDRESS)))


def _rule_for_tcp() -> bytes:
    header = struct.pack("B3xB2xB4x", socket.AF_INET, _TCP_TABLE, _FR_ACT_TO_TBL)
    return message(_RTM_NEWRULE, header + attribute(_FRA_IP_PROTO, bytes([socket.IPPROTO_TCP])))


# Built once, in the process that steps are forked from.
_LOOPBACK_UP = _loopback_up()
_ROUTES = _own_address() + _default_route() + _rule_for_tcp()


def prepare() -> list[socket.socket]:
    """Bring the loopback up. The sockets returned are handed to the runner, in order, and closed here.

    They are the resolver, the raw socket, the listener and the firewall's. If the kernel lacks something,
    the step has only its loopback, and the one socket returned holds the reason.
    """
    with socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, socket.NETLINK_ROUTE) as routing:
        routing.send(_LOOPBACK_UP)
        raise_netlink_error(routing)
        sockets: list[socket.socket] = []
        try:
            need = "raw and transparent sockets"
            _open_endpoints(sockets)
            need = "netfilter's netlink interface (CONFIG_NF_TABLES)"
            sockets.append(socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, _NETLINK_NETFILTER))
            need = "policy routing (CONFIG_IP_MULTIPLE_TABLES)"
            routing.send(_ROUTES)
            raise_netlink_error(routing)
        except OSError as error:
            for opened in sockets:
                opened.close()
            return [_socket_with_reason(f"the host's kernel gives the sandbox no {need}: {error.strerror}")]
    return sockets


def _open_endpoints(sockets: list[socket.socket]) -> None:
    sockets.append(resolver := socket.socket(socket.AF_INET, socket.SOCK_DGRAM))
    resolver.bind(RESOLVER)

    sockets.append(raw := socket.socket(socket.AF_INET, socket.SOCK_RAW, socket.IPPROTO_TCP))
    raw.setsockopt(socket.SOL_SOCKET, socket.SO_MARK, ADMITTED_MARK)

    # On the resolver's port, it takes none that a step could want, and serves DNS over TCP as well.
    sockets.append(listener := socket.socket())
    listener.setsockopt(socket.SOL_IP, _IP_TRANSPARENT, 1)
    listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    listener.bind(RESOLVER)
    listener.listen(1024)


def _socket_with_reason(reason: str) -> socket.socket:
    """A socket from which the runner can read the reason."""
    reader, writer = socket.socketpair()
    with writer:
        writer.send(reason.encode())
    return reader
