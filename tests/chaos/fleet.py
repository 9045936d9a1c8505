"""Two of each service on one PostgreSQL and one S3 store, and the ways to hurt them."""

import contextlib
import os
import random
import signal
import socket
import time
from pathlib import Path

import grpc

from tests.support.processes import descendants, is_alive
from tests.support.server import SERVICES, Caller, Process, eventually

REPLICAS = (0, 1)
_RECONNECT_SOON = [("grpc.initial_reconnect_backoff_ms", 100), ("grpc.max_reconnect_backoff_ms", 500)]


def free_ports(count):
    """Below those that the kernel hands out, so that none is taken while its service is down."""
    ports = set()
    while len(ports) < count:
        with (
            contextlib.suppress(OSError),
            socket.create_server(("127.0.0.1", random.randrange(20000, 30000))) as s,
        ):
            ports.add(s.getsockname()[1])
    return ports


class Fleet:
    def __init__(self, folder, database_dir, **settings):
        self._folder, self._pid_file = folder, database_dir / "postgres" / "cluster" / "postmaster.pid"
        members = [(service, replica) for service in SERVICES for replica in REPLICAS]
        self._ports = dict(zip(members, free_ports(len(members)), strict=True))
        self._settings = settings | {f"{name}_address": self._target(name) for name in SERVICES[:3]}
        self.processes = {}

    def _target(self, service, replicas=REPLICAS):
        return "ipv4:" + ",".join(f"127.0.0.1:{self._ports[service, each]}" for each in replicas)

    def _token(self, name):
        return (self._folder / "secrets" / f"{name}-token").read_text().strip()

    def start(self, *members):
        """Each has its own disk, but for the secrets services, which share their key."""
        for service, replica in members:
            name, tokens = f"{service}{replica}", {}
            if service == "secrets":
                name = service
            elif service != "compiler":
                tokens = {f"{service}_token": self._token(service)}
            port = self._ports[service, replica]
            self.processes[service, replica] = Process(
                self._folder / name, service, port=port, **self._settings, **tokens
            )
            if service == "secrets":  # They share the file that tells that one serves.
                assert self.processes[service, replica].address
        assert all(self.processes[each].address for each in members)

    def start_all(self):
        self.start(*(each for each in self._ports if each[0] != "runner"))
        self.start(*(("runner", each) for each in REPLICAS))
        shared = {name: grpc.insecure_channel(self._target(name), _RECONNECT_SOON) for name in SERVICES[:3]}
        runners = [
            grpc.insecure_channel(self._target("runner", [each]), _RECONNECT_SOON) for each in REPLICAS
        ]
        self.callers = [Caller(shared | {"runner": each}, self._token("admin")) for each in runners]

    def kill(self, *members):
        """kill -9, after which nothing that they started may go on."""
        processes = [self.processes[each].process for each in members]
        family = [pid for each in processes for pid in descendants(each.pid)]
        for process in processes:
            process.kill()
            process.wait()
        eventually(lambda: not any(map(is_alive, family)))

    def drain(self, *members):
        for each in members:
            self.processes[each].process.terminate()
        assert [self.processes[each].process.wait(120) for each in members] == [0] * len(members)

    @contextlib.contextmanager
    def frozen(self, member):
        """Like a machine that is lost: its connections stay open, and nothing answers."""
        with _paused(self.processes[member].process.pid):
            yield

    def stop_database(self, how, seconds):
        """Its keeper starts it again, once it may go on."""
        pid = int(self._pid_file.read_text().split()[0])
        keeper = int(Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[1])
        with _paused(keeper):
            os.kill(pid, how)
            eventually(lambda: not is_alive(pid))
            time.sleep(seconds)

        def is_back():
            with contextlib.suppress(FileNotFoundError):
                words = self._pid_file.read_text().split()
                return words[:1] != [str(pid)] and words[-1:] == ["ready"]

        eventually(is_back)

    def logs(self):
        return "".join(path.read_text() for path in self._folder.glob("*.log"))

    def close(self):
        for service in reversed(SERVICES):
            processes = [each for (name, _), each in self.processes.items() if name == service]
            for each in processes:
                each.process.terminate()
            for each in processes:
                each.stop()


@contextlib.contextmanager
def _paused(pid):
    os.kill(pid, signal.SIGSTOP)
    try:
        yield
    finally:
        os.kill(pid, signal.SIGCONT)
