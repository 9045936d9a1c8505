"""A stateful session's files. The runner never opens one itself: a confined child in the jail does."""

import asyncio
import contextlib
import errno
import os
from collections.abc import AsyncGenerator, AsyncIterator
from typing import cast

from sealrun_base.errors import (
    AlreadyExists,
    FailedPrecondition,
    InvalidArgument,
    NotFound,
    OutOfRange,
    PermissionDenied,
    ResourceExhausted,
    ServiceError,
)
from sealrun_base.paging import MAX_PAGE_BYTES
from sealrun_guest import wire
from sealrun_guest.jail.stateful.orders import FileEntry, FileOrder
from sealrun_runner.backends.jail.stateful.errands import Errand, run_errand
from sealrun_runner.backends.jail.stateful.keeper import Keeper

_MAX_ENTRIES = 10_000
_ERRANDS_AT_ONCE = 8
_MAX_WAITING = 256


def file_error(number: int) -> ServiceError:
    """The message has no path, which the caller knows and which may hold a secret."""
    match number:
        case errno.ENOENT:
            return NotFound("FILE_NOT_FOUND", "The session has no such file or folder.")
        case errno.EEXIST | errno.ENOTEMPTY:
            return AlreadyExists("FILE_EXISTS", "A file or folder is at that path already.")
        case errno.EACCES | errno.EPERM | errno.EROFS | errno.EBUSY:
            message = f"The session's code may not do that at this path: {os.strerror(number)}."
            return PermissionDenied("FILE_ACCESS_DENIED", message)
        case errno.EDQUOT | errno.EFBIG | errno.ENOSPC:
            return ResourceExhausted("DISK_LIMIT", "The session's disk has no room for that.")
        case errno.ERANGE:
            return OutOfRange("OFFSET_PAST_END", "The offset is past the file's end.")
        case errno.ENXIO:
            return InvalidArgument("WRONG_KIND_OF_FILE", "That isn't a regular file.")
        case errno.EISDIR | errno.ENOTDIR:
            return InvalidArgument("WRONG_KIND_OF_FILE", f"The path can't be used: {os.strerror(number)}.")
        case _:
            return InvalidArgument("INVALID_PATH", f"The path can't be used: {os.strerror(number & 0xFFF)}.")


class Files:
    """Paths are absolute."""

    def __init__(self, keeper: Keeper) -> None:
        self._keeper = keeper
        self._slots = asyncio.Semaphore(_ERRANDS_AT_ONCE)
        self._callers = 0

    @contextlib.asynccontextmanager
    async def _errand(self, order: FileOrder) -> AsyncIterator[Errand]:
        if self._callers >= _MAX_WAITING:
            message = "Too many calls are waiting for this session's files."
            raise ResourceExhausted("QUEUE_FULL", message, retry_after=1)
        self._callers += 1
        try:
            async with self._slots, run_errand(self._keeper, order) as errand:
                yield errand
        finally:
            self._callers -= 1

    @staticmethod
    async def _next(errand: Errand, expected: bytes) -> bytes | None:
        """The payload of the next frame of the answer, or None after the last."""
        kind, payload = await errand.frame()
        if kind == wire.DONE:
            return None
        if kind == wire.ERROR:
            raise file_error(errand.fields(payload, errno=int)["errno"])
        if kind != expected:
            raise errand.broken()
        return payload

    async def entries(self, order: FileOrder, data: bytes | None = None) -> list[FileEntry]:
        """Carry out an order, and return the files that its answer describes."""
        found: list[FileEntry] = []
        size = 0
        async with self._errand(order) as errand:
            if data is not None:
                await errand.send(data)
            while (payload := await self._next(errand, wire.RESULT)) is not None:
                size += len(payload)
                if len(found) == _MAX_ENTRIES or size > MAX_PAGE_BYTES:
                    message = "There are too many files to list. List a smaller folder, or fewer levels."
                    raise FailedPrecondition("TOO_MANY_FILES", message)
                fields = errand.fields(
                    payload, path=str, mode=int, size=int, modified_ns=int, link_target=str
                )
                found.append(cast(FileEntry, fields))
            if not found and order["kind"] not in ("list", "remove"):
                raise errand.broken()
        return found

    async def read(self, path: str) -> AsyncGenerator[bytes, None]:
        async with self._errand(FileOrder(kind="read", path=path)) as errand:
            while (data := await self._next(errand, wire.PART)) is not None:
                yield data
