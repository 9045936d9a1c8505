"""Images on a runner's own disk."""

import asyncio
import contextlib
import fcntl
import hashlib
import itertools
import logging
import os
import platform
import sys
import time
import uuid
from collections.abc import AsyncIterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from pydantic import Field, PositiveFloat, PositiveInt

from sealrun.builder.v1.builder_pb2 import Image, Layer
from sealrun_base.blobs import BlobStore
from sealrun_base.errors import FailedPrecondition, ResourceExhausted, ServiceError
from sealrun_base.settings import GIB, Settings
from sealrun_base.tasks import in_background
from sealrun_sandbox.images.layers import LAYERS_PREFIX, layer_key, unpack_layer
from sealrun_sandbox.images.layout import DEFAULT_IMAGE, DEFAULT_IMAGE_ID, ImageLayout, Mount
from sealrun_sandbox.trees import remove_tree

ROOT_PYTHON = "/usr/bin/python3"
_SWEEP_SECONDS = 60
_SWEEPS_PER_TENANT_CHECK = 10  # A bucket charges for each listing.
_log = logging.getLogger(__name__)


class ImageCacheSettings(Settings):
    image_cache_bytes: PositiveInt = Field(
        default=20 * GIB, description="Disk for unpacked images, past which unused ones are removed."
    )
    image_cache_idle: PositiveFloat = Field(
        default=7 * 86400, description="Seconds after which an unused image is removed from a runner's disk."
    )


def host_traits() -> dict[str, str]:
    """What `Image.requirements` is held against."""
    return {"machine": platform.machine(), "python": sys.implementation.cache_tag}


@dataclass(slots=True)
class _Tree:
    """One unpacked folder: a layer, or a root's layers together. It is named tree-TENANT-HASH-SIZE."""

    path: Path
    ready: bool = False
    users: int = 0
    last_used: float = field(default_factory=time.time)
    fetch: asyncio.Task[None] | None = None

    @property
    def tenant(self) -> str:
        return "-".join(self.path.name.split("-")[1:-2])

    @property
    def size(self) -> int:
        return int(self.path.name.rpartition("-")[2])


def _groups(image: Image) -> list[Sequence[Layer]]:
    """Group the layers by the tree that they unpack into. A root's layers share one."""
    root = [layer for layer in image.layers if layer.kind == Layer.KIND_ROOT]
    others: list[Sequence[Layer]] = [[layer] for layer in image.layers if layer.kind != Layer.KIND_ROOT]
    return [root, *others] if root else others


def _layout(image: Image, groups: Sequence[Sequence[Layer]], trees: Sequence[_Tree]) -> ImageLayout:
    places = [(group[0], tree.path) for group, tree in zip(groups, trees, strict=True)]
    root = next((path for layer, path in places if layer.kind == Layer.KIND_ROOT), None)
    # A runtime's `bin` stays off PATH, where its libraries' commands would hide the system's.
    with_commands = (Layer.KIND_PYTHON, Layer.KIND_NODE, Layer.KIND_CLI)
    top_first = [layer for layer, _ in reversed(places) if layer.kind in with_commands]
    paths = {layer.kind: layer.path for layer, _ in places}
    python = ROOT_PYTHON if root else None
    if Layer.KIND_PYTHON_RUNTIME in paths:
        python = f"{paths[Layer.KIND_PYTHON_RUNTIME]}/bin/python3"
    return ImageLayout(
        id=image.id,
        root=root,
        python=python,
        node=paths.get(Layer.KIND_NODE_RUNTIME),
        mounts=tuple(Mount(path, layer.path) for layer, path in places if layer.kind != Layer.KIND_ROOT),
        python_paths=tuple(layer.path for layer in top_first if layer.kind == Layer.KIND_PYTHON),
        node_paths=tuple(f"{each.path}/node_modules" for each in top_first if each.kind == Layer.KIND_NODE),
        bin_paths=tuple(
            f"{layer.path}/node_modules/.bin" if layer.kind == Layer.KIND_NODE else f"{layer.path}/bin"
            for layer in top_first
        ),
        preload=tuple(image.preload),
        copy=uuid.uuid4().hex,
    )


