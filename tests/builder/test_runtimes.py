"""Runtimes as layers, from a channel on loopback whose Pythons and Nodes are shell scripts.

`tests/steps/other_runtimes.py` runs steps on the real ones.
"""

import hashlib
import json
import platform
import uuid

import pytest

from sealrun.builder.v1 import builder_pb2 as pb
from sealrun.type.v1.code_pb2 import LANGUAGE_JAVASCRIPT, LANGUAGE_PYTHON
from sealrun_base.errors import FailedPrecondition, InvalidArgument
from sealrun_builder.ecosystems import Ecosystem
from sealrun_builder.local import image_builder
from sealrun_builder.providers.images import empty_image
from sealrun_builder.recipe import BuiltImage, Recipe, to_json
from sealrun_builder.runtimes import missing_runtimes
from sealrun_builder.settings import BuilderSettings
from sealrun_builder.spec import Spec
from tests.builder.harness import running_builder
from tests.support.registry import open_registry, tar_of

SUBDIR = {"x86_64": "linux-64", "aarch64": "linux-aarch64"}[platform.machine()]
# Asked for anything but its version, it is being run as npm.
NODE = """#!/bin/sh
[ "$1" = --version ] && exec echo v22.1.0
mkdir -p node_modules && echo {} >node_modules/.package-lock.json
"""


def publish(channel, packages):
    index = {}
    for name, version, build, files in packages:
        record = {"name": name, "version": version, "build": build, "build_number": 0, "subdir": SUBDIR}
        paths = [{"_path": path, "path_type": "hardlink"} for path in files]
        info = {"info/index.json": record, "info/paths.json": {"paths_version": 1, "paths": paths}}
        archive = tar_of(files | {path: json.dumps(each) for path, each in info.items()}, "w:bz2")
        filename = f"{name}-{version}-{build}.tar.bz2"
        channel.files[f"/forge/{SUBDIR}/{filename}"] = archive
        index[filename] = record | {"depends": [], "sha256": hashlib.sha256(archive).hexdigest()}
    channel.files[f"/forge/{SUBDIR}/repodata.json"] = json.dumps({"packages": index}).encode()
    channel.files["/forge/noarch/repodata.json"] = b'{"packages": {}}'


@pytest.fixture(scope="module")
def channel():
    with open_registry() as opened:
        opened.authorization = "Basic dXNlcjpodW50ZXIy"
        packages = [
            ("nodejs", "22.1.0", "h0", {"bin/node": NODE}),
            ("nodejs", "24.1.0", "h0", {"bin/node": "#!/bin/sh\necho the original"}),
            ("python", "3.14.1", "h0_cp314", {"bin/python3": "#!/bin/sh\necho 3.14.1"}),
            ("python", "3.14.2", "h0_cp314t", {"bin/python3": "#!/bin/sh\necho free-threaded"}),
            ("pip", "25.0", "h0", {"share/pip": ""}),
        ]
        publish(opened, packages)
        # Node 24's archive isn't the one that the index lists.
        genuine = opened.files[f"/forge/{SUBDIR}/nodejs-22.1.0-h0.tar.bz2"]
        opened.files[f"/forge/{SUBDIR}/nodejs-24.1.0-h0.tar.bz2"] = genuine
        yield opened


@pytest.fixture(scope="module")
async def shared_builder(new_database, tmp_path_factory, registry, channel):
    mirror = channel.url.replace("//", "//user:hunter2@") + "/forge"
    settings = {"conda_channel": mirror, "node_version": "auto", **registry.settings}
    async with (
        new_database() as url,
        running_builder(url, tmp_path_factory.mktemp("builder"), **settings) as builder,
    ):
        yield builder


async def test_a_python_is_fetched_once_and_locked(builder, channel):
    image = await builder.ready("new", runtime_version="3.14")
    assert await builder.run(image, "python") == "3.14.1"
    assert await builder.lock("new") == {"python": "3.14.1", "python/pip": "25.0"}
    assert (await builder.GetSandbox(name="new")).runtime_version == "3.14"
    with pytest.raises(FailedPrecondition, match=r"3\.12, and its sandbox's is 3\.14"):
        await builder.image(sandbox="new", runtime_version="3.12")

    channel.requests.clear()
    other = builder.like(tenant=f"t{uuid.uuid4().hex[:8]}")
    assert (await other.image(uses={"requires_python": ">=3.14"})).layers == image.layers
    assert len(await other.stored_layers()) == 1
    assert channel.requests == []


