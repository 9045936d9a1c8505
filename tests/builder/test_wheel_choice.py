"""Which of a package's files is installed."""

import hashlib
import platform
from pathlib import Path

import pytest
import uv

from sealrun_builder.providers import commands
from sealrun_builder.providers.scripts import install
from sealrun_net.registries import RegistrySettings
from sealrun_net.registry_discovery import find_registries
from tests.builder.test_private_names import host_environment


def link(content, address):
    return f'<a href="{address}#sha256={hashlib.sha256(content).hexdigest()}">{Path(address).name}</a>'


async def test_a_caches_portable_soundfile_gives_way_to_the_platforms(
    start_builder, registry, tmp_path, tmp_path_factory, monkeypatch
):
    portable = "soundfile-1.0-py3-none-any.whl"
    native = f"soundfile-1.0-py3-none-manylinux2014_{platform.machine()}.whl"
    registry.add_wheel("soundfile", module="with_library")
    registry.add_distribution("soundfile", native, registry.files[f"/files/{portable}"])
    registry.add_wheel("soundfile")
    content = registry.files[f"/files/{portable}"]
    page = link(content, f"/files/{portable}") + link(registry.files[f"/files/{native}"], f"/files/{native}")
    registry.files["/simple/soundfile/"] = page.encode()
    folder = tmp_path_factory.mktemp("host") / "simple" / "soundfile"
    folder.mkdir(parents=True)
    (folder / portable).write_bytes(content)
    (folder / "index.html").write_text(link(content, portable))

    indexes = {"PIP_INDEX_URL": f"{registry.url}/simple", "PIP_EXTRA_INDEX_URL": folder.parent.as_uri()}
    for name, value in host_environment(tmp_path, PIP_FIND_LINKS=" ", **indexes).items():
        monkeypatch.setenv(name, value)
    async with start_builder(pip_index_url=None) as builder:
        image = await builder.image(imports=["soundfile"])
        assert await builder.python_versions(image, "with_library") == ["1.0"]


def test_a_providers_build_checks_hashes(registry, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(Path(uv.find_uv_bin()).parent))
    monkeypatch.setenv("UV_NO_CACHE", "1")
    monkeypatch.setattr(install, "_SITE", tmp_path / "site")
    registry.add_wheel("leaf")
    right = hashlib.sha256(registry.files["/files/leaf-1.0-py3-none-any.whl"]).hexdigest()
    environment = host_environment(tmp_path, PIP_INDEX_URL=f"{registry.url}/simple")
    order = commands._pip_instructions(find_registries(RegistrySettings(), environment))

    def build(digest):
        pip = [f"leaf==1.0 --hash=sha256:{digest}"]
        install.add_python_packages({**order, "pip": pip, "pip_preferred": []}, tmp_path)

    build(right)
    assert (tmp_path / "site" / "leaf").is_dir()
    with pytest.raises(install.Failed, match="Hash mismatch"):
        build("0" * 64)
