"""The PostgreSQL that `sealrun serve` starts for itself, under DATA_DIR/postgres."""

import asyncio
import contextlib
import json
import logging
import os
import re
import shutil
import sys
import tempfile
from collections.abc import AsyncIterator, Sequence
from pathlib import Path
from urllib.parse import quote

from sealrun_base.database.failures import watching_disk
from sealrun_base.database.installation import Account, choose_account, find_programs, run_as
from sealrun_base.database.settings import DatabaseSettings
from sealrun_base.errors import StartupError
from sealrun_base.files import sync_folder, try_lock
from sealrun_base.secret import Secret
from sealrun_base.settings import MIB
from sealrun_base.tasks import in_background, log_failure

_ROLE = "sealrun"
_SUPERVISOR = Path(__file__).with_name("supervisor.py")
# Short enough for a socket's address, and plain enough for PostgreSQL's lists and for a URL.
_SOCKET_FOLDER = re.compile(r"[\w/.-]{1,85}", re.ASCII)
_POLL_SECONDS = 0.005
_RESTART_SECONDS = 1
_log = logging.getLogger(__name__)
_OPTIONS = {
    "listen_addresses": "",
    "unix_socket_permissions": "0700",
    "shared_buffers": "32MB",
    "max_connections": "300",
    "max_wal_size": "256MB",
    "min_wal_size": "32MB",
    "max_wal_senders": "0",
    "max_logical_replication_workers": "0",
    "max_parallel_workers_per_gather": "0",
    "jit": "off",
    # Files in the cluster's folder, as /dev/shm is small in containers and outlives a crash.
    "dynamic_shared_memory_type": "mmap",
    "log_checkpoints": "off",
    # An error's detail and statement can quote a row.
    "log_error_verbosity": "terse",
    "log_min_error_statement": "panic",
}


