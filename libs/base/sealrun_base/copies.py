"""Keeps the copies of large messages from holding up the event loop.

gRPC and protobuf copy a message whole and hold the interpreter's lock meanwhile, so a thread is no help.
Instead each copy is made cheap, by reusing memory, and other calls get their turn between two copies.
"""

import asyncio
import ctypes

from sealrun_base.settings import GIB, MIB

RELEASE_SECONDS = 30
_LARGE_BYTES = MIB
_RESTED_BYTES_A_SECOND = 2 * GIB
# The options of glibc's `mallopt`. Other C libraries lack the function or ignore them.
_M_TRIM_THRESHOLD = -1
_M_MMAP_THRESHOLD = -3
_M_ARENA_MAX = -8
_LARGEST_REUSED_BYTES = 32 * MIB
_KEPT_FREE_BYTES = 128 * MIB

_libc = ctypes.CDLL(None)


async def rest_between_copies(size: int) -> None:
    """A small step needs several turns of the loop, so yielding only once would not let it through."""
    if size > _LARGE_BYTES:
        await asyncio.sleep(size / _RESTED_BYTES_A_SECOND)


def reuse_freed_memory() -> None:
    """A copy into pages that the kernel must first supply takes several times as long."""
    if mallopt := getattr(_libc, "mallopt", None):
        # With an arena of its own, each thread that ever held a large value would keep that memory.
        mallopt(_M_ARENA_MAX, 2)
        mallopt(_M_MMAP_THRESHOLD, _LARGEST_REUSED_BYTES)
        mallopt(_M_TRIM_THRESHOLD, _KEPT_FREE_BYTES)


async def release_freed_memory() -> None:
    """Give the host what `reuse_freed_memory` has kept."""
    if malloc_trim := getattr(_libc, "malloc_trim", None):
        await asyncio.to_thread(malloc_trim, 0)
