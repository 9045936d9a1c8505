"""Sets up a step's network namespace, while the fork still has its capabilities."""

import fcntl
import socket
import struct

_SIOCSIFFLAGS = 0x8914
_IFF_UP = 0x1


def prepare() -> list[socket.socket]:
    """Bring the loopback up. The sockets returned are handed to the runner and closed here."""
    with socket.socket() as control:
        fcntl.ioctl(control, _SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", _IFF_UP))
    return []
