"""The runner's handle on a cell: one set of namespaces, folders and limits, which is used once."""

import asyncio
import contextlib
import os
import secrets
import select
import signal
import socket
from dataclasses import dataclass
from pathlib import Path

from sealrun_base.errors import Unavailable
from sealrun_guest import paths
from sealrun_guest.cell import orders
from sealrun_runner.backends.isolate.worker_meter import WorkerMeter
from sealrun_runner.backends.jail.descriptors import readable
from sealrun_runner.backends.jail.template import JailHost, Template
from sealrun_runner.model.runtimes import RUNTIMES, Runtime
from sealrun_sandbox.jail.trees import remove_tree
from sealrun_sandbox.jail.user import host_user

_READY_SECONDS = 60
_LASTING = (("work", paths.WORK), ("home", paths.HOME), ("tmp", "/tmp"))  # For the length of a session.


@dataclass(frozen=True, slots=True)
class CellKind:
    """All that is fixed before a cell has a step."""

    runtime: Runtime
    memory_bytes: int
    cpus: int
    processes: int
    disk_bytes: int
    workspace: str | None = None  # A session's folder.
    has_files: bool = False
    disk_room: int = 0  # What its step may write, if the disk can't spare `disk_bytes`.


def cell_failed(problem: str) -> Unavailable:
    message = f"A sandbox couldn't be made, so the step didn't start: {problem}."
    return Unavailable("SANDBOX_UNAVAILABLE", message, retry_after=1)


class Cell:
    def __init__(self, host: JailHost, kind: CellKind, scratch: Path) -> None:
        """Blocks briefly. `remove` must follow."""
        self.kind, self._host = kind, host
        self._scratch, self._name = scratch, secrets.token_hex(8)
        self._folders: list[tuple[str, str]] = []
        self.network: list[socket.socket] = []
        self.steps = 0
        self.worker_meter: WorkerMeter | None = None
        self._first_process: int | None = None  # A pidfd.
        self._ours, self._theirs = contextlib.ExitStack(), contextlib.ExitStack()
        self._handed: list[int] = []
        # RLIMIT_NPROC limits its processes, as it counts for each user namespace.
        self.cgroup = host.cgroups.create(memory_bytes=kind.memory_bytes, cpus=kind.cpus)
        try:
            self._open()
        except BaseException:
            self._theirs.close()
            self.remove()
            raise

    def _open(self) -> None:
        self.control = self._socket(socket.SOCK_SEQPACKET)
        self.channel = self._socket(socket.SOCK_STREAM)
        if self.kind.runtime is not Runtime.ISOLATE:
            self.stdout, self.stderr = self._pipe(), self._pipe()
        for path in self.cgroup.entrances:
            self._hand(os.open(path, os.O_WRONLY))
        if self.kind.runtime is not Runtime.ISOLATE:
            self._make_folders()

    def _make_folders(self) -> None:
        """Side by side, and no more than needed: each costs the disk a block to take and to give back."""
        kind, user = self.kind, host_user(self._host.settings)
        for part, target in _LASTING:
            self._folders.append(
                (f"{kind.workspace}/{part}" if kind.workspace else f"{self._name}-{part}", target)
            )
        self._folders.append((f"{self._name}-out", paths.OUT))
        if kind.has_files:
            self._folders.append((self.inputs.name, paths.INPUTS))
        for name, _ in self._folders:
            with contextlib.suppress(FileExistsError):  # A session's.
                os.mkdir(path := f"{self._scratch}/{name}")
                user.give(path)

    @property
    def inputs(self) -> Path:
        return self._scratch / f"{self._name}-in"

    def _hand(self, fd: int) -> None:
        self._handed.append(fd)
        self._theirs.callback(os.close, fd)

    def _socket(self, kind: socket.SocketKind) -> socket.socket:
        ours, theirs = socket.socketpair(socket.AF_UNIX, kind)
        self._ours.enter_context(ours).setblocking(False)
        self._hand(theirs.detach())
        return ours

    def _pipe(self) -> int:
        ours, theirs = os.pipe()
        self._ours.callback(os.close, ours)
        self._hand(theirs)
        os.set_blocking(ours, False)
        if os.geteuid() == 0:  # Or the step couldn't open /dev/stdout.
            user = host_user(self._host.settings)
            os.fchown(theirs, user.uid, user.gid)
        return ours

    async def start(self, template: Template, rehearse: bool) -> None:
        kind, cgroups = self.kind, self._host.cgroups
        order: orders.CellOrder = {
            "runtime": kind.runtime,
            "folders": self._folders,
            "memory_bytes": kind.memory_bytes,
            "cpus": kind.cpus,
            "processes": kind.processes,
            "disk_bytes": kind.disk_bytes,
            "watch_memory": not cgroups.controls("memory"),
            "pin_cpus": not cgroups.controls("cpu"),
            "rehearse": rehearse and RUNTIMES[kind.runtime].prefaults,
            "disk_room": kind.disk_room,
        }
        if kind.workspace:
            order["inherited_disk_bytes"] = 0
        try:
            with self._theirs:
                await template.order_cell(order, self._handed)
            async with asyncio.timeout(_READY_SECONDS):
                await readable(self.control.fileno())
            fields, fds = orders.receive(self.control)
        except OSError:  # A time-out is one too.
            raise cell_failed("its template didn't answer") from None
        for fd in fds[:1]:
            self._first_process = fd
            self._ours.callback(os.close, fd)
            if kind.runtime is Runtime.ISOLATE:
                self.worker_meter = WorkerMeter(fd, fields["shared_bytes"])
                self.control.close()  # A worker has no supervisor to talk to.
        self.network = [self._ours.enter_context(socket.socket(fileno=fd)) for fd in fds[1:]]
        if not fds:
            raise cell_failed(fields["error"] if fields else "its template has gone")

    @property
    def alive(self) -> bool:
        """Whether its process is still waiting for a job."""
        try:
            self.channel.recv(1, socket.MSG_PEEK)
        except BlockingIOError:
            return True
        except OSError:
            pass
        return False

    def was_written_to(self) -> bool:
        """Whether anything lies in the folders that a step can write to."""
        try:
            for name, target in self._folders:
                if target != paths.INPUTS:
                    with os.scandir(f"{self._scratch}/{name}") as entries:
                        if any(entries):
                            return True
        except OSError:
            return True
        return False

    def stop(self) -> None:
        """Have its first process kill the step, and report."""
        with contextlib.suppress(OSError):
            self.control.shutdown(socket.SHUT_WR)

    def time_out(self) -> None:
        """Like `stop`, but the step is first asked where its code was. See `guest.deadline`."""
        with contextlib.suppress(OSError):
            orders.send(self.control, orders.OUT_OF_TIME)
        self.stop()

    def send_signal(self, number: int) -> None:
        """To its first process."""
        if self._first_process is not None:
            with contextlib.suppress(ProcessLookupError):
                signal.pidfd_send_signal(self._first_process, number)

    def kill(self) -> None:
        self.send_signal(signal.SIGKILL)

    async def killed(self) -> None:
        """The kernel ends pid 1 only after every other process in its namespace."""
        self.kill()
        if self._first_process is not None:
            await readable(self._first_process)

    def remove(self) -> None:
        """Blocks, and first waits for its processes to end. Only after `kill`."""
        if self._first_process is not None:
            ending = select.poll()
            ending.register(self._first_process, select.POLLIN)
            ending.poll()
        self._theirs.close()
        self._ours.close()
        self._first_process = None
        self.cgroup.remove()
        for name, _ in self._folders:
            if name.startswith(self._name):
                remove_tree(f"{self._scratch}/{name}")
