"""The messages between the runner and a template or a cell's first process. Each is one JSON packet."""

import array
import json
import socket
from collections.abc import Sequence
from typing import Any, TypedDict

SCRATCH = "/.scratch"  # The folders of all a template's cells. Each cell covers it.
V8 = "/opt/sealrun/v8"
OUT_OF_TIME = {"stop": "time"}  # Follows a WatchOrder: ask the step where it is, then kill it.

_MAX_PACKET_BYTES = 64 * 1024
_MAX_FDS = 16


class TemplateOrder(TypedDict):
    runtime: str  # That of its cells; one for Python serves Bash too.
    memory_bytes: int  # For Node: its cells' limit.
    python_paths: list[str]
    preload: list[str]
    seccomp: str  # The cells' filter, in hexadecimal.


class _DiskOrder(TypedDict, total=False):
    disk_room: int  # What the step may add, where the host's disk can't spare its whole limit.
    inherited_disk_bytes: int  # Only in a session: its files' size, which the first process fills in.


class CellOrder(_DiskOrder):
    """Comes with descriptors: control, channel, stdout and stderr unless an isolate's, cgroup entrances."""

    runtime: str
    folders: list[tuple[str, str]]  # Each below SCRATCH, and where to mount it.
    memory_bytes: int
    cpus: int
    processes: int
    disk_bytes: int
    watch_memory: bool  # No cgroup does.
    pin_cpus: bool  # No cgroup limits them.
    rehearse: bool  # The runner is quiet, so there is time to spend before the step.


class WatchOrder(TypedDict):
    """The step has begun."""

    output_files: int
    output_bytes: int
    collect_path: str | None


class UsageReport(TypedDict):
    """From a cell's first process, as `{"usage": ...}`, whenever a figure changes."""

    memory_bytes: int  # Only where no cgroup measures it.
    disk_bytes: int
    is_busy: bool


def send(channel: socket.socket, fields: Any, fds: Sequence[int] = ()) -> None:
    rights = [(socket.SOL_SOCKET, socket.SCM_RIGHTS, array.array("i", fds))] if fds else []
    channel.sendmsg([json.dumps(fields).encode()], rights)


def receive(channel: socket.socket) -> tuple[Any, list[int]]:
    """The fields are None once the other side has gone."""
    try:
        data, rights, _, _ = channel.recvmsg(
            _MAX_PACKET_BYTES, socket.CMSG_SPACE(4 * _MAX_FDS), socket.MSG_CMSG_CLOEXEC
        )
    except ConnectionError:
        return None, []
    return json.loads(data) if data else None, [fd for *_, each in rights for fd in array.array("i", each)]
