"""What a jail's processes set up before there is a step."""

import os
import resource

from .. import paths
from . import disk, kernel
from .kernel import MS_BIND, MS_NODEV, MS_NOEXEC, MS_NOSUID, MS_RDONLY, mount
from .packets import SCRATCH, JailConfig

SHARED_MEMORY = "/dev/shm"
IN_MEMORY = (SHARED_MEMORY, paths.PRIVATE)

_UID = os.getuid()
_GID = os.getgid()
_PRIVATE_BYTES = 32 * 1024 * 1024
_MAX_OPEN_FILES = 4096


def _write(path: str, text: str) -> None:
    fd = os.open(path, os.O_WRONLY)
    os.write(fd, text.encode())
    os.close(fd)


def build(config: JailConfig) -> None:
    """Give the jail its identity and its mounts. This runs in pid 1."""
    _write("/proc/self/setgroups", "deny")
    _write("/proc/self/uid_map", f"{_UID} {_UID} 1")
    _write("/proc/self/gid_map", f"{_GID} {_GID} 1")
    os.setsid()
    safe = MS_NOSUID | MS_NODEV
    for name, target in config["folders"]:
        mount(f"{SCRATCH}/{name}", target, flags=MS_BIND)
        if target in (paths.INPUTS, paths.ADDED):
            kernel.make_read_only(target)
    if config["runtime"] != "isolate":  # An isolate's worker has nowhere to write.
        mount("tmpfs", paths.PRIVATE, "tmpfs", safe, f"size={_PRIVATE_BYTES},nr_inodes=1000")
        mount("tmpfs", SHARED_MEMORY, "tmpfs", safe, f"size={config['memory_bytes']},nr_inodes=10000")
    # Without these two, every jail would see the zygote's terminals and processes.
    mount("devpts", "/dev/pts", "devpts", MS_NOSUID | MS_NOEXEC, "newinstance,ptmxmode=0666,max=32")
    mount("proc", "/proc", "proc", safe | MS_NOEXEC)
    mount("tmpfs", SCRATCH, "tmpfs", safe | MS_RDONLY)
    os.chdir(paths.WORK)
    if "inherited_disk_bytes" in config:  # Only now can they be measured without the step's own files.
        config["inherited_disk_bytes"] = disk.used_bytes() or 0


def _limit(kind: int, wanted: int) -> None:
    ceiling = resource.getrlimit(kind)[1]
    limit = wanted if ceiling == resource.RLIM_INFINITY else min(wanted, ceiling)
    resource.setrlimit(kind, (limit, limit))


def confine(config: JailConfig, cgroup_fds: list[int], seccomp: kernel.Filter) -> None:
    """Limit the step's process. Pid 1 stays outside these limits, and keeps what it needs to watch it."""
    for fd in cgroup_fds:
        os.write(fd, b"0")
        os.close(fd)
    _write("/proc/self/oom_score_adj", "1000")  # Short of memory, the host should lose a step first.
    _limit(resource.RLIMIT_NPROC, config["processes"] + 1)  # Pid 1 counts too.
    largest_file = config["disk_bytes"]
    if room := config.get("disk_room"):
        largest_file = min(largest_file, room + config.get("inherited_disk_bytes", 0))
    _limit(resource.RLIMIT_FSIZE, largest_file + 1)  # The extra byte shows that the limit was passed.
    _limit(resource.RLIMIT_NOFILE, _MAX_OPEN_FILES)
    if config["pin_cpus"] and len(cpus := sorted(os.sched_getaffinity(0))) > config["cpus"]:
        # Starting at a random CPU spreads the steps over all of them.
        first = int.from_bytes(os.urandom(2))
        os.sched_setaffinity(0, {cpus[(first + index) % len(cpus)] for index in range(config["cpus"])})
    kernel.drop_capabilities()
    seccomp.load()
