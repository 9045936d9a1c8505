"""Turns the driver's failures into errors that a caller can act on, and that quote no URL or value."""

import contextlib
import shutil
import traceback
from collections.abc import Iterator
from pathlib import Path

import asyncpg

from sealrun_base.errors import ResourceExhausted, ServiceError, Unavailable
from sealrun_base.settings import MIB

_DISK_FULL = "53100"
# SQLSTATE prefixes: connection, insufficient resources, operator intervention, I/O, and a primary
# that has become a standby.
_TRANSIENT_STATES = ("08", "53", "57", "58", "25006")
_LOG_SEGMENT_BYTES = 16 * MIB
_embedded_folders: list[Path] = []


@contextlib.contextmanager
def watching_disk(folder: Path) -> Iterator[None]:
    """PostgreSQL with no room for its log stops without telling its clients why, so we look ourselves."""
    _embedded_folders.append(folder)
    try:
        yield
    finally:
        _embedded_folders.remove(folder)


def _disk_full() -> ResourceExhausted:
    return ResourceExhausted("DISK_FULL", "The database's disk is full. Free some space on it.")


def unavailable() -> ServiceError:
    with contextlib.suppress(OSError):
        if any(shutil.disk_usage(each).free < _LOG_SEGMENT_BYTES for each in _embedded_folders):
            return _disk_full()
    return Unavailable("DATABASE_UNAVAILABLE", "The database isn't answering. Try again.", retry_after=1)


def _raised_by_driver(error: Exception) -> bool:
    frames = traceback.walk_tb(error.__traceback__)
    return any(frame.f_globals.get("__name__", "").startswith("asyncpg.") for frame, _ in frames)


def translate(error: Exception) -> ServiceError | None:
    """None for an error that isn't about the database's health, such as a broken constraint."""
    if isinstance(error, asyncpg.PostgresError):
        state = error.sqlstate or ""
        if state == _DISK_FULL:
            return _disk_full()
        return unavailable() if state.startswith(_TRANSIENT_STATES) else None
    if isinstance(error, asyncpg.InterfaceError):
        # The driver has no class for the use of a connection that was lost a moment ago.
        lost = not isinstance(error, ValueError) and any(w in str(error) for w in ("closed", "released back"))
        return unavailable() if lost else None
    if isinstance(error, OSError | asyncpg.InternalClientError) and _raised_by_driver(error):
        return unavailable()
    return None


def why_not_connected(error: Exception) -> str:
    """In our own words: the driver's can quote parts of a malformed URL, the password among them."""
    match error:
        case asyncpg.InvalidAuthorizationSpecificationError():
            return "it refused the user name or password"
        case asyncpg.InvalidCatalogNameError():
            return "the database that the URL names doesn't exist"
        case asyncpg.PostgresError():
            return f"it answered {type(error).__name__} (SQLSTATE {error.sqlstate})"
        case ValueError():
            return "the URL isn't like postgresql://USER:PASSWORD@HOST:PORT/NAME, with signs percent-encoded"
        case TimeoutError():
            return "it didn't answer in time"
        case _:
            return f"it can't be reached ({type(error).__name__})"
