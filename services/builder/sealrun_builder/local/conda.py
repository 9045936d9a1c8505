"""Other Pythons and Nodes than the host's: conda-forge's builds, as one layer each."""

import asyncio
import importlib.util
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path

import msgspec

from sealrun.builder.v1.builder_pb2 import Layer
from sealrun_builder.local.build_jail import SCRIPTS, TOOLS, BuildJail
from sealrun_builder.recipe import Package, PackageSource, conda_package, runtime_title
from sealrun_builder.settings import BuilderSettings
from sealrun_net.registries import Registry
from sealrun_sandbox.images.layers import pack_layer
from sealrun_sandbox.images.layout import DEFAULT_IMAGE, Mount
from sealrun_sandbox.trees import remove_tree

_CHANNEL_NAME = "conda-forge"
_LIBRARY = f"{TOOLS}/lib"
_CACHE = "/tmp/conda"
_KINDS = {"python": Layer.KIND_PYTHON_RUNTIME, "nodejs": Layer.KIND_NODE_RUNTIME}


@dataclass(frozen=True, slots=True)
class PackedRuntime:
    layer: Layer
    archive: Path
    packages: tuple[Package, ...]


def _find_channel(settings: BuilderSettings, environment: Mapping[str, str]) -> Registry:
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


async def _install(jail: BuildJail, channel: Registry, version: str, home: Mount) -> list[Package]:
    """In the lock, a library that the runtime brings along is named after both, as in `python/openssl`."""
    package = conda_package(version)
    # The builds of CPython are named `*_cpython` or `*_cp3NN`, and the free-threaded ones end in `t`.
    python = (f"python[version={version}.*, build='^.*_cp(ython|3[0-9]+)$']", "pip")
    specs = python if package == "python" else (f"nodejs {version}.*",)
    mounts = [home, Mount(_rattler_folder(), f"{_LIBRARY}/rattler")]
    if folder := channel.folder:
        mounts.append(Mount(folder, str(folder)))
    contents = replace(await jail.contents_of(DEFAULT_IMAGE, *mounts), sources=[channel])
    fetch = (contents.python, "-I", f"{SCRIPTS}/fetch_runtime.py", _LIBRARY, channel.url, _CACHE)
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


class RuntimeDownloads:
    """Keeps each runtime that this builder has packed, so that a further tenant's copy is only an upload.

    Tenants can share them because no tenant's code or image has any part in making one.
    """

    def __init__(self, settings: BuilderSettings, environment: Mapping[str, str], folder: Path) -> None:
        self._settings = settings
        self._environment = environment
        self._folder = folder
        self._packed: dict[str, PackedRuntime] = {}
        self._locks: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)

    async def channel(self) -> Registry:
        return await asyncio.to_thread(_find_channel, self._settings, self._environment)

    async def get(self, jail: BuildJail, version: str, layers_path: str) -> PackedRuntime:
        """Raises InstallerFailed."""
        async with self._locks[version]:
            if version not in self._packed:
                self._packed[version] = await self._make(jail, version, layers_path)
            return self._packed[version]

    async def _make(self, jail: BuildJail, version: str, layers_path: str) -> PackedRuntime:
        package = conda_package(version)
        home = Mount(jail.new_tree(f"{package}-runtime"), f"{layers_path}/{package}-runtime", writable=True)
        jail.log(f"Downloading {runtime_title(version)}, which later builds will reuse.")
        packages = await _install(jail, await self.channel(), version, home)
        layer = Layer(kind=_KINDS[package], path=home.target)
        archive = self._folder / f"{package}-{version}.tar.zst"
        await pack_layer(home.source, archive, layer)
        await asyncio.to_thread(remove_tree, home.source)
        return PackedRuntime(layer, archive, tuple(sorted(packages)))
