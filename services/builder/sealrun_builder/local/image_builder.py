"""The `ImageBuilder` of the local backend."""

import asyncio
import contextlib
import functools
import platform
import subprocess
import tempfile
import time
from collections import defaultdict
from collections.abc import AsyncIterator, Mapping
from dataclasses import replace
from pathlib import Path

from sealrun.builder.v1.builder_pb2 import Layer
from sealrun_base.blobs import BlobStore
from sealrun_base.runtime_versions import NODE_VERSIONS
from sealrun_builder.image_builder import BuildJob, ImageBuilder
from sealrun_builder.local.assembly import Assembly
from sealrun_builder.local.build_host import CONNECT_SECONDS, BuildHost, check_settings, inspect_host
from sealrun_builder.local.build_jail import BuildJail
from sealrun_builder.local.conda import RuntimeDownloads
from sealrun_builder.recipe import BuildFailed, BuiltImage, PackageSource, digest_of
from sealrun_builder.settings import BuilderSettings
from sealrun_net.resolver import SystemResolver
from sealrun_sandbox.images.cache import ImageCache, host_traits, open_image_cache
from sealrun_sandbox.jail.cgroups import CgroupTree
from sealrun_sandbox.jail.interpreters import find_node
from sealrun_sandbox.scratch import own_folder
from sealrun_sandbox.trees import remove_tree

_LEAST_NODE = NODE_VERSIONS[0]
_NODE_RETRY_SECONDS = 600


@functools.cache
def _host_node() -> bytes:
    """Its major version, such as `v20`. Empty if the host has no Node. This blocks."""
    node = find_node()
    version = subprocess.run([node, "--version"], capture_output=True, timeout=60).stdout if node else b""
    return version.partition(b".")[0]


def _describe_platform() -> str:
    return digest_of(host_traits(), platform.libc_ver(), _host_node())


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
        self._downloads = RuntimeDownloads(settings, environment, folder)
        self._next_node_attempt = 0.0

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
        parent = job.parent
        async with self._open_jail(job) as jail, contextlib.AsyncExitStack() as stack:
            assembly = Assembly(job, jail, self._blobs)
            if recipe.system_packages:
                layout = await assembly.add_system_packages(self._root_locks[job.tenant])
            else:
                layout = await stack.enter_async_context(self._roots.use(assembly.root_image))
            for version in recipe.runtimes:
                await assembly.add_runtime(version, self._downloads)
            if recipe.npm and await self._would_get_old_node(assembly.built):
                await self._add_newer_node(assembly, jail)
            # What the parent was asked for is installed again for a new runtime.
            has_pip = recipe.pip or (parent.pip_requirements and assembly.has_new(Layer.KIND_PYTHON_RUNTIME))
            has_npm = recipe.npm or (parent.npm_names and assembly.has_new(Layer.KIND_NODE_RUNTIME))
            if has_pip or has_npm or recipe.clis:  # Unpacking a runtime takes seconds.
                own = await stack.enter_async_context(self._roots.use(assembly.runtimes_image))
                layout = replace(layout, python=own.python or layout.python, node=own.node, mounts=own.mounts)
            if has_pip:
                await assembly.add_python_packages(layout)
            if has_npm:
                await assembly.add_npm_packages(layout)
            for cli in recipe.clis:
                await assembly.add_cli(layout, cli)
            return assembly.built

    async def _would_get_old_node(self, built: BuiltImage) -> bool:
        """An image that already has npm packages or a Node of its own keeps the Node that it has."""
        kinds = {layer.kind for layer in built.image.layers}
        if self._settings.node_version != "auto" or kinds & {Layer.KIND_NODE, Layer.KIND_NODE_RUNTIME}:
            return False
        if "nodejs" in built.versions(PackageSource.APT):
            return False
        major = (await asyncio.to_thread(_host_node)).removeprefix(b"v")
        return major.isdigit() and int(major) < int(_LEAST_NODE)

    async def _add_newer_node(self, assembly: Assembly, jail: BuildJail) -> None:
        """Nobody asked for this Node, so a builder that reaches only npm's registry must still build."""
        if time.monotonic() >= self._next_node_attempt:
            try:
                return await assembly.add_runtime(_LEAST_NODE, self._downloads)
            except BuildFailed as error:
                self._next_node_attempt = time.monotonic() + _NODE_RETRY_SECONDS
                jail.log(str(error))
        return jail.log(f"Node {_LEAST_NODE} couldn't be fetched, so this image has the host's older Node.")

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
