"""The `Maker` of the local backend."""

import asyncio
import contextlib
import platform
import subprocess
import tempfile
from collections import defaultdict
from collections.abc import AsyncIterator
from pathlib import Path

from sealrun_base.blobs import BlobStore
from sealrun_builder.local.assembly import Assembly
from sealrun_builder.local.surroundings import Surroundings, check_settings, survey
from sealrun_builder.local.workshop import Workshop
from sealrun_builder.making import Maker, Order
from sealrun_builder.recipe import Product, digest_of
from sealrun_builder.settings import BuilderSettings
from sealrun_sandbox.images.cache import ImageCache, host_traits, open_image_cache
from sealrun_sandbox.jail.cgroups import CgroupTree
from sealrun_sandbox.jail.interpreters import find_node
from sealrun_sandbox.jail.trees import remove_tree
from sealrun_sandbox.scratch import own_folder


def _describe_platform() -> str:
    node = find_node()
    version = subprocess.run([node, "--version"], capture_output=True, timeout=60).stdout if node else b""
    return digest_of(host_traits(), platform.libc_ver(), version.partition(b".")[0])


class LocalMaker:
    def __init__(
        self,
        settings: BuilderSettings,
        blobs: BlobStore,
        roots: ImageCache,
        cgroups: CgroupTree,
        folder: Path,
    ) -> None:
        self._settings, self._blobs, self._roots = settings, blobs, roots
        self._cgroups, self._folder = cgroups, folder
        self._first_time = asyncio.Lock()
        self._platform = ""
        self._host: Surroundings | None = None
        self._root_locks: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)

    async def platform(self) -> str:
        if not self._platform:
            async with self._first_time:
                self._platform = self._platform or await asyncio.to_thread(_describe_platform)
        return self._platform

    @contextlib.asynccontextmanager
    async def _workshop(self, order: Order) -> AsyncIterator[Workshop]:
        settings = self._settings
        async with self._first_time:
            self._host = self._host or await asyncio.to_thread(survey, settings)
        async with contextlib.AsyncExitStack() as stack:
            folder = Path(tempfile.mkdtemp(dir=self._folder))
            stack.push_async_callback(asyncio.to_thread, remove_tree, folder)
            cgroup = self._cgroups.create(
                memory_bytes=settings.build_memory_bytes, processes=settings.build_processes
            )
            stack.push_async_callback(asyncio.to_thread, cgroup.remove)
            yield Workshop(settings, self._host, folder, cgroup, order.attempt.log)

    async def make(self, order: Order) -> Product:
        recipe = order.recipe
        async with self._workshop(order) as shop, contextlib.AsyncExitStack() as stack:
            assembly = Assembly(order, shop, self._blobs)
            if recipe.system_packages:
                ground = await assembly.add_system_packages(self._root_locks[order.tenant])
            else:
                ground = await stack.enter_async_context(self._roots.use(assembly.root_image))
            if recipe.pip:
                await assembly.add_python_packages(ground)
            if recipe.npm:
                await assembly.add_npm_packages(ground)
            for cli in recipe.clis:
                await assembly.add_cli(ground, cli)
            return assembly.product


@contextlib.asynccontextmanager
async def open_local_maker(settings: BuilderSettings, blobs: BlobStore) -> AsyncIterator[Maker]:
    check_settings(settings)
    home = settings.data_dir.absolute() / "builder"
    with own_folder(home / "builds") as folder, contextlib.closing(CgroupTree(settings.cgroups)) as cgroups:
        async with open_image_cache(settings.model_copy(update={"data_dir": home}), blobs) as roots:
            yield LocalMaker(settings, blobs, roots, cgroups, folder)