async def test_an_archive_that_fails_its_digest_is_refused(builder):
    with pytest.raises(FailedPrecondition, match=r"Installing Node 24 failed") as caught:
        await builder.image(LANGUAGE_JAVASCRIPT, runtime_version="24")
    assert "hunter2" not in str(caught.value)
    assert await builder.stored_layers() == []


async def test_only_new_npm_images_get_a_newer_node(builder, monkeypatch):
    monkeypatch.setattr(image_builder, "_host_node", lambda: b"v20")
    assert (await builder.image(LANGUAGE_JAVASCRIPT, imports=["node:crypto"])).id == "default"
    image = await builder.image(LANGUAGE_JAVASCRIPT, dependencies=["anything"])
    assert [layer.kind for layer in image.layers] == [pb.Layer.KIND_NODE_RUNTIME, pb.Layer.KIND_NODE]
    assert await builder.run(image, "node --version") == "v22.1.0"


async def test_npm_builds_go_on_without_the_channel(start_builder, registry, monkeypatch):
    monkeypatch.setattr(image_builder, "_host_node", lambda: b"v20")
    registry.add_npm("small")
    async with start_builder(node_version="auto", conda_channel=f"{registry.url}/nothing") as builder:
        build, log = await builder.built("old", LANGUAGE_JAVASCRIPT, dependencies=["small"])
        assert build.state == pb.BUILD_STATE_READY and "the host's older Node" in log
        assert await builder.lock("old") == {"small": "1.0.0"}


async def test_an_unknown_version_is_refused(builder):
    for language, version in (
        (LANGUAGE_PYTHON, "24"),
        (LANGUAGE_PYTHON, "3.9"),
        (LANGUAGE_JAVASCRIPT, "3.13"),
    ):
        with pytest.raises(InvalidArgument, match="isn't one of"):
            await builder.CreateSandbox(name="odd", language=language, runtime_version=version)


async def test_a_lock_gives_the_same_tree_after_newer_releases(start_builder, registry):
    registry.add_npm("deep", "1.0.0")
    registry.add_npm(
        "top", "1.0.0", {"index.js": "module.exports = require('deep')"}, dependencies={"deep": "^1"}
    )
    async with start_builder() as builder:
        events = builder.Resolve(language=LANGUAGE_JAVASCRIPT, dependencies=["top"], pin=True)
        locked = [event async for event in events][-1]
        registry.add_npm("deep", "1.1.0")
        image = await builder.image(LANGUAGE_JAVASCRIPT, dependencies=locked.pins, npm_lock=locked.npm_lock)
        assert await builder.npm_versions(image, "top") == ["1.0.0"]
        assert registry.url not in locked.npm_lock


def missing(built=None, sandbox=None, asked="", requires_python="", **settings):
    return missing_runtimes(
        built or BuiltImage(),
        BuilderSettings(**settings),
        ecosystem=Ecosystem.PIP,
        sandbox=sandbox or Spec(),
        asked=asked,
        requires_python=requires_python,
    )


def test_which_python_a_step_gets():
    assert missing() == missing(requires_python=">=3.9") == ()
    assert missing(python_version="3.13") == ("3.13",)
    assert missing(python_version="3.13", asked="3.12") == ("3.12",)
    assert missing(python_version="3.13", sandbox=Spec(pip=("numpy",))) == ()
    assert missing(python_version="3.11", requires_python=">=3.12.4") == ("3.12",)
    for fields in ({"requires_python": "<3.9"}, {"requires_python": "three"}):
        with pytest.raises(InvalidArgument, match="requires-python"):
            missing(**fields)
    with pytest.raises(InvalidArgument, match=r"runtime_version is 3\.12"):
        missing(requires_python=">=3.13", asked="3.12")


def test_a_provider_refuses_a_chosen_version():
    assert missing(empty_image("e2b"), requires_python=">=3.10", python_version="3.13") == ()
    with pytest.raises(FailedPrecondition, match="e2b has only"):
        missing(empty_image("e2b"), asked="3.13")


def test_a_recipe_without_a_runtime_keeps_its_released_key():
    assert to_json(Recipe.of(Spec(npm=("zod",)), {})) == '{"npm":["zod"]}'
