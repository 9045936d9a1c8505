"""Starting and stopping a jail."""

import asyncio
import marshal
import os
import shutil
import sys
from collections.abc import AsyncIterator, Sequence
from contextlib import ExitStack, asynccontextmanager, suppress
from pathlib import Path
from subprocess import DEVNULL, PIPE, STDOUT

from sealrun_base.errors import FailedPrecondition
from sealrun_guest import syscalls
from sealrun_sandbox.jail.cgroups import Cgroup
from sealrun_sandbox.jail.seccomp import compile_filter
from sealrun_sandbox.jail.spec import File, JailSpec, bubblewrap_arguments
from sealrun_sandbox.jail.user import JailSettings, host_user

_LAUNCHER = str(Path(__file__).with_name("launcher.py"))


async def spawn(
    spec: JailSpec,
    settings: JailSettings,
    *,
    stdin: int = DEVNULL,
    stdout: int = PIPE,
    stderr: int = STDOUT,
    pass_fds: Sequence[int] = (),
    cgroup: Cgroup | None = None,
) -> asyncio.subprocess.Process:
    """Start the jail. Killing the process returned, or this one, kills all that is in it.

    `pass_fds` keep their numbers. If the jail can't be made, the process says why on stderr and fails.
    """
    program = shutil.which(settings.bubblewrap)
    if program is None:
        raise FailedPrecondition(
            "ISOLATION_UNAVAILABLE", f"{settings.bubblewrap} was not found; install the package bubblewrap"
        )
    user = host_user(settings)
    with ExitStack() as opened:
        fds = []

        def in_memory(content: bytes) -> int:
            fd = syscalls.memfd_create("jail")
            opened.callback(os.close, fd)
            os.pwrite(fd, content, 0)
            fds.append(fd)
            return fd

        files = {entry: in_memory(entry.content) for entry in spec.entries if isinstance(entry, File)}
        arguments = bubblewrap_arguments(spec, in_memory(compile_filter(spec.seccomp)), files)
        if any("\0" in str(argument) for argument in arguments):
            raise ValueError("a jail's paths and variables can't hold a NUL")  # It would start a new option.
        plan = {
            "program": program,
            "arguments": _mark_host_paths(arguments),
            "command": list(spec.command),
            "fds": [*fds, *pass_fds],
            "uid": user.uid,
            "gid": user.gid,
            "parent": os.getpid(),
            "rlimits": dict(spec.rlimits),
            "cgroups": cgroup.join_files if cgroup else [],
        }
        plan_fd = in_memory(marshal.dumps(plan))
        return await asyncio.create_subprocess_exec(
            sys.executable,
            "-I",
            "-S",
            _LAUNCHER,
            str(plan_fd),
            stdin=stdin,
            stdout=stdout,
            stderr=stderr,
            pass_fds=[*fds, *pass_fds],
            env={name: os.environ[name] for name in ("LD_LIBRARY_PATH",) if name in os.environ},
            cwd="/",
            start_new_session=True,  # Ctrl-C is for the server, which drains first.
        )


def _mark_host_paths(arguments: list[str | Path]) -> list[str | tuple[str, str]]:
    """Turn each host path into a pair: what the launcher must bind, and the rest of the path from there."""
    marked = [(os.path.abspath(item), "") if isinstance(item, Path) else item for item in arguments]
    for index, item in enumerate(arguments):
        if item == "--overlay" and isinstance(arguments[index + 1], Path):
            # The kernel wants an overlay's upper and work folders on one mount.
            pair = [os.path.abspath(path) for path in arguments[index + 1 : index + 3]]
            parent = os.path.commonpath(pair)
            marked[index + 1 : index + 3] = [(parent, path.removeprefix(parent)) for path in pair]
    return marked


async def stop(process: asyncio.subprocess.Process) -> None:
    """Kill a jail, and wait for it. Output that nobody has read is dropped; nobody else may be reading."""
    with suppress(ProcessLookupError):
        process.kill()
    for stream in (process.stdout, process.stderr):
        while stream and await stream.read(1 << 16):
            pass
    await process.wait()


@asynccontextmanager
async def running(
    spec: JailSpec,
    settings: JailSettings,
    *,
    stdin: int = DEVNULL,
    stdout: int = PIPE,
    stderr: int = STDOUT,
    pass_fds: Sequence[int] = (),
    cgroup: Cgroup | None = None,
) -> AsyncIterator[asyncio.subprocess.Process]:
    """`spawn`, and `stop` on the way out."""
    process = await spawn(
        spec, settings, stdin=stdin, stdout=stdout, stderr=stderr, pass_fds=pass_fds, cgroup=cgroup
    )
    try:
        yield process
    finally:
        await stop(process)
