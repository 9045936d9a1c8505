"""Layers and the runner's cache of them."""

import asyncio
import io
import os
import tarfile

import pytest
import zstandard

from sealrun.builder.v1.builder_pb2 import Image, Layer
from sealrun_base.blobs import BlobSettings, open_blob_store
from sealrun_base.errors import DataLoss, FailedPrecondition
from sealrun_sandbox.images import archive
from sealrun_sandbox.images.cache import ImageCacheSettings, open_image_cache
from sealrun_sandbox.images.layers import layer_key, pack_layer, upload_layer
from tests.support.registry import tar_of


def tree_of(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)
    return root


def contents(root):
    files = (path for path in root.rglob("*") if path.is_symlink() or path.is_file())
    return {
        str(p.relative_to(root)): f"-> {os.readlink(p)}" if p.is_symlink() else p.read_text() for p in files
    }


def packed(root, before=None):
    archive.pack(root, out := io.BytesIO(), before)
    return out.getvalue()


def test_equal_trees_pack_alike(tmp_path):
    one, other = (tree_of(tmp_path / name, {"a/b": "1", "c": "2"}) for name in "xy")
    os.utime(other / "c", (5, 5))
    assert packed(one) == packed(other)


def test_a_roots_changes_lie_over_it(tmp_path):
    root = tree_of(
        tmp_path / "root", {"same": "1", "changed": "2", "gone/deep": "3", "folder/x": "4", "file": "5"}
    )
    lower, before = packed(root, {}), archive.snapshot(root)
    for name in ("gone/deep", "folder/x", "file"):
        (root / name).unlink()
    (root / "gone").rmdir()
    (root / "folder").rmdir()
    (root / "folder").symlink_to("/etc")
    tree_of(root, {"changed": "22", "file/now": "6"})
    (root / "changed").chmod(0o4755)
    (copy := tmp_path / "copy").mkdir()
    for layer in (lower, packed(root, before)):
        archive.unpack(io.BytesIO(layer), copy, 100)
    assert contents(copy) == {"same": "1", "changed": "22", "folder": "-> /etc", "file/now": "6"}
    assert (copy / "changed").stat().st_mode & 0o7100 == 0o100


@pytest.mark.parametrize("name", ["../outside/x", "/x", "link/x", "a/.wh..."])
def test_a_layer_writes_nothing_outside_its_folder(tmp_path, name):
    for folder in ("inside/a", "outside"):
        (tmp_path / folder).mkdir(parents=True)
    link = tarfile.TarInfo()
    link.type, link.linkname = tarfile.SYMTYPE, str(tmp_path / "outside")
    layer = zstandard.compress(tar_of({"link": link, name: "x"}, "w"))
    with pytest.raises(archive.BadArchive):
        archive.unpack(io.BytesIO(layer), tmp_path / "inside", 100)
    assert list((tmp_path / "outside").iterdir()) == []


@pytest.fixture
def blobs(tmp_path):
    return open_blob_store(BlobSettings(data_dir=tmp_path))


@pytest.fixture
def new_image(tmp_path, blobs):
    async def make(text, tenant="acme"):
        layer = Layer(kind=Layer.KIND_PYTHON, path="/opt/site")
        await pack_layer(tree_of(tmp_path / "tree", {"file": text}), tmp_path / "layer", layer)
        await upload_layer(blobs, tenant, layer, tmp_path / "layer")
        return Image(id=text, tenant=tenant, layers=[layer])

    return make


async def text_of(cache, image):
    async with cache.use(image) as layout:
        assert (layout.python_paths, layout.bin_paths) == (("/opt/site",), ("/opt/site/bin",))
        return (layout.mounts[0].source / "file").read_text()


async def test_an_image_is_fetched_once_and_outlives_a_restart(tmp_path, blobs, new_image):
    image, settings = await new_image("one"), ImageCacheSettings(data_dir=tmp_path)
    async with open_image_cache(settings, blobs) as cache:
        assert await asyncio.gather(*(text_of(cache, image) for _ in range(20))) == ["one"] * 20
    await blobs.delete(layer_key("acme", image.layers[0].digest))
    async with open_image_cache(settings, blobs) as cache:
        assert await text_of(cache, image) == "one"


async def test_a_full_cache_keeps_what_is_in_use(tmp_path, blobs, new_image):
    held, idle = await new_image("held"), await new_image("idle")
    async with open_image_cache(ImageCacheSettings(data_dir=tmp_path, image_cache_bytes=1), blobs) as cache:
        async with cache.use(held) as layout:
            await text_of(cache, idle)
            await cache.evict()
            assert list(tmp_path.glob("images/*/tree-*")) == [layout.mounts[0].source]
        assert await text_of(cache, idle) == "idle"


async def test_damaged_and_foreign_images_are_refused(tmp_path, blobs, new_image):
    image, other = await new_image("one"), await new_image("two")
    await upload_layer(blobs, "acme", image.layers[0], tmp_path / "layer")
    other.requirements["machine"] = "vax"
    async with open_image_cache(ImageCacheSettings(data_dir=tmp_path), blobs) as cache:
        with pytest.raises(DataLoss, match="digest"):
            await text_of(cache, image)
        with pytest.raises(FailedPrecondition, match="vax"):
            await text_of(cache, other)
        assert [path.name for path in tmp_path.glob("images/*/*")] == ["lock"]
        assert await text_of(cache, await new_image("one")) == "one"


async def test_a_deleted_tenants_images_leave_a_runner_that_was_down(tmp_path, blobs, new_image):
    kept, gone = await new_image("kept", "acme-2"), await new_image("gone", "acme")
    settings = ImageCacheSettings(data_dir=tmp_path)
    async with open_image_cache(settings, blobs) as cache:
        await asyncio.gather(text_of(cache, kept), text_of(cache, gone))
    await blobs.delete(layer_key("acme", gone.layers[0].digest))
    async with open_image_cache(settings, blobs) as cache:
        await cache.evict_deleted_tenants()
    assert [path.read_text() for path in tmp_path.glob("images/*/*/file")] == ["kept"]
