"""A data folder on a small tmpfs that really fills up. Only the test and its server see the mount."""

import contextlib
import errno
import os
import shlex
import subprocess
from pathlib import Path

import grpc
import pytest

from tests.chaos.load import reason_of
from tests.support import server as servers
from tests.support.server import Process, eventually, start_server

MIB = 2**20
FULL = {"DISK_FULL", "BLOB_STORE_FULL"}


class Disk:
    def __init__(self, path):
        self.path = path

    @contextlib.contextmanager
    def full(self, spare=0):
        filler = self.path / "filler"
        with filler.open("wb", buffering=0) as file:
            with pytest.raises(OSError, match=os.strerror(errno.ENOSPC)):
                while True:
                    file.write(bytes(MIB))
            file.truncate(file.tell() - spare)
        try:
            yield
        finally:
            filler.unlink()


@pytest.fixture
def disk(tmp_path, monkeypatch):
    """Servers that the test starts have their data on it."""
    folder, program = tmp_path / "data", tmp_path / "on-disk"
    folder.mkdir()
    # Root needs no user namespace, and in one it would have no account to run PostgreSQL as.
    is_root = os.geteuid() == 0
    own_user = [] if is_root else ["--user", "--map-current-user", "--keep-caps"]
    script = 'mount -t tmpfs -o size=160m,mode=700 disk "$0" && echo mounted && exec cat'
    command = ["unshare", *own_user, "--mount", "sh", "-c", script, folder]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        assert holder.stdout.readline() == b"mounted\n"
        as_user = [] if is_root else ["--user", "--preserve-credentials"]
        enter = shlex.join(["nsenter", f"--target={holder.pid}", *as_user, "--mount", servers.COMMAND])
        program.write_text(f'#!/bin/sh\nexec {enter} "$@" --data-dir {shlex.quote(str(folder))}\n')
        program.chmod(0o755)
        monkeypatch.setattr(servers, "COMMAND", str(program))
        yield Disk(Path(f"/proc/{holder.pid}/root{folder}"))


def refusal(work):
    """The reason that it failed for; none if it didn't."""
    try:
        ran = work()
    except grpc.RpcError as error:
        assert "disk" in error.details() or "space" in error.details(), (reason_of(error), error.details())
        return reason_of(error)
    return ran.error.reason if hasattr(ran, "error") else ""


def check_start_is_refused(disk, **settings):
    process = Process(disk.path, **settings)
    try:
        assert process.process.wait(120) == 1
    finally:
        process.stop()
    log = process.log.read_text()
    assert "No space left" in log and "Traceback" not in log, log


def works(server, file):
    """Each thing that needs room."""
    return {
        "a small upload": lambda: server.upload(b"x" * 10_000, "a"),
        "a large upload": lambda: server.upload(b"x" * 20 * MIB, "a"),
        "a large result": lambda: server.run("return 'x' * 5_000_000", "python"),
        "a large result, kept": lambda: server.run("return 'x'.repeat(5e6)", request_id=os.urandom(8).hex()),
        "a stored result": lambda: server.run("return 'x'.repeat(1e4)", store_result=True),
        "a file as input": lambda: server.run("true", "shell", inputs={"file": file}),
    }


def test_blobs_and_scratch_fill_up(disk, database_url):
    with start_server(disk.path, database_url=database_url.reveal()) as server:
        file = server.upload(b"kept" * 10_000, "a.txt")
        with disk.full(spare=4096):
            reasons = {name: refusal(work) for name, work in works(server, file).items()}
            assert set(reasons.values()) <= FULL, reasons
            writing = server.run("head -c 100000 /dev/zero >a", "shell")
            assert writing.status == "failed" and "No space left" in writing.stderr
            assert server.run("return 1").result == 1 and server.download(file) == b"kept" * 10_000
        assert not any(map(refusal, works(server, file).values()))
    with disk.full():
        check_start_is_refused(disk, database_url=database_url.reveal())


def test_the_embedded_database_fills_up(disk):
    written = {}

    def put():
        name, value = f"K{len(written)}", os.urandom(2000).hex()
        server.call("PutSecret", name=name, value=value)
        written[name] = value

    def rewrite():
        server.call("PutConnection", name="c", values={"key": os.urandom(30_000).hex()})

    def recovered():
        with contextlib.suppress(grpc.RpcError):
            put()
            return True

    with start_server(disk.path) as server:
        put()
        file = server.upload(b"kept" * 10_000, "a.txt")
        with disk.full():  # A table can't grow.
            assert next(filter(None, (refusal(put) for _ in range(100)))) == "DISK_FULL"
        eventually(recovered)
        with disk.full(15 * MIB):  # The log can't get its next 16 MiB, which stops PostgreSQL.
            assert next(filter(None, (refusal(rewrite) for _ in range(1000)))) == "DISK_FULL"
        assert "PANIC" in (disk.path / "postgres" / "postgres.log").read_text()
        eventually(recovered)
        assert not any(map(refusal, works(server, file).values()))
    with disk.full():
        check_start_is_refused(disk)
    with start_server(disk.path) as server:
        assert server.run("return environmentVariables").result == written
        assert server.download(file) == b"kept" * 10_000
