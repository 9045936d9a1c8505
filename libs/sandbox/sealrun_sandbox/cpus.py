"""How many CPUs this process can really use. In a container, `os.cpu_count()` counts the host's."""

import contextlib
import math
import os
from pathlib import Path

from sealrun_sandbox.jail.cgroups import Place, find_own


def _quota_of(folder: Path, unified: bool) -> float:
    """One cgroup's own quota in CPUs, which is infinite if it has none."""
    try:
        if unified:
            quota, period = (folder / "cpu.max").read_text().split()
        else:
            quota = (folder / "cpu.cfs_quota_us").read_text().strip()
            period = (folder / "cpu.cfs_period_us").read_text().strip()
    except OSError:
        return math.inf
    return math.inf if quota in ("max", "-1") else int(quota) / int(period)


def cpus_within(cgroup: Place, cpus: int) -> int:
    """`cpus`, or fewer if this cgroup or one above it has a quota. A part of a CPU counts as one."""
    own = Path(cgroup.path)
    quota = min(_quota_of(folder, cgroup.unified) for folder in (own, *own.parents))
    return math.ceil(min(cpus, quota))


def usable_cpus() -> int:
    cpus = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    with contextlib.suppress(OSError):  # Only Linux has these files.
        own = find_own(Path("/proc/self/cgroup").read_text(), Path("/proc/self/mountinfo").read_text())
        if "cpu" in own:
            return cpus_within(own["cpu"], cpus)
    return cpus
