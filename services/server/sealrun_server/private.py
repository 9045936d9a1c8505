"""A server for commands that find none running. Commands that overlap share it, and the last one stops it."""

import asyncio
import contextlib
import fcntl
import os
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO

from sealrun_base.errors import StartupError
from sealrun_base.files import try_lock

ADDRESS_FILE = "private-address"  # It holds the server's address and process id.
_USERS = "private-users.lock"  # Commands share it, and whoever holds it alone may stop the server.
_STARTING = "private-starting.lock"
_ALIVE = "private-alive.lock"  # The server holds it for as long as it lives.
_POLL_SECONDS = 0.01


def _start(data_dir: Path, alive: IO[str]) -> None:
    (data_dir / ADDRESS_FILE).unlink(missing_ok=True)
    listening = {
        "HOST": "127.0.0.1",
        "PORT": "0",
        "TLS_CERT_FILE": "",
        "TLS_KEY_FILE": "",
        "LOG_LEVEL": "error",
        "METRICS_PORT": "",
    }
    environment = os.environ | {f"SEALRUN_{name}": value for name, value in listening.items()}
    log = data_dir / "private-server.log"
    with log.open("w") as output:
        process = subprocess.Popen(
            [sys.executable, "-P", "-m", "sealrun_server.private_main", str(alive.fileno())],
            env=environment | {"SEALRUN_DATA_DIR": str(data_dir)},
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            pass_fds=[alive.fileno()],
            start_new_session=True,  # Ctrl-C is for the command, which then stops the server in order.
        )
    try:
        while not (data_dir / ADDRESS_FILE).exists():
            if process.poll() is not None:
                raise StartupError(
                    log.read_text().strip().removeprefix("sealrun: ") or "The server didn't start."
                )
            time.sleep(_POLL_SECONDS)
    except BaseException:
        process.terminate()
        process.wait()
        raise
    process.returncode = 0  # It may outlive this command, which is no leak to warn of.


@contextlib.contextmanager
def private_server(data_dir: Path) -> Iterator[str]:
    """Yields the address. Raises StartupError."""
    data_dir = data_dir.absolute()
    try:
        data_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
        users = (data_dir / _USERS).open("w")
    except OSError as error:
        raise StartupError(f"Can't use the data folder {data_dir}: {error.strerror}.") from None
    with users:
        fcntl.flock(users, fcntl.LOCK_SH)
        with (data_dir / _STARTING).open("w") as starting, (data_dir / _ALIVE).open("w") as alive:
            fcntl.flock(starting, fcntl.LOCK_EX)
            while not (is_ours := try_lock(alive)) and not (data_dir / ADDRESS_FILE).exists():
                time.sleep(_POLL_SECONDS)  # An earlier one is on its way out.
            if is_ours:
                _start(data_dir, alive)
            address, pid = (data_dir / ADDRESS_FILE).read_text().split()
        try:
            yield address
        finally:
            with (data_dir / _ALIVE).open("w") as alive:
                if try_lock(users) and not try_lock(alive):
                    os.kill(int(pid), signal.SIGTERM)
                    fcntl.flock(alive, fcntl.LOCK_EX)


async def until_unused(data_dir: Path, stop: Callable[[], None]) -> None:
    """In the server: stop it if its commands were killed before they could."""
    with (data_dir / _USERS).open("w") as users:
        while not try_lock(users):
            await asyncio.sleep(0.5)
        stop()
        await asyncio.Future()  # Keeps new commands out until its address is withdrawn.
