"""One image in the making: the parent's layers and lock, with each part of a recipe added in turn."""

import asyncio
import contextlib
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path

import msgspec

from sealrun.builder.v1.builder_pb2 import Image, Layer
from sealrun_base.blobs import BlobStore
from sealrun_builder.catalog import ManagedCli
from sealrun_builder.image_builder import BuildJob
from sealrun_builder.local import clis, debian, npm, pip
from sealrun_builder.local.apt_sources import AptSources, find_apt_sources
from sealrun_builder.local.build_jail import BuildJail, InstallerFailed
from sealrun_builder.local.conda import RuntimeDownloads
from sealrun_builder.local.failures import explain
from sealrun_builder.npm_locks import dependencies_in
from sealrun_builder.recipe import (
    BuildFailed,
    BuiltImage,
    Package,
    PackageSource,
    conda_package,
    digest_of,
    runtime_title,
)
from sealrun_builder.requirements import npm_name, pip_name, split_hashes
from sealrun_sandbox.images.cache import ROOT_PYTHON, host_traits
from sealrun_sandbox.images.layers import is_intact, pack_layer, take_snapshot, unpack_layer, upload_layer
from sealrun_sandbox.images.layout import ImageLayout, Mount
from sealrun_sandbox.trees import remove_tree

_LAYERS = "/opt/sealrun/layers"
_RUNTIME_KINDS = (Layer.KIND_PYTHON_RUNTIME, Layer.KIND_NODE_RUNTIME)


@contextlib.contextmanager
def _explained(source: PackageSource, package: str = "") -> Iterator[None]:
    try:
        yield
    except InstallerFailed as error:
        raise explain(source, error.output_tail, package) from None
    except msgspec.DecodeError:
        raise BuildFailed("An install script damaged the record of what was installed.") from None


def image_of(tenant: str, layers: Iterable[Layer]) -> Image:
    image = Image(tenant=tenant, layers=layers)
    if not image.layers:
        return BuiltImage().image
    kinds = {layer.kind for layer in image.layers}
    traits = host_traits()
    if kinds & {Layer.KIND_ROOT, Layer.KIND_PYTHON_RUNTIME} or Layer.KIND_PYTHON not in kinds:
        del traits["python"]
    image.requirements.update(traits)
    image.id = digest_of([(layer.kind, layer.digest, layer.path) for layer in image.layers], traits)
    return image


