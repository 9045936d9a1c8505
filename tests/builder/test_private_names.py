"""A name that the operator's own index has never comes from another, in a build."""

import hashlib
import os
from pathlib import Path

import pytest
import uv

from sealrun.builder.v1 import builder_pb2 as pb
from sealrun.type.v1.code_pb2 import LANGUAGE_JAVASCRIPT
from sealrun_builder.providers import commands
from sealrun_builder.providers.scripts import install
from sealrun_net.pip_indexes import in_order
from sealrun_net.registries import RegistrySettings
from sealrun_net.registry_discovery import find_registries
from tests.support.registry import open_registry


@pytest.fixture
def own(registry):
    """The operator's index. The usual `registry` is the public one, where a stranger outbids it."""
    with open_registry() as opened:
        for name in ("acme", "linked", "refused"):
            opened.add_wheel(name, "1.0")
            registry.add_wheel(name, "9.0")
        opened.files["/simple/links/"] = opened.files.pop("/simple/linked/")
        opened.files["/simple/refused/"] = 403
        registry.add_wheel("helper", "2.0", requires=["acme", "linked"])
        registry.requests.clear()
        yield opened


def host_environment(tmp_path, **variables):
    (config := tmp_path / "pip.conf").write_text("[global]\nfind-links =\nextra-index-url =\n")
    usual = {"HOME": str(tmp_path), "PIP_CONFIG_FILE": str(config), "npm_config_registry": "http://127.0.0.1"}
    return usual | variables


@pytest.fixture
def builder_on_host(start_builder, registry, tmp_path, monkeypatch):
    """A builder that takes its Python indexes from the host's variables."""

    def start(**variables):
        main = {"PIP_INDEX_URL": f"{registry.url}/simple", "PIP_FIND_LINKS": " "}
        for name, value in host_environment(tmp_path, **main | variables).items():
            monkeypatch.setenv(name, value)
        return start_builder(pip_index_url=None)

    return start


async def failure(builder, name, *arguments, **fields):
    build, _ = await builder.built(name, *arguments, **fields)
    assert build.state == pb.BUILD_STATE_FAILED
    return str(build)


async def test_python_names_come_from_the_first_index_alone(builder_on_host, own, registry):
    indexes = {"PIP_EXTRA_INDEX_URL": f"{own.url}/simple", "PIP_FIND_LINKS": f"{own.url}/simple/links/"}
    async with builder_on_host(**indexes) as builder:
        await builder.ready("s", dependencies=["helper"])
        assert await builder.lock("s") == {"helper": "2.0", "acme": "1.0", "linked": "1.0"}
        assert "only from the first index" in await failure(builder, "pinned", dependencies=["acme>=2"])
        assert "403" in await failure(builder, "refused", dependencies=["refused"])
    assert not [path for path in registry.requests if "helper" not in path]


async def test_an_index_whose_folder_is_gone_fails_the_build(start_builder, own, registry, tmp_path):
    async with start_builder(pip_extra_index_urls=str(tmp_path / "unmounted")) as builder:
        assert "unmounted" in await failure(builder, "s", dependencies=["acme"])
    assert registry.requests == []


async def test_a_folder_of_the_hosts_gives_way_only_where_it_holds_copies(
    builder_on_host, own, registry, tmp_path_factory
):
    folder = tmp_path_factory.mktemp("host") / "simple"
    for version in ("1.0", "2.0"):
        registry.add_wheel("cached", version)
    for name, source in (("cached", registry), ("acme", own)):
        filename = f"{name}-1.0-py3-none-any.whl"
        content = source.files[f"/files/{filename}"]
        link = f'<a href="{filename}#sha256={hashlib.sha256(content).hexdigest()}">{filename}</a>'
        (folder / name).mkdir(parents=True)
        (folder / name / filename).write_bytes(content)
        (folder / name / "index.html").write_text(link)
        if source is registry:
            registry.files["/simple/cached/"] += link.replace('"cached', '"/files/cached').encode()
    registry.add_wheel("acme", "1.0", module="strangers")
    async with builder_on_host(PIP_EXTRA_INDEX_URL=folder.as_uri()) as builder:
        await builder.ready("s", dependencies=["cached==2.0", "acme"])
        assert await builder.lock("s") == {"cached": "2.0", "acme": "1.0"}
        assert "only from the first index" in await failure(builder, "pinned", dependencies=["acme==9.0"])


