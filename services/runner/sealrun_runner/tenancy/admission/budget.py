"""The default budgets, from what this host or container has."""

import contextlib
import os
from pathlib import Path

from sealrun_base.settings import MIB
from sealrun_sandbox.jail.cgroups import Place, find_own

_DATABASE_BYTES = 256 * MIB
_WORKER_BYTES = 256 * MIB


def memory_within(cgroup: Place, memory_bytes: int) -> int:
    """`memory_bytes`, or less if this cgroup or one above it has a limit."""
    own = Path(cgroup.path)
    names = ("memory.max", "memory.high") if cgroup.unified else ("memory.limit_in_bytes",)
    for folder in (own, *own.parents):
        for name in names:
            with contextlib.suppress(OSError):  # The root has no such file.
                if (limit := (folder / name).read_text().strip()) != "max":
                    memory_bytes = min(memory_bytes, int(limit))
    return memory_bytes


def usable_memory_bytes() -> int:
    physical = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    with contextlib.suppress(OSError):  # Only Linux has these files.
        own = find_own(Path("/proc/self/cgroup").read_text(), Path("/proc/self/mountinfo").read_text())
        if "memory" in own:
            return memory_within(own["memory"], physical)
    return physical


def default_memory_budget(usable_bytes: int, workers: int) -> int:
    """A quarter of the rest is left for requests, idle sandboxes and growth between two samples."""
    rest = usable_bytes - _DATABASE_BYTES - workers * _WORKER_BYTES
    return max(rest * 3 // 4, usable_bytes // 4)
