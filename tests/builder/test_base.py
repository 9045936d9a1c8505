"""A small Function base with a part of each kind. `make test-base` builds the real one."""

import pytest

from sealrun.builder.v1.builder_pb2 import BUILD_STATE_READY
from sealrun.type.v1.code_pb2 import LANGUAGE_JAVASCRIPT, LANGUAGE_SHELL
from sealrun_base.errors import DataLoss
from sealrun_builder.base import BaseManifest, BasePackage
from sealrun_sandbox.images.layers import layer_key

pytestmark = pytest.mark.timeout(1200)

BASE = BaseManifest(
    python={name: BasePackage((name,)) for name in ("leaf", "twig")},
    npm=("leaf",),
    system_packages=("hello",),
    aliases={"greet": "hello"},
    commands=("greet",),
    preload=(),
)


async def test_sandboxes_and_steps_add_to_a_built_base(start_builder, registry, monkeypatch):
    monkeypatch.setattr("sealrun_builder.main.load_base", lambda: BASE)
    for name, version in (("leaf", "1.0"), ("leaf", "2.0"), ("twig", "3.0")):
        registry.add_wheel(name, version)
        registry.add_npm(name, f"{version}.0")
    async with start_builder() as builder:
        build, log = await builder.finished(await builder.BuildBase())
        assert build.state == BUILD_STATE_READY, log
        base = await builder.image(LANGUAGE_SHELL)
        assert await builder.image(imports=["leaf", "twig"]) == base

        image = await builder.ready("more", dependencies=["leaf==1.0"], system_packages=["figlet"])
        assert await builder.run(image, "greet | figlet -f term") == "Hello, world!"
        assert await builder.python_versions(image, "leaf", "twig") == ["1.0", "3.0"]
        image = await builder.image(LANGUAGE_JAVASCRIPT, imports=["leaf", "twig"])
        assert await builder.npm_versions(image, "leaf", "twig") == ["2.0.0", "3.0.0"]

        await builder.blobs.delete(layer_key(builder.tenant, base.layers[0].digest))
        with pytest.raises(DataLoss, match="build-base --rebuild"):
            await builder.image(LANGUAGE_SHELL, verify=True)
        build, log = await builder.finished(await builder.BuildBase(rebuild=True))
        assert build.state == BUILD_STATE_READY, log
        assert await builder.run(await builder.image(LANGUAGE_SHELL, verify=True), "greet") == "Hello, world!"