class ImageCache:
    def __init__(self, settings: ImageCacheSettings, blobs: BlobStore, folder: Path) -> None:
        self._settings = settings
        self._blobs = blobs
        self._folder = folder
        self._traits = host_traits()
        self._trees: dict[str, _Tree] = {}
        self._layouts: dict[tuple[str, str], tuple[ImageLayout, list[_Tree]]] = {}
        self._to_remove: list[Path] = []
        for path in folder.iterdir():
            if path.name.startswith("tree-"):
                self._trees[path.name] = _Tree(path, ready=True, last_used=path.stat().st_mtime)
            elif path.is_dir():
                self._to_remove.append(path)

    @contextlib.asynccontextmanager
    async def use(self, image: Image) -> AsyncIterator[ImageLayout]:
        """Hold an image on disk, fetching it if need be."""
        if image.id == DEFAULT_IMAGE_ID:
            yield DEFAULT_IMAGE
            return
        layout, trees = self._layouts.get((image.tenant, image.id)) or self._plan(image)
        for tree in trees:
            tree.users += 1
        try:
            if not all(tree.ready for tree in trees):
                await self._fetch(image, trees)
            yield layout
        finally:
            for tree in trees:
                tree.users -= 1
                tree.last_used = time.time()

    def _plan(self, image: Image) -> tuple[ImageLayout, list[_Tree]]:
        for trait, needed in image.requirements.items():
            if self._traits.get(trait) != needed:
                message = f"The image needs the {trait} {needed}, which this runner lacks. Rebuild it."
                raise FailedPrecondition("IMAGE_INCOMPATIBLE", message)
        groups = _groups(image)
        trees = []
        for group in groups:
            keys = " ".join(layer_key(image.tenant, layer.digest) for layer in group)
            size = sum(layer.unpacked_bytes for layer in group)
            name = f"tree-{image.tenant}-{hashlib.sha256(keys.encode()).hexdigest()[:40]}-{size}"
            trees.append(self._trees.setdefault(name, _Tree(self._folder / name)))
        plan = self._layouts[image.tenant, image.id] = (_layout(image, groups, trees), trees)
        return plan

    async def _fetch(self, image: Image, trees: Sequence[_Tree]) -> None:
        fetches = []
        for group, tree in zip(_groups(image), trees, strict=True):
            if not tree.ready:
                # The cache owns the task, so that one caller's leaving doesn't fail the others.
                if tree.fetch is None or tree.fetch.done():
                    tree.fetch = asyncio.create_task(self._unpack(image.tenant, group, tree))
                    tree.fetch.add_done_callback(lambda task: task.cancelled() or task.exception())
                fetches.append(tree.fetch)
        for fetch in fetches:
            await asyncio.shield(fetch)

    async def _unpack(self, tenant: str, layers: Sequence[Layer], tree: _Tree) -> None:
        await self.evict()
        partial = self._folder / f"partial-{uuid.uuid4().hex}"
        try:
            partial.mkdir()
            partial.chmod(0o755)
            for layer in layers:
                await unpack_layer(self._blobs, tenant, layer, partial)
            partial.rename(tree.path)
            tree.ready = True
        except OSError as error:
            raise ResourceExhausted("DISK_FULL", f"Can't unpack the image: {error.strerror}.") from None
        finally:
            if not tree.ready:
                await asyncio.to_thread(remove_tree, partial)

    async def evict(self) -> None:
        """Remove unused trees: those long idle, and the least recently used while there are too many."""
        present = [tree for tree in self._trees.values() if tree.ready or tree.users]
        excess = sum(tree.size for tree in present) - self._settings.image_cache_bytes
        stale = time.time() - self._settings.image_cache_idle
        for tree in sorted(self._trees.values(), key=lambda each: each.last_used):
            if tree.users or (tree.fetch and not tree.fetch.done()):
                continue
            if tree.ready and excess <= 0 and tree.last_used > stale:
                os.utime(tree.path, (tree.last_used, tree.last_used))  # For the next start.
                continue
            del self._trees[tree.path.name]
            self._layouts = {key: plan for key, plan in self._layouts.items() if tree not in plan[1]}
            if tree.ready:
                excess -= tree.size
                self._to_remove.append(tree.path.rename(self._folder / f"gone-{uuid.uuid4().hex}"))
        while self._to_remove:
            await asyncio.to_thread(remove_tree, self._to_remove.pop())

    async def evict_deleted_tenants(self) -> None:
        """A deleted tenant has no layer left in the blob store, so even a runner that was down can tell."""
        for tenant in {tree.tenant for tree in self._trees.values()}:
            if tenant and await anext(self._blobs.list(f"{LAYERS_PREFIX}/{tenant}"), None) is None:
                for tree in self._trees.values():
                    if tree.tenant == tenant:
                        tree.last_used = 0
        await self.evict()

    async def keep_sweeping(self) -> None:
        for number in itertools.count():
            await asyncio.sleep(_SWEEP_SECONDS)
            try:
                await self.evict()
                if number % _SWEEPS_PER_TENANT_CHECK == 0:
                    await self.evict_deleted_tenants()
            except (OSError, ServiceError) as error:
                _log.warning("Can't tidy the image cache: %s", error)

    async def close(self) -> None:
        fetches = [tree.fetch for tree in self._trees.values() if tree.fetch]
        for task in fetches:
            task.cancel()
        await asyncio.gather(*fetches, return_exceptions=True)


def _claim_folder(parent: Path, held: contextlib.ExitStack) -> Path:
    """Runners that share a data folder each take a cache of their own, as each evicts for itself."""
    parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    for slot in range(1000):
        folder = parent / f"v1-{slot}"
        folder.mkdir(exist_ok=True)
        lock = held.enter_context((folder / "lock").open("w"))
        with contextlib.suppress(BlockingIOError):
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            return folder
    raise ResourceExhausted("IMAGE_CACHE_BUSY", "Too many runners share this data folder.")


@contextlib.asynccontextmanager
async def open_image_cache(settings: ImageCacheSettings, blobs: BlobStore) -> AsyncIterator[ImageCache]:
    with contextlib.ExitStack() as held:
        cache = ImageCache(settings, blobs, _claim_folder(settings.data_dir.absolute() / "images", held))
        try:
            async with in_background(cache.keep_sweeping()):
                yield cache
        finally:
            await cache.close()
