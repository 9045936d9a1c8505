"""What a jail holds, and the bubblewrap arguments that make it."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from sealrun_sandbox.images.layout import Mount
from sealrun_sandbox.jail.seccomp import Seccomp

STEP_UID = 1000  # Inside the jail; also the gid.
HOSTNAME = "sandbox"


@dataclass(frozen=True, slots=True)
class Folder:
    """An empty folder, to mount something on later."""

    target: str


@dataclass(frozen=True, slots=True)
class File:
    """A small generated file. Its folder must not be part of a mounted tree."""

    target: str
    content: bytes = field(repr=False)
    mode: int = 0o644


@dataclass(frozen=True, slots=True)
class Symlink:
    target: str
    points_to: str


@dataclass(frozen=True, slots=True)
class Tmpfs:
    """A folder in memory. With no size it only covers what is below it, and ends up read-only."""

    target: str
    size_bytes: int = 0


@dataclass(frozen=True, slots=True)
class Overlay:
    """Needs bubblewrap 0.11. `upper` and `work` share a parent that the jail's host user may enter."""

    target: str
    lower: tuple[Path, ...]  # The last is on top.
    upper: Path | None = None  # None: read-only, which takes at least two lower folders.
    work: Path | None = None


Entry = Mount | Folder | File | Symlink | Tmpfs | Overlay


@dataclass(frozen=True, slots=True)
class JailSpec:
    command: tuple[str, ...]
    # In order, on an empty root. One whose target is "/" is the root, and may be writable.
    entries: tuple[Entry, ...]
    environment: Mapping[str, str] = field(default_factory=dict, repr=False)
    cwd: str = "/"
    uid: int = STEP_UID  # Inside; also the gid. Even 0 is an unprivileged user on the host.
    capabilities: tuple[str, ...] = ()  # Such as "CAP_DAC_OVERRIDE"; they hold only inside.
    seccomp: Seccomp = Seccomp.STEP
    host_network: bool = False  # Never for a step.
    shared_memory_bytes: int = 0  # The size of /dev/shm; 0 for a read-only one.
    rlimits: Mapping[int, int] = field(default_factory=dict)  # By `resource.RLIMIT_*`.
    extra_arguments: tuple[str | Path, ...] = ()  # After the entries. Give host paths as `Path`.


def bubblewrap_arguments(spec: JailSpec, seccomp_fd: int, file_fds: Mapping[File, int]) -> list[str | Path]:
    """The options, without the command. Each `Path` is on the host, for the launcher to make reachable."""
    arguments: list[str | Path] = [
        # Each namespace by name: --unshare-all would go on without some of them.
        "--unshare-user",  # No privilege of the host's.
        "--unshare-pid",  # No host process to see or signal, and the whole tree dies with pid 1.
        "--unshare-ipc",  # No shared memory or queue of the host's.
        "--unshare-uts",  # Not the host's name.
        "--unshare-cgroup",  # Nor the server's place among cgroups.
        "--hostname", HOSTNAME,
        "--uid", str(spec.uid),  # The same identity whoever runs the server.
        "--gid", str(spec.uid),
        "--cap-drop", "ALL",  # Start from none; bubblewrap always sets no-new-privileges.
        "--die-with-parent",  # A killed server leaves nothing running.
        "--new-session",  # No way to type into the server's terminal.
        "--clearenv",  # The server's variables hold credentials.
        "--seccomp", str(seccomp_fd),  # Less of the kernel to attack.
    ]  # fmt: skip
    if not spec.host_network:
        arguments.append("--unshare-net")  # No route, and no abstract socket of the host's.
    for capability in spec.capabilities:
        arguments += ["--cap-add", capability]
    for name, value in spec.environment.items():
        arguments += ["--setenv", name, value]
    for entry in spec.entries:
        arguments += _entry_arguments(entry, file_fds)
    arguments += spec.extra_arguments
    arguments += ["--proc", "/proc"]  # Shows only the jail's own processes.
    arguments += ["--dev", "/dev"]  # Only harmless devices, such as null and urandom.
    if spec.shared_memory_bytes:
        arguments += _entry_arguments(Tmpfs("/dev/shm", spec.shared_memory_bytes), file_fds)
    # Bubblewrap's own tmpfs mounts have no size, and all the steps of a zygote share them.
    read_only = [entry.target for entry in spec.entries if isinstance(entry, Tmpfs) and not entry.size_bytes]
    own_root = any(entry.target == "/" for entry in spec.entries) or "/" in spec.extra_arguments
    read_only.append("/dev")
    if not own_root:
        read_only.append("/")
    for target in read_only:
        arguments += ["--remount-ro", target]
    return [*arguments, "--chdir", spec.cwd]


def _entry_arguments(entry: Entry, file_fds: Mapping[File, int]) -> list[str | Path]:
    match entry:
        case Mount(source, target, writable):
            return ["--bind" if writable else "--ro-bind", source, target]
        case Folder(target):
            return ["--dir", target]
        case File(target, _, mode):
            # The folder first, or it would get a mode that follows the file's.
            folder = target.rpartition("/")[0] or "/"
            return ["--dir", folder, "--perms", f"{mode:04o}", "--file", str(file_fds[entry]), target]
        case Symlink(target, points_to):
            return ["--symlink", points_to, target]
        case Tmpfs(target, size):
            return ["--size", str(size), "--tmpfs", target] if size else ["--tmpfs", target]
        case Overlay(target, lower, upper, work):
            sources: list[str | Path] = []
            for folder_below in lower:
                sources += ["--overlay-src", folder_below]
            if upper is None or work is None:
                return [*sources, "--ro-overlay", target]
            return [*sources, "--overlay", upper, work, target]
