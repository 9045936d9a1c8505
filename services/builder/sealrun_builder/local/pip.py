"""Python packages, by uv. A layer holds only those that the image below lacks in the same version."""

import re
from collections.abc import Sequence
from pathlib import Path

import msgspec
import uv
from packaging.utils import canonicalize_name

from sealrun_builder.local.workshop import SCRIPTS, TOOLS, Room, Workshop
from sealrun_builder.recipe import Package, Source
from sealrun_common.images.layout import ImageLayout, Mount
from sealrun_common.jail.interpreters import BIN
from sealrun_common.jail.spec import File
from sealrun_common.registries import Registry

_UV = f"{TOOLS}/uv"
_PINNED = re.compile(r"^([a-z0-9][a-z0-9-]*)==([\w.!+-]+)$", re.MULTILINE | re.ASCII)


def _index_options(shop: Workshop) -> list[str]:
    def usable(registry: Registry) -> bool:  # pip passes over a folder that isn't there; uv would fail.
        return registry.folder is None or registry.folder.exists()

    registries = shop.host.registries
    return [
        f"--index-url={registries.pip_index.url}",
        f"--index-strategy={shop.settings.pip_index_strategy}",
        *(f"--extra-index-url={each.url}" for each in filter(usable, registries.pip_extra_indexes)),
        *(f"--find-links={each.url}" for each in filter(usable, registries.pip_find_links)),
    ]


async def _room(shop: Workshop, image: ImageLayout, *mounts: Mount) -> Room:
    room = await shop.room(image, *mounts, *(Mount(each, str(each)) for each in shop.host.pip_folders))
    return room.adding(
        Mount(Path(uv.find_uv_bin()), _UV),
        UV_PYTHON=room.python,
        UV_PYTHON_DOWNLOADS="never",
        UV_NO_CONFIG="1",
        UV_NO_PROGRESS="1",
        UV_NO_WRAP="1",
        UV_CACHE_DIR="/tmp/uv",
        UV_LINK_MODE="copy",
    )


def _list_file(name: str, lines: Sequence[str]) -> File:
    return File(f"/run/{name}", "".join(f"{line}\n" for line in lines).encode())


async def resolve(
    shop: Workshop, image: ImageLayout, requirements: Sequence[str], preferred: dict[str, str]
) -> dict[str, str]:
    """The version of each package that is needed: the preferred one, if that fits."""
    wanted = _list_file("requirements.in", requirements)
    # uv keeps the versions that its output file already has.
    lock = _list_file("requirements.txt", [f"{name}=={version}" for name, version in preferred.items()])
    answer = await shop.run(
        (await _room(shop, image)).adding(wanted, lock),
        *(
            _UV,
            "pip",
            "compile",
            wanted.target,
            f"--output-file={lock.target}",
            "--no-header",
            "--no-annotate",
        ),
        *_index_options(shop),
        online=True,
        capture=True,
    )
    return dict(_PINNED.findall(answer))


async def install(shop: Workshop, image: ImageLayout, versions: dict[str, str], site: Mount) -> list[Package]:
    pins = _list_file("pins.txt", [f"{name}=={version}" for name, version in versions.items()])
    room = (await _room(shop, image, site)).adding(pins)
    await shop.run(
        room,
        *(_UV, "pip", "install", "--no-deps", f"--requirements={pins.target}", f"--target={site.target}"),
        *_index_options(shop),
        online=True,
    )
    shop.log("Compiling bytecode.")
    finish = (room.python, "-I", f"{SCRIPTS}/finish_site.py", site.target, f"{BIN}/python3")
    listed = msgspec.json.decode(await shop.run(room, *finish, capture=True), type=dict[str, tuple[str, ...]])
    modules: dict[str, tuple[str, ...]] = {canonicalize_name(name): each for name, each in listed.items()}
    return [Package(Source.PIP, name, version, modules.get(name, ())) for name, version in versions.items()]
