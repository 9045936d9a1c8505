"""The packets with which the broker admits or refuses a connection, and the firewall rule they need."""

import ctypes
import os
import socket
import struct
import subprocess
from dataclasses import dataclass

from sealrun_guest.network import ADMITTED_MARK, RESOLVER, attribute, message, raise_netlink_error

_SYN = 0x02
_RST = 0x04
_ACK = 0x10

Endpoint = tuple[str, int]


@dataclass(frozen=True, slots=True)
class Syn:
    """The first packet of a connection that a step is making."""

    source: Endpoint
    destination: Endpoint
    sequence: int
    segment: bytes  # Its TCP header, with the options.

    @classmethod
    def parse(cls, packet: bytes) -> "Syn | None":
        """None for any other packet, and for one that stays on the step's own loopback."""
        segment = packet[(packet[0] & 0xF) * 4 :]
        if len(segment) < 20 or segment[13] & (_SYN | _RST | _ACK) != _SYN or packet[16] == 127:
            return None
        source_port, port, sequence = struct.unpack_from("!HHI", segment)
        source = socket.inet_ntoa(packet[12:16])
        destination = socket.inet_ntoa(packet[16:20])
        return cls((source, source_port), (destination, port), sequence, segment[: (segment[12] >> 4) * 4])

    def again(self) -> bytes:
        """The same packet, which reaches the listener when the runner sends it."""
        return _packet(self.source[0], self.destination[0], self.segment)

    def reset(self) -> bytes:
        """The answer that makes the step's `connect` fail with ECONNREFUSED."""
        ports = (self.destination[1], self.source[1])
        acknowledged = (self.sequence + 1) % 2**32
        segment = struct.pack("!HH4xIBB6x", *ports, acknowledged, 5 << 4, _RST | _ACK)
        return _packet(self.destination[0], self.source[0], segment)


def _packet(source: str, destination: str, segment: bytes) -> bytes:
    """An IPv4 packet. The kernel fills in its length and the IP checksum, but not TCP's."""
    addresses = socket.inet_aton(source) + socket.inet_aton(destination)
    before = segment[:16]
    after = segment[18:]
    summed = addresses + struct.pack("!HH", socket.IPPROTO_TCP, len(segment)) + before + after
    checksum = -int.from_bytes(summed) % 0xFFFF  # The ones' complement of the sum of its 16-bit words.
    header = struct.pack("!B7xBB2x", 0x45, 64, socket.IPPROTO_TCP) + addresses
    return header + before + checksum.to_bytes(2) + after


_SO_ATTACH_FILTER = 26
_LOAD_WORD = 0x20
_LOAD_BYTE = 0x30
_LOAD_HEADER_LENGTH = 0xB1
_LOAD_BYTE_PAST_HEADER = 0x50
_AND = 0x54
_JUMP_IF_EQUAL = 0x15
_RETURN = 0x06
_MARK_OFFSET = 0xFFFFF000 + 20
# Classic BPF: an operation, the instructions to skip if true and if false, and an operand.
_OUTWARD_SYNS = (
    (_LOAD_HEADER_LENGTH, 0, 0, 0),
    (_LOAD_BYTE_PAST_HEADER, 0, 0, 13),  # TCP's flags.
    (_AND, 0, 0, _SYN | _ACK),
    (_JUMP_IF_EQUAL, 0, 5, _SYN),
    (_LOAD_BYTE, 0, 0, 16),  # The destination's first byte.
    (_JUMP_IF_EQUAL, 3, 0, 127),
    (_LOAD_WORD, 0, 0, _MARK_OFFSET),
    (_JUMP_IF_EQUAL, 1, 0, ADMITTED_MARK),
    (_RETURN, 0, 0, 120),  # Keep the headers.
    (_RETURN, 0, 0, 0),  # Drop.
)


def watch_syns(raw: socket.socket) -> None:
    """Spare the raw socket all other packets, and let it send whole ones."""
    program = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *line) for line in _OUTWARD_SYNS))
    pointer = struct.pack("HP", len(_OUTWARD_SYNS), ctypes.addressof(program))
    raw.setsockopt(socket.SOL_SOCKET, _SO_ATTACH_FILTER, pointer)
    raw.setsockopt(socket.SOL_IP, socket.IP_HDRINCL, 1)


_NFTABLES = 10
_BATCH_BEGIN = 16
_BATCH_END = 17
_NEW_TABLE = 0
_NEW_CHAIN = 3
_NEW_RULE = 6
_NESTED = 0x8000
_PREROUTING = 0
_META_MARK = 3
_META_PROTOCOL = 16
_NAME = b"sealrun\0"


def _number(kind: int, value: int) -> bytes:
    return attribute(kind, struct.pack("!I", value))


def _nested(kind: int, *parts: bytes) -> bytes:
    return attribute(kind | _NESTED, b"".join(parts))


def _command(kind: int, *parts: bytes) -> bytes:
    return message(_NFTABLES << 8 | kind, struct.pack("B3x", socket.AF_INET) + b"".join(parts))


def _expression(name: str, *parts: bytes) -> bytes:
    return _nested(1, attribute(1, name.encode() + b"\0"), _nested(2, *parts))


def _require(key: int, value: bytes) -> bytes:
    load = _expression("meta", _number(1, 1), _number(2, key))
    return load + _expression("cmp", _number(1, 1), _number(2, 0), _nested(3, attribute(1, value)))


def _set_register(register: int, value: bytes) -> bytes:
    return _expression("immediate", _number(1, register), _nested(2, attribute(1, value)))


def _ruleset() -> bytes:
    """`meta mark 1 meta l4proto tcp tproxy to 127.0.0.53:53`, in a prerouting chain of its own."""
    table = attribute(1, _NAME)
    hook = _nested(4, _number(1, _PREROUTING), _number(2, 0))
    rule = _nested(
        4,
        _require(_META_MARK, struct.pack("I", ADMITTED_MARK)),
        _require(_META_PROTOCOL, bytes([socket.IPPROTO_TCP])),
        _set_register(1, socket.inet_aton(RESOLVER[0])),
        _set_register(2, RESOLVER[1].to_bytes(2)),
        _expression("tproxy", _number(1, socket.AF_INET), _number(2, 1), _number(3, 2)),
    )
    batch = struct.pack("!2xH", _NFTABLES)
    return (
        message(_BATCH_BEGIN, batch, flags=0)
        + _command(_NEW_TABLE, table)
        + _command(_NEW_CHAIN, table, attribute(3, _NAME), hook, attribute(7, b"filter\0"))
        + _command(_NEW_RULE, table, attribute(2, _NAME), rule)
        + message(_BATCH_END, batch, flags=0)
    )


def add_rule(firewall: socket.socket) -> None:
    """Steer the packets that the runner sends to the listener. Blocks; raises OSError."""
    try:
        firewall.send(_ruleset())
        raise_netlink_error(firewall)
    except PermissionError:
        # Root in a container may lack CAP_NET_ADMIN, but the user who owns the namespace has it there.
        owner = os.fstat(firewall.fileno()).st_uid
        subprocess.run(["/bin/cat"], input=_ruleset(), stdout=firewall.fileno(), user=owner, env={})
        raise_netlink_error(firewall)