async def test_an_npm_scope_comes_from_its_registry_alone(start_builder, own, registry, tmp_path):
    own.add_npm("@acme/core", "1.0.0")
    own.files["/npm/@acme/refused"] = 403
    for name in ("@acme/core", "@acme/refused"):
        registry.add_npm(name, "9.0.0")
    (config := tmp_path / "npmrc").write_text(f"@acme:registry={own.url}/npm\n")
    async with start_builder(npm_config=config) as builder:
        await builder.ready("s", LANGUAGE_JAVASCRIPT, dependencies=["@acme/core"])
        assert await builder.lock("s") == {"@acme/core": "1.0.0"}
        assert "403" in await failure(builder, "t", LANGUAGE_JAVASCRIPT, dependencies=["@acme/refused"])
    assert registry.requests == []


def test_a_providers_build_keeps_the_same_order(own, registry, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(Path(uv.find_uv_bin()).parent))
    monkeypatch.setenv("UV_NO_CACHE", "1")
    monkeypatch.setenv("UV_HTTP_RETRIES", "0")
    monkeypatch.setattr(install, "_SITE", tmp_path / "site")
    with open_registry() as stopped:
        pass

    def build(index, *requirements):
        environment = host_environment(
            tmp_path,
            PIP_INDEX_URL=f"{registry.url}/simple",
            PIP_EXTRA_INDEX_URL=f"{index.url}/simple",
            PIP_FIND_LINKS=f"{own.url}/simple/links/",
        )
        order = commands._pip_instructions(find_registries(RegistrySettings(), environment))
        install.add_python_packages({**order, "pip": requirements, "pip_preferred": []}, tmp_path)

    build(own, "helper")
    installed = sorted(path.stem for path in (tmp_path / "site").glob("*.dist-info"))
    assert installed == ["acme-1.0", "helper-2.0", "linked-1.0"]
    for index, requirement in ((own, "acme==9.0"), (own, "refused"), (stopped, "acme")):
        with pytest.raises(install.Failed):
            build(index, requirement)
    assert not [path for path in registry.requests if "helper" not in path]


def test_the_public_index_is_last_even_as_an_extra(tmp_path):
    public = find_registries(RegistrySettings(), host_environment(tmp_path)).pip_index.url
    environment = host_environment(
        tmp_path, PIP_INDEX_URL="https://own.test/simple", PIP_EXTRA_INDEX_URL=public
    )
    indexes = in_order(find_registries(RegistrySettings(), environment))
    assert [each.registry.url for each in indexes] == ["https://own.test/simple", public]


def test_a_named_npm_configuration_must_be_readable(tmp_path):
    with pytest.raises(FileNotFoundError):
        find_registries(RegistrySettings(npm_config=tmp_path / "gone"), host_environment(tmp_path))


def test_a_provider_fetches_its_installer_from_the_first_index_with_it(own, registry, tmp_path, monkeypatch):
    registry.add_wheel("acme", "1.0")
    monkeypatch.setattr(install, "_TOOLS", tmp_path / "tools")
    indexes = {"PIP_INDEX_URL": f"{registry.url}/simple", "PIP_EXTRA_INDEX_URL": f"{own.url}/simple"}
    order = commands._pip_instructions(
        find_registries(RegistrySettings(), host_environment(tmp_path, **indexes))
    )
    for name in ("PIP_EXTRA_INDEX_URL", "PIP_FIND_LINKS"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("PIP_CONFIG_FILE", os.devnull)
    monkeypatch.setenv("PIP_DISABLE_PIP_VERSION_CHECK", "1")
    install.fetch_uv({**order, "uv": "acme==1.0"})
    assert (tmp_path / "tools/acme-1.0.dist-info").exists() and not registry.requests