class _EmbeddedServer:
    def __init__(self, data_dir: Path, settings: DatabaseSettings, stack: contextlib.AsyncExitStack) -> None:
        self._settings = settings
        self._stack = stack
        self._home = data_dir.resolve() / "postgres"
        self._cluster = self._home / "cluster"
        self._account: Account | None = None
        self._inherited: list[int] = []
        self._running_lock: int | None = None
        self._supervisor: asyncio.subprocess.Process | None = None

    def _open(self, name: str, flags: int) -> int:
        descriptor = os.open(self._home / name, flags, 0o600)
        self._stack.callback(os.close, descriptor)
        return descriptor

    async def _claim(self) -> None:
        self._home.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        self._home.mkdir(exist_ok=True)
        if not try_lock(self._open("server.lock", os.O_RDWR | os.O_CREAT)):
            raise StartupError(
                f"Another sealrun server is using {self._home.parent}. Stop it, or give this one"
                " its own --data-dir."
            )
        self._stack.callback(self._close_running_lock)
        await self._await_last_postgres()

    def _close_running_lock(self) -> None:
        if self._running_lock is not None:
            os.close(self._running_lock)
            self._running_lock = None

    async def _await_last_postgres(self) -> None:
        # Every PostgreSQL process inherits this lock. Once we have it anew, those of a killed server or
        # supervisor have ended, which a process id in a file can't tell.
        self._close_running_lock()
        self._running_lock = os.open(self._home / "postgres.lock", os.O_RDWR | os.O_CREAT, 0o600)
        while not try_lock(self._running_lock):
            await asyncio.sleep(_POLL_SECONDS)
        (self._cluster / "postmaster.pid").unlink(missing_ok=True)

    def _hand_over(self, folder: Path) -> None:
        """Make one of our folders the database's alone."""
        folder.mkdir(mode=0o700, exist_ok=True)
        folder.chmod(0o700)
        if self._account and folder.stat().st_uid != self._account.uid:
            for path in (*folder.rglob("*"), folder):
                os.chown(path, self._account.uid, self._account.gid, follow_symlinks=False)

    def _prepare(self) -> None:
        self._account = choose_account(self._settings.postgres_user, self._cluster)
        self._home.chmod(0o711 if self._account else 0o700)
        self._home_for_postgres = self._home
        if self._account and sys.platform == "linux":
            # The account may be unable to enter the folders above ours, such as /root. An inherited
            # descriptor leads past them, and needs no right to mount.
            self._inherited.append(self._open(".", os.O_RDONLY))
            self._home_for_postgres = Path(f"/proc/self/fd/{self._inherited[-1]}")

        log = self._home / "postgres.log"
        self._log = self._open(log.name, os.O_RDWR | os.O_CREAT | os.O_APPEND)
        if log.stat().st_size > MIB:
            os.ftruncate(self._log, 0)
        self._log_start = log.stat().st_size

        # $TMPDIR is avoided, since its path can be as long, or as closed to others, as the data folder's.
        self._scratch = Path(tempfile.mkdtemp(prefix="sealrun-db-", dir="/tmp" if _has_tmp() else None))
        self._stack.callback(shutil.rmtree, self._scratch, ignore_errors=True)
        self._scratch.chmod(0o711)
        major = None
        if self._cluster.exists():
            self._hand_over(self._cluster)
            major = int((self._cluster / "PG_VERSION").read_text())
        self._programs = find_programs(self._settings.postgres_bin_dir, major, self._account, self._scratch)

        self._sockets = self._home / "socket"
        self._sockets_for_postgres = self._home_for_postgres / "socket"
        if not _SOCKET_FOLDER.fullmatch(str(self._sockets)):
            self._sockets = self._sockets_for_postgres = self._scratch / "socket"
        for leftover in (self._sockets, self._home / "cluster.new"):
            shutil.rmtree(leftover, ignore_errors=True)
        self._hand_over(self._sockets)

    async def _spawn(
        self, program: str, *args: str, remove: Sequence[Path] = ()
    ) -> asyncio.subprocess.Process:
        assert self._running_lock is not None
        inherited = [self._running_lock, *self._inherited]
        plan = {
            "argv": [str(self._programs / program), *args],
            "options": {"pass_fds": inherited, "env": {"LC_ALL": "C", "TZ": "UTC"}, "umask": 0o077}
            | run_as(self._account),
            "remove": [str(folder) for folder in remove],
        }
        self._supervisor = await asyncio.create_subprocess_exec(
            sys.executable,
            "-I",
            "-S",
            str(_SUPERVISOR),
            json.dumps(plan),
            stdin=asyncio.subprocess.PIPE,
            stdout=self._log,
            stderr=self._log,
            pass_fds=inherited,
            cwd="/",
            env={name: value for name, value in os.environ.items() if name == "LD_LIBRARY_PATH"},
            start_new_session=True,  # Ctrl-C is for the server, which needs its database to drain.
        )
        return self._supervisor

    async def _stop_supervisor(self) -> None:
        if self._supervisor is not None and self._supervisor.stdin is not None:
            self._supervisor.stdin.close()
            await self._supervisor.wait()

    def _failed(self, what: str) -> StartupError:
        written = os.pread(self._log, MIB, self._log_start).decode(errors="replace")
        last = "\n".join(written.strip().splitlines()[-8:])
        return StartupError(f"The embedded database in {self._home} {what}. Its log ends:\n{last}")

    async def _create_cluster(self) -> None:
        """It is made under another name, so that a cluster is either whole or absent."""
        new = self._home / "cluster.new"
        self._hand_over(new)
        options = (
            f"--username={_ROLE}",
            "--auth=trust",
            "--encoding=UTF8",
            "--locale=C",
            "--no-instructions",
        )
        initdb = await self._spawn("initdb", f"--pgdata={self._home_for_postgres / new.name}", *options)
        await initdb.wait()
        await self._stop_supervisor()
        if initdb.returncode != 0:
            raise self._failed("couldn't be created")
        new.rename(self._cluster)
        await asyncio.to_thread(sync_folder, self._home)

    def _is_ready(self) -> bool:
        try:
            lines = (self._cluster / "postmaster.pid").read_bytes().split()
        except FileNotFoundError:
            return False
        return lines[-1:] == [b"ready"]

    async def start(self) -> Secret:
        await self._claim()
        preparing = asyncio.ensure_future(asyncio.to_thread(self._prepare))
        try:
            await asyncio.shield(preparing)
        finally:
            await asyncio.wait([preparing])  # The thread must end before the stack unwinds.
        self._stack.push_async_callback(self._stop_supervisor)
        if not self._cluster.exists():
            await self._create_cluster()
        await self._start_postgres()
        # Spelt out, so that no PGPORT or PGSSLMODE meant for another database applies.
        return Secret(
            f"postgresql://{_ROLE}@/postgres?host={quote(str(self._sockets))}&port=5432&sslmode=disable"
        )

    async def _start_postgres(self) -> None:
        options = _OPTIONS | {"unix_socket_directories": str(self._sockets_for_postgres)}
        supervisor = await self._spawn(
            "postgres",
            "-D",
            str(self._home_for_postgres / self._cluster.name),
            *(f"--{name}={value}" for name, value in options.items()),
            remove=[self._scratch],
        )
        while not self._is_ready():
            if supervisor.returncode is not None:
                raise self._failed("didn't start")
            await asyncio.sleep(_POLL_SECONDS)
        assert supervisor.stdin is not None
        supervisor.stdin.write(b"+")  # From now on, it restarts PostgreSQL if that dies.

    async def supervise(self) -> None:
        """The supervisor restarts PostgreSQL. This restarts the supervisor, whose death ends both."""
        while True:
            assert self._supervisor is not None
            await self._supervisor.wait()
            await self._stop_supervisor()
            _log.error("The embedded database's supervisor has ended. Both are started again.")
            try:
                await self._await_last_postgres()
                self._renew_socket_folder()
                await self._start_postgres()
            except (OSError, StartupError) as error:
                log_failure("Restarting the embedded database", error)
            await asyncio.sleep(_RESTART_SECONDS)

    def _renew_socket_folder(self) -> None:
        """A supervisor removes the scratch folder, and a killed PostgreSQL leaves its socket's lock."""
        if not self._scratch.exists():
            self._scratch.mkdir()
            self._scratch.chmod(0o711)
        if self._scratch.lstat().st_uid != os.geteuid():
            raise StartupError(f"Another user has taken {self._scratch}.")
        shutil.rmtree(self._sockets, ignore_errors=True)
        self._hand_over(self._sockets)


def _has_tmp() -> bool:
    return os.access("/tmp", os.W_OK)


@contextlib.asynccontextmanager
async def embedded_postgres(
    data_dir: Path, settings: DatabaseSettings | None = None
) -> AsyncIterator[Secret]:
    """Run a private PostgreSQL on a Unix socket, and yield its URL."""
    settings = settings or DatabaseSettings.model_construct()  # The defaults, whatever the environment.
    async with contextlib.AsyncExitStack() as stack:
        server = _EmbeddedServer(data_dir, settings, stack)
        try:
            async with asyncio.timeout(settings.database_start_seconds):
                url = await server.start()
        except TimeoutError:
            raise StartupError(
                f"The embedded database didn't start within {settings.database_start_seconds:g} s."
                f" See {data_dir}/postgres/postgres.log."
            ) from None
        except (OSError, ValueError) as error:
            raise StartupError(f"Can't set up the embedded database in {data_dir}: {error}") from None
        with watching_disk(data_dir.absolute()):
            async with in_background(server.supervise()):
                yield url
