"""Other Pythons and Nodes than the host's: conda-forge's builds, as one layer each."""

import importlib.util
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path

import msgspec

from sealrun_builder.local.build_jail import SCRIPTS, TOOLS, BuildJail
from sealrun_builder.recipe import Package, PackageSource, conda_package
from sealrun_builder.settings import BuilderSettings
from sealrun_net.registries import Registry
from sealrun_sandbox.images.layout import DEFAULT_IMAGE, Mount

_CHANNEL_NAME = "conda-forge"
_LIBRARY = f"{TOOLS}/lib"
_CACHE = f"{TOOLS}/conda"


@dataclass(frozen=True, slots=True)
class CondaSource:
    channel: Registry
    # All tenants' builds share this folder of downloads. No tenant's code runs in a jail that has it.
    cache: Path


def find_channel(settings: BuilderSettings, environment: Mapping[str, str]) -> Registry:
    """The operator's mirror of conda-forge, or else where rattler looks for that name. This blocks."""
    if settings.conda_channel:
        return Registry.parse(settings.conda_channel.get_secret_value())
    if alias := environment.get("CONDA_CHANNEL_ALIAS") or environment.get("MAMBA_CHANNEL_ALIAS"):
        return Registry.parse(f"{alias.rstrip('/')}/{_CHANNEL_NAME}")
    import rattler  # It is large, and most servers never need it.

    return Registry(rattler.Channel(_CHANNEL_NAME).base_url)


def _rattler_folder() -> Path:
    spec = importlib.util.find_spec("rattler")
    assert spec and spec.origin
    return Path(spec.origin).parent


async def install(jail: BuildJail, source: CondaSource, version: str, home: Mount) -> list[Package]:
    """In the lock, a library that the runtime brings along is named after both, as in `python/openssl`."""
    package = conda_package(version)
    # The builds of CPython are named `*_cpython` or `*_cp3NN`, and the free-threaded ones end in `t`.
    python = (f"python[version={version}.*, build='^.*_cp(ython|3[0-9]+)$']", "pip")
    specs = python if package == "python" else (f"nodejs {version}.*",)
    mounts = [
        home,
        Mount(_rattler_folder(), f"{_LIBRARY}/rattler"),
        Mount(source.cache, _CACHE, writable=True),
    ]
    if folder := source.channel.folder:
        mounts.append(Mount(folder, str(folder)))
    contents = replace(await jail.contents_of(DEFAULT_IMAGE, *mounts), sources=[source.channel])
    fetch = (contents.python, "-I", f"{SCRIPTS}/fetch_runtime.py", _LIBRARY, source.channel.url, _CACHE)
    answer = await jail.run(contents, *fetch, home.target, *specs, online=True, capture=True)

    if package == "python":
        # A layer keeps no times, so the bytecode that came with the packages would never be used.
        jail.log("Compiling bytecode.")
        options = (
            "-qq",
            "-f",
            "-j2",
            "-x",
            "/(tests?|idlelib|lib2to3)/",
            "--invalidation-mode=unchecked-hash",
        )
        command = (f"{home.target}/bin/python3", "-I", "-m", "compileall", *options)
        await jail.run(
            await jail.contents_of(DEFAULT_IMAGE, home), *command, f"{home.target}/lib/python{version}"
        )
    return [
        Package(PackageSource.CONDA, name if name == package else f"{package}/{name}", exact)
        for name, exact in msgspec.json.decode(answer, type=dict[str, str]).items()
    ]
