"""The `ImageBuilder` of the local backend."""

import asyncio
import contextlib
import platform
import subprocess
import tempfile
from collections import defaultdict
from collections.abc import AsyncIterator, Mapping
from pathlib import Path

from sealrun_base.blobs import BlobStore
from sealrun_builder.image_builder import BuildJob, ImageBuilder
from sealrun_builder.local.assembly import Assembly
from sealrun_builder.local.build_host import CONNECT_SECONDS, BuildHost, check_settings, inspect_host
from sealrun_builder.local.build_jail import BuildJail
from sealrun_builder.recipe import BuiltImage, digest_of
from sealrun_builder.settings import BuilderSettings
from sealrun_net.resolver import SystemResolver
from sealrun_sandbox.images.cache import ImageCache, host_traits, open_image_cache
from sealrun_sandbox.jail.cgroups import CgroupTree
from sealrun_sandbox.jail.interpreters import find_node
from sealrun_sandbox.scratch import own_folder
from sealrun_sandbox.trees import remove_tree


def _describe_platform() -> str:
    node = find_node()
    version = subprocess.run([node, "--version"], capture_output=True, timeout=60).stdout if node else b""
    return digest_of(host_traits(), platform.libc_ver(), version.partition(b".")[0])


class LocalImageBuilder:
    def __init__(
        self,
        settings: BuilderSettings,
        environment: Mapping[str, str],
        blobs: BlobStore,
        roots: ImageCache,
        cgroups: CgroupTree,
        folder: Path,
    ) -> None:
        self._settings = settings
        self._blobs = blobs
        self._roots = roots
        self._environment = environment
        self._resolver = SystemResolver(CONNECT_SECONDS)
        self._cgroups = cgroups
        self._folder = folder
        self._first_time = asyncio.Lock()
        self._platform = ""
        self._host: BuildHost | None = None
        self._root_locks: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)

    async def platform(self) -> str:
        if not self._platform:
            async with self._first_time:
                self._platform = self._platform or await asyncio.to_thread(_describe_platform)
        return self._platform

    @contextlib.asynccontextmanager
    async def _open_jail(self, job: BuildJob) -> AsyncIterator[BuildJail]:
        settings = self._settings
        async with self._first_time:
            self._host = self._host or await asyncio.to_thread(
                inspect_host, settings, self._environment, self._resolver
            )
        async with contextlib.AsyncExitStack() as stack:
            folder = Path(tempfile.mkdtemp(dir=self._folder))
            stack.push_async_callback(asyncio.to_thread, remove_tree, folder)
            cgroup = self._cgroups.create(
                memory_bytes=settings.build_memory_bytes, processes=settings.build_processes
            )
            stack.push_async_callback(asyncio.to_thread, cgroup.remove)
            yield BuildJail(settings, self._host, folder, cgroup, job.attempt.log)

    async def build(self, job: BuildJob) -> BuiltImage:
        recipe = job.recipe
        async with self._open_jail(job) as jail, contextlib.AsyncExitStack() as stack:
            assembly = Assembly(job, jail, self._blobs)
            if recipe.system_packages:
                layout = await assembly.add_system_packages(self._root_locks[job.tenant])
            else:
                layout = await stack.enter_async_context(self._roots.use(assembly.root_image))
            if recipe.pip:
                await assembly.add_python_packages(layout)
            if recipe.npm:
                await assembly.add_npm_packages(layout)
            for cli in recipe.clis:
                await assembly.add_cli(layout, cli)
            return assembly.built

    def close(self) -> None:
        self._resolver.close()


@contextlib.asynccontextmanager
async def open_local_image_builder(
    settings: BuilderSettings, environment: Mapping[str, str], blobs: BlobStore
) -> AsyncIterator[ImageBuilder]:
    check_settings(settings)
    home = settings.data_dir.absolute() / "builder"
    with own_folder(home / "builds") as folder, contextlib.closing(CgroupTree(settings.cgroups)) as cgroups:
        async with open_image_cache(settings.model_copy(update={"data_dir": home}), blobs) as roots:
            image_builder = LocalImageBuilder(settings, environment, blobs, roots, cgroups, folder)
            with contextlib.closing(image_builder):
                yield image_builder