class Assembly:
    def __init__(self, job: BuildJob, jail: BuildJail, blobs: BlobStore) -> None:
        self._job = job
        self._jail = jail
        self._blobs = blobs
        self._layers = list(job.parent.image.layers)
        self._known = job.parent

    @property
    def built(self) -> BuiltImage:
        image = image_of(self._job.tenant, self._layers)
        return msgspec.structs.replace(self._known, packed_image=image.SerializeToString(deterministic=True))

    def _of_kind(self, kind: Layer.Kind.ValueType) -> list[Layer]:
        return [layer for layer in self._layers if layer.kind == kind]

    @property
    def root_image(self) -> Image:
        return image_of(self._job.tenant, self._of_kind(Layer.KIND_ROOT))

    @property
    def runtimes_image(self) -> Image:
        """With the root, this is all of the image that installers need to run in."""
        layers = [layer for layer in self._layers if layer.kind in _RUNTIME_KINDS]
        return image_of(self._job.tenant, layers)

    def _lock(self, source: PackageSource, packages: Iterable[Package], **changes: object) -> None:
        others = [each for each in self._known.packages if each.source is not source]
        self._known = msgspec.structs.replace(
            self._known, packages=tuple(sorted([*others, *packages])), **changes
        )

    def _locked(self, source: PackageSource) -> dict[str, Package]:
        return {each.name: each for each in self._known.packages if each.source is source}

    async def _add_layer(self, kind: Layer.Kind.ValueType, tree: Mount, snapshot: Path | None = None) -> None:
        """Pack and upload a tree. Its layer replaces any at the same path; only roots' layers stack."""
        layer = Layer(kind=kind, path=tree.target)
        archive = self._jail.folder / "layer"
        await pack_layer(tree.source, archive, layer, snapshot)
        self._jail.check_size(layer.unpacked_bytes)
        await self._job.attempt.hold_layer(layer.digest)
        await upload_layer(self._blobs, self._job.tenant, layer, archive)
        archive.unlink()
        self._layers = [each for each in self._layers if kind == Layer.KIND_ROOT or each.path != layer.path]
        self._layers.append(layer)
        if kind != Layer.KIND_ROOT:
            await asyncio.to_thread(remove_tree, tree.source)

    async def _unpack(self, kind: Layer.Kind.ValueType, tree: Path) -> None:
        for layer in self._of_kind(kind):
            await unpack_layer(self._blobs, self._job.tenant, layer, tree)
        await self._jail.hand_over(tree)

    async def _start_root(self, root: Mount, apt: AptSources) -> None:
        """Put the tenant's minimal Debian in the folder, making it if this is the first time."""
        sources = [(each.registry.url, each.suite, each.components) for each in apt.sources]
        key = digest_of("root", host_traits()["machine"], sources, debian.ROOT_PACKAGES)
        made = await self._job.attempt.recall(key)
        if made and await is_intact(self._blobs, self._job.tenant, made.image.layers[0]):
            for layer in made.image.layers:
                await self._job.attempt.hold_layer(layer.digest)
                self._layers.append(layer)
            return await self._unpack(Layer.KIND_ROOT, root.source)
        self._jail.log(f"Downloading a minimal Debian {apt.suite}, which later builds will reuse.")
        self._lock(PackageSource.APT, await debian.bootstrap(self._jail, root.source, apt))
        nothing = self._jail.folder / "empty.json"
        nothing.write_text("{}")
        await self._add_layer(Layer.KIND_ROOT, root, nothing)
        return await self._job.attempt.remember(key, f"a minimal Debian {apt.suite}", self.built)

    async def add_system_packages(self, one_root_at_a_time: asyncio.Lock) -> ImageLayout:
        """Returns the new root, for the installers that follow."""
        jail = self._jail
        recipe = self._job.recipe
        apt = await asyncio.to_thread(find_apt_sources, jail.settings)
        root = Mount(jail.new_tree("root"), "/")
        snapshot = jail.folder / "snapshot.json"
        with _explained(PackageSource.APT):
            if self._of_kind(Layer.KIND_ROOT):
                await self._unpack(Layer.KIND_ROOT, root.source)
            else:
                async with one_root_at_a_time:
                    await self._start_root(root, apt)
            await take_snapshot(root.source, snapshot)
            jail.log(f"Installing with apt: {' '.join(recipe.system_packages)}")
            installed = await debian.install(jail, root.source, apt, recipe.system_packages, recipe.aliases)
        self._lock(PackageSource.APT, installed)
        await self._add_layer(Layer.KIND_ROOT, root, snapshot)
        return ImageLayout("root", root.source, ROOT_PYTHON)

    async def _fetch_runtime(self, version: str, downloads: RuntimeDownloads) -> BuiltImage:
        """An image of the runtime alone, which is made only the first time that the tenant needs it."""
        tenant = self._job.tenant
        key = digest_of("runtime", version, host_traits()["machine"], (await downloads.channel()).url)
        made = await self._job.attempt.recall(key)
        if made and await is_intact(self._blobs, tenant, made.image.layers[0]):
            await self._job.attempt.hold_layer(made.image.layers[0].digest)
            return made
        with _explained(PackageSource.CONDA, runtime_title(version)):
            packed = await downloads.get(self._jail, version, _LAYERS)
        await self._job.attempt.hold_layer(packed.layer.digest)
        await upload_layer(self._blobs, tenant, packed.layer, packed.archive)
        image = image_of(tenant, [packed.layer])
        made = BuiltImage(image.SerializeToString(deterministic=True), packed.packages)
        await self._job.attempt.remember(key, runtime_title(version), made)
        return made

    async def add_runtime(self, version: str, downloads: RuntimeDownloads) -> None:
        """It replaces any other version. What was installed for another Python is taken out."""
        made = await self._fetch_runtime(version, downloads)
        package = conda_package(version)
        layer = made.image.layers[0]
        if layer in self._job.parent.image.layers:
            return
        self._layers = [*(each for each in self._layers if each.kind != layer.kind), layer]
        locked = self._locked(PackageSource.CONDA)
        others = [each for name, each in locked.items() if name.partition("/")[0] != package]
        self._lock(PackageSource.CONDA, [*others, *made.packages])
        if package == "python":
            self._layers = [each for each in self._layers if each.kind != Layer.KIND_PYTHON]
            self._lock(PackageSource.PIP, (), modules=frozenset())

    def has_new(self, kind: Layer.Kind.ValueType) -> bool:
        """Whether this build has added or replaced a layer of the kind."""
        return any(layer not in self._job.parent.image.layers for layer in self._of_kind(kind))

    async def add_python_packages(self, layout: ImageLayout) -> None:
        jail = self._jail
        recipe = self._job.recipe
        parent = self._known
        own = set(map(pip_name, recipe.pip))
        requirements = (*(each for each in parent.pip_requirements if pip_name(each) not in own), *recipe.pip)
        below = parent.versions(PackageSource.PIP)
        preferred = self._job.parent.versions(PackageSource.PIP)  # Even if they were for another Python.
        locked = self._locked(PackageSource.PIP)
        jail.log(f"Resolving with uv: {' '.join(split_hashes(each)[0] for each in requirements)}")
        with _explained(PackageSource.PIP):
            resolved = await pip.resolve(jail, layout, requirements, preferred)
            versions = resolved.versions
            moved = {name for name, version in versions.items() if below.get(name) != version}
            # A copy in the image below was never checked against this recipe's hashes.
            unchecked = pip.hashes_of(recipe.pip, versions).keys()
            new = {name: version for name, version in versions.items() if name in moved or name in unchecked}
            if new:
                path = f"{_LAYERS}/python-{len(self._of_kind(Layer.KIND_PYTHON)) + 1}"
                site = Mount(jail.new_tree("python"), path, writable=True)
                hashes = pip.hashes_of(requirements, new)
                installed = await pip.install(jail, layout, replace(resolved, versions=new), site, hashes)
                locked |= {each.name: each for each in installed}
                await self._add_layer(Layer.KIND_PYTHON, site)
        # Once a version below has changed, what wasn't resolved along with the change may no longer fit.
        modules = {module for name in versions for module in locked[name].modules}
        if below.keys().isdisjoint(moved):
            modules |= parent.modules
        kept = () if recipe.is_base else tuple(sorted(requirements))
        self._lock(PackageSource.PIP, locked.values(), modules=frozenset(modules), pip_requirements=kept)

    async def add_npm_packages(self, layout: ImageLayout) -> None:
        jail = self._jail
        wanted = self._job.recipe.npm
        home = Mount(jail.new_tree("node"), f"{_LAYERS}/node", writable=True)
        names = self._known.npm_names | set(map(npm_name, wanted))
        jail.log(f"Installing with npm: {' '.join(wanted or sorted(names))}")
        with _explained(PackageSource.NPM):
            if lock := self._job.recipe.npm_lock:
                installed = await npm.install_locked(jail, layout, lock, home)
                names = frozenset(dependencies_in(lock))
            else:
                await self._unpack(Layer.KIND_NODE, home.source)
                if self._of_kind(Layer.KIND_NODE) and self.has_new(Layer.KIND_NODE_RUNTIME):
                    installed = await npm.reinstall(jail, layout, home)
                if wanted:
                    installed = await npm.install(jail, layout, wanted, home)
        self._lock(PackageSource.NPM, installed, npm_names=names)
        await self._add_layer(Layer.KIND_NODE, home)

    async def add_cli(self, layout: ImageLayout, cli: ManagedCli) -> None:
        home = Mount(self._jail.new_tree("cli"), f"{_LAYERS}/clis/{cli.name}", writable=True)
        self._jail.log(f"Downloading {cli.name} {cli.version}.")
        with _explained(PackageSource.MANAGED_CLI, cli.name):
            await clis.install(self._jail, layout, cli, home)
        package = Package(PackageSource.MANAGED_CLI, cli.name, cli.version)
        self._lock(
            PackageSource.MANAGED_CLI,
            (self._locked(PackageSource.MANAGED_CLI) | {cli.name: package}).values(),
        )
        await self._add_layer(Layer.KIND_CLI, home)
