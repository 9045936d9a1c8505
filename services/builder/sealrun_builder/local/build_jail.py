"""One build's folder, and the jails in which its installers run."""

import asyncio
import collections
import contextlib
import os
import resource
import shutil
import socket
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from subprocess import PIPE

from sealrun_base.settings import MIB
from sealrun_base.tasks import alongside
from sealrun_builder.local import scripts
from sealrun_builder.local.build_host import BuildHost
from sealrun_builder.local.proxy import InstallerProxy
from sealrun_builder.log import printable
from sealrun_builder.recipe import BuildFailed
from sealrun_builder.settings import BuilderSettings
from sealrun_net.registries import Registry
from sealrun_sandbox.images.layout import ImageLayout, Mount
from sealrun_sandbox.jail.cgroups import Cgroup
from sealrun_sandbox.jail.image import view_image
from sealrun_sandbox.jail.seccomp import Seccomp
from sealrun_sandbox.jail.spawn import running
from sealrun_sandbox.jail.spec import STEP_UID, Entry, File, JailSpec, Tmpfs
from sealrun_sandbox.jail.user import host_user

# These three are paths inside the jail.
TOOLS = "/run/build"
SCRIPTS = f"{TOOLS}/scripts"
CERTIFICATES = f"{TOOLS}/certificates.pem"
_PROXY_PORT = 3128
_PROXY_URL = f"http://127.0.0.1:{_PROXY_PORT}"
_ONLINE = {
    **dict.fromkeys(("http_proxy", "https_proxy", "HTTP_PROXY", "HTTPS_PROXY"), _PROXY_URL),
    **dict.fromkeys(
        ("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "NODE_EXTRA_CA_CERTS"), CERTIFICATES
    ),
}
_MAX_ANSWER = 32 * MIB
_MAX_LINE = 4000
_TAIL_LINES = 200
_DISK_SECONDS = 2


class InstallerFailed(Exception):
    def __init__(self, output_tail: str) -> None:
        super().__init__(output_tail)
        self.output_tail = output_tail  # The last of what it printed.


@dataclass(frozen=True, slots=True)
class JailContents:
    """What a jail holds besides the build's tools and its /tmp."""

    entries: tuple[Entry, ...]
    environment: Mapping[str, str]
    python: str
    as_root: bool = False  # Root in the jail is still the same unprivileged user on the host.
    sources: Sequence[Registry] = field(default=())  # What it may reach besides the usual registries.

    def adding(self, *entries: Entry, **environment: str) -> "JailContents":
        return replace(
            self, entries=(*self.entries, *entries), environment={**self.environment, **environment}
        )


async def _take_listener(channel: socket.socket) -> socket.socket | None:
    channel.setblocking(False)
    readable = asyncio.Event()
    loop = asyncio.get_running_loop()
    loop.add_reader(channel.fileno(), readable.set)
    try:
        await readable.wait()
    finally:
        loop.remove_reader(channel.fileno())
    fds = socket.recv_fds(channel, 1, 1)[1]
    if not fds:
        return None
    os.set_inheritable(fds[0], False)
    return socket.socket(fileno=fds[0])


class BuildJail:
    """Runs each of a build's commands in a fresh jail. They share one folder and one cgroup."""

    def __init__(
        self,
        settings: BuilderSettings,
        host: BuildHost,
        folder: Path,
        cgroup: Cgroup,
        log: Callable[[str], None],
    ) -> None:
        self.settings = settings
        self.host = host
        self.folder = folder
        self.log = log
        self._cgroup = cgroup
        self.user = host_user(settings)
        self._tmp = self.user.make_folder(folder / "tmp")
        self._free_at_start = shutil.disk_usage(folder).free

    def new_tree(self, name: str) -> Path:
        return self.user.make_folder(self.folder / name)

    async def hand_over(self, tree: Path) -> None:
        """Let installers change a tree that the builder unpacked."""

        def give() -> None:
            for parent, folders, files in os.walk(tree):
                for name in (*folders, *files):
                    self.user.give(Path(parent, name))

        await asyncio.to_thread(give)

    async def contents_of(self, image: ImageLayout, *mounts: Mount) -> JailContents:
        """An image as its steps will see it."""
        layout = replace(image, mounts=(*image.mounts, *mounts))
        view = await asyncio.to_thread(view_image, layout, [self.settings.data_dir])
        return JailContents(view.entries, view.environment, view.python)

    def _spec(self, contents: JailContents, command: Sequence[str], cwd: str) -> JailSpec:
        tools: list[Entry] = [
            Mount(self._tmp, "/tmp", writable=True),
            Tmpfs("/run", 64 * MIB),
            Mount(Path(scripts.__file__).parent, SCRIPTS),
            File(CERTIFICATES, self.host.certificates),
        ]
        root = [entry for entry in contents.entries if entry.target == "/"]
        rlimits = {resource.RLIMIT_FSIZE: self.settings.build_disk_bytes}
        if not self._cgroup.controls("pids"):
            rlimits[resource.RLIMIT_NPROC] = self.settings.build_processes
        return JailSpec(
            tuple(command),
            (*root, *tools, *(entry for entry in contents.entries if entry.target != "/")),
            {"HOME": "/tmp", **contents.environment},
            cwd=cwd,
            uid=0 if contents.as_root else STEP_UID,
            capabilities=("CAP_DAC_OVERRIDE", "CAP_FOWNER") if contents.as_root else (),
            seccomp=Seccomp.INSTALLER,
            shared_memory_bytes=64 * MIB,
            rlimits=rlimits,
        )

    async def run(
        self,
        contents: JailContents,
        *command: str,
        cwd: str = "/tmp",
        online: bool = False,
        capture: bool = False,
    ) -> str:
        """Log what a command prints, or with `capture` return its stdout. Raises InstallerFailed."""
        output_tail: collections.deque[str] = collections.deque(maxlen=_TAIL_LINES)

        def log(line: str) -> None:
            output_tail.append(printable(line))
            self.log(line)

        async with contextlib.AsyncExitStack() as stack:
            fds = []
            if online:
                fds.append(await stack.enter_async_context(self._proxy(contents, log)))
                command = (
                    contents.python,
                    "-I",
                    "-S",
                    f"{SCRIPTS}/online.py",
                    str(fds[0]),
                    str(_PROXY_PORT),
                    *command,
                )
                contents = contents.adding(**_ONLINE)
            spec = self._spec(contents, command, cwd)
            process = await stack.enter_async_context(
                running(spec, self.settings, stderr=PIPE, pass_fds=fds, cgroup=self._cgroup)
            )
            assert process.stdout and process.stderr
            try:
                async with asyncio.TaskGroup() as tasks:
                    watchdog = tasks.create_task(self._watch_disk())
                    errors = tasks.create_task(_read_lines(process.stderr, log))
                    answer = await (
                        _read_all(process.stdout) if capture else _read_lines(process.stdout, log)
                    )
                    await errors
                    status = await process.wait()
                    watchdog.cancel()
            except ExceptionGroup as group:
                raise group.exceptions[0] from None
        if status and self._cgroup.out_of_memory():
            raise BuildFailed(
                f"The build needed more than {self.settings.build_memory_bytes // MIB} MiB of memory."
            )
        if status:
            raise InstallerFailed("\n".join(output_tail) or f"It ended with status {status}.")
        return answer

    @contextlib.asynccontextmanager
    async def _proxy(self, contents: JailContents, log: Callable[[str], None]) -> AsyncIterator[int]:
        """The descriptor over which the jail sends the listener that the proxy then serves."""
        ours, theirs = socket.socketpair()

        async def serve() -> None:
            if listener := await _take_listener(ours):
                with listener:
                    await InstallerProxy(
                        self.host.routes.including(contents.sources), self.host.authority, log
                    ).serve(listener)

        with ours, theirs:
            async with alongside(serve()):
                yield theirs.fileno()

    def check_size(self, size: int) -> None:
        if size > self.settings.build_disk_bytes:
            raise BuildFailed(
                f"The build needed more than {self.settings.build_disk_bytes // MIB} MiB of disk."
            )

    async def _watch_disk(self) -> None:
        while True:
            await asyncio.sleep(_DISK_SECONDS)
            # Walking the folder is slow, so that waits until the disk has lost a good part of the limit.
            if self._free_at_start - shutil.disk_usage(self.folder).free > self.settings.build_disk_bytes / 4:
                self.check_size(await asyncio.to_thread(_disk_used, self.folder))


def _disk_used(folder: Path) -> int:
    size = 0
    folders = [str(folder)]
    while folders:
        with contextlib.suppress(OSError), os.scandir(folders.pop()) as entries:
            for entry in entries:
                size += entry.stat(follow_symlinks=False).st_blocks * 512
                if entry.is_dir(follow_symlinks=False):
                    folders.append(entry.path)
    return size


async def _read_lines(stream: asyncio.StreamReader, log: Callable[[str], None]) -> str:
    rest = b""
    while chunk := await stream.read(16 * 1024):
        *lines, rest = (rest + chunk).split(b"\n")
        rest = rest[:_MAX_LINE]
        for line in lines:
            log(line[:_MAX_LINE].decode(errors="replace"))
        await asyncio.sleep(0)  # A script that prints without end must not hold the event loop.
    if rest:
        log(rest.decode(errors="replace"))
    return ""


async def _read_all(stream: asyncio.StreamReader) -> str:
    answer = bytearray()
    while chunk := await stream.read(MIB):
        answer += chunk
        if len(answer) > _MAX_ANSWER:
            raise BuildFailed("The list of installed packages is too long.")
    return answer.decode(errors="replace")
