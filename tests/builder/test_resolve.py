import asyncio

import pytest

from sealrun.type.v1.code_pb2 import LANGUAGE_JAVASCRIPT, LANGUAGE_PYTHON, LANGUAGE_SHELL
from sealrun_base.errors import FailedPrecondition, InvalidArgument, PermissionDenied
from sealrun_sandbox.images.layers import layer_key


@pytest.fixture(scope="module", autouse=True)
def packages(registry):
    for version in ("1.0", "2.0"):
        registry.add_wheel("leaf", version, command="leaf-version")
        registry.add_wheel("numpy", version)
        registry.add_npm("leaf", f"{version}.0")
    registry.add_wheel("twig", requires=["leaf"])
    registry.add_wheel("pyyaml", module="yaml")
    registry.add_wheel("other-yaml", "7.0", module="yaml")
    registry.add_wheel("pandas", requires=["numpy"])
    for name in ("jinja2", "lxml", "matplotlib", "openpyxl", "xlrd"):
        registry.add_wheel(name)
    registry.add_wheel("beautifulsoup4", module="bs4")
    registry.add_npm("@scope/twig", dependencies={"leaf": "^2"})


async def test_a_step_that_needs_nothing_gets_the_default_image(builder):
    assert (await builder.image(imports=["json", "unknown"])).id == "default"
    assert (await builder.image(LANGUAGE_JAVASCRIPT, imports=["fs", "node:path", "./x"])).id == "default"
    assert await builder.builds() == []


async def test_only_a_runner_may_resolve(builder):
    with pytest.raises(PermissionDenied):
        await builder.like(scopes="admin").image()


async def test_dependencies_are_built_once_with_progress(builder, registry):
    first = [
        event async for event in builder.Resolve(language=LANGUAGE_PYTHON, dependencies=["twig", "leaf<2"])
    ]
    assert "leaf==1.0" in "".join(event.progress for event in first)
    image = first[-1].image
    assert image.cache_ttl.seconds == 30
    assert await builder.python_versions(image, "twig", "leaf") == ["1.0", "1.0"]
    assert await builder.run(image, "leaf-version") == "1.0"

    asked = len(registry.requests)
    again = [
        event async for event in builder.Resolve(language=LANGUAGE_SHELL, dependencies=["Leaf < 2\r\ntwig"])
    ]
    assert [event.image for event in again] == [image]
    assert len(registry.requests) == asked


async def test_bytecode_is_ready_and_valid(builder):
    image = await builder.image(dependencies=["leaf"])
    assert "leaf/__pycache__" in await builder.run(
        image, "python3 -vc 'import leaf' 2>&1 | grep 'object from.*leaf'"
    )


async def test_a_hundred_first_calls_cause_one_build(builder):
    images = await asyncio.gather(*(builder.image(dependencies=["leaf"]) for _ in range(100)))
    assert len({image.id for image in images}) == 1
    assert [build.attempts for build in await builder.builds()] == [1]


async def test_equal_content_has_one_address_but_tenants_share_nothing(builder):
    other = builder.like(tenant="someone-else")
    ours, theirs = await asyncio.gather(
        builder.image(dependencies=["leaf"]), other.image(dependencies=["leaf==2.0"])
    )
    assert (ours.id, ours.tenant, theirs.tenant) == (theirs.id, builder.tenant, other.tenant)
    assert len(await builder.stored_layers()) == len(await other.stored_layers()) == 1


async def test_a_base_package_comes_on_first_use_with_its_companions(builder):
    image = await builder.image(imports=["pandas", "os"])
    assert await builder.python_versions(image, "pandas", "openpyxl", "matplotlib") == ["1.0"] * 3
    assert {"numpy", "pandas"} <= set(image.preload)
    assert (await builder.image(imports=["numpy", "mpl_toolkits"])).id == image.id
    assert len(await builder.builds()) == 1


async def test_pins_win_over_base_packages(builder):
    image = await builder.image(dependencies=["numpy==1.0", "other-yaml"], imports=["pandas", "yaml"])
    assert await builder.python_versions(image, "pandas", "numpy", "yaml") == ["1.0", "1.0", "7.0"]


async def test_a_step_does_without_companions_that_cant_be_installed(builder, registry, monkeypatch):
    monkeypatch.setitem(registry.files, "/simple/lxml/", 404)
    image = await builder.image(dependencies=["beautifulsoup4"], imports=["bs4"])
    assert await builder.python_versions(image, "bs4") == ["1.0"]


async def test_a_steps_dependencies_add_to_its_sandbox_and_win(builder):
    await builder.ready("old", dependencies=["leaf==1.0"])
    added = await builder.image(sandbox="old", dependencies=["twig"])
    assert await builder.python_versions(added, "twig", "leaf") == ["1.0", "1.0"]
    assert added.cache_ttl.ToMilliseconds() == 0
    overridden = await builder.image(sandbox="old", dependencies=["leaf==2.0"])
    assert await builder.run(overridden, "leaf-version") == "2.0"


async def test_imports_are_installed_at_their_latest_version(builder):
    image = await builder.image(LANGUAGE_JAVASCRIPT, imports=["leaf/index.js", "crypto"])
    assert await builder.npm_versions(image, "leaf") == ["2.0.0"]


async def test_a_detected_package_doesnt_move_a_pin(builder):
    image = await builder.image(LANGUAGE_JAVASCRIPT, dependencies=["leaf@1"], imports=["leaf", "@scope/twig"])
    assert await builder.npm_versions(image, "leaf", "@scope/twig") == ["1.0.0", "1.0.0"]


async def test_a_failed_build_fails_the_step_and_isnt_run_again_at_once(builder):
    for _ in range(2):
        with pytest.raises(FailedPrecondition, match="no package nowhere") as caught:
            await builder.image(dependencies=["nowhere"])
    (build,) = await builder.builds()
    assert (caught.value.reason, build.attempts) == ("BUILD_FAILED", 1)
    assert caught.value.metadata == {
        "state": "FAILED",
        "build_id": build.id,
        "kind": "NO_SUCH_PACKAGE",
        "package": "nowhere",
    }


async def test_bad_dependencies_are_refused_before_any_build(builder):
    with pytest.raises(InvalidArgument, match="line 2"):
        await builder.image(dependencies=["leaf", "-e ."])
    assert await builder.builds() == []


async def test_verifying_builds_again_only_what_is_damaged(builder):
    wanted = {"dependencies": ["leaf"], "imports": ["yaml"]}
    image = await builder.image(**wanted)
    assert await builder.image(**wanted, verify=True) == image
    assert len(await builder.builds()) == 2
    await builder.blobs.put(layer_key(builder.tenant, image.layers[1].digest), b"rot")
    await asyncio.gather(*(builder.image(**wanted, verify=True) for _ in range(20)))
    assert await builder.python_versions(await builder.image(**wanted), "leaf", "yaml") == ["2.0", "1.0"]
    assert len(await builder.builds()) == 3


async def test_a_build_that_finds_its_parent_lost_has_it_built_again(builder):
    image = await builder.image(LANGUAGE_JAVASCRIPT, dependencies=["leaf@1"])
    await builder.blobs.delete(layer_key(builder.tenant, image.layers[0].digest))
    with pytest.raises(FailedPrecondition, match="lost a layer"):
        await builder.image(LANGUAGE_JAVASCRIPT, dependencies=["leaf@1"], imports=["@scope/twig"])
    image = await builder.image(LANGUAGE_JAVASCRIPT, dependencies=["leaf@1"])
    assert await builder.npm_versions(image, "leaf") == ["1.0.0"]
