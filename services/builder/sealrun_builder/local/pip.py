"""Python packages, by uv. A layer holds only those that the image below lacks in the same version."""

import platform
import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import msgspec
import uv
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from sealrun_builder.local.build_jail import SCRIPTS, TOOLS, BuildJail, InstallerFailed, JailContents
from sealrun_builder.recipe import BuildFailed, Package, PackageSource
from sealrun_builder.requirements import pip_name, split_hashes
from sealrun_net.pip_indexes import PipIndex, digests_in, in_order, uv_config
from sealrun_sandbox.images.layout import ImageLayout, Mount
from sealrun_sandbox.jail.interpreters import BIN
from sealrun_sandbox.jail.spec import File, Tmpfs

_UV = f"{TOOLS}/uv"
_CONFIG = "/run/uv.toml"
_LACKS_VERSION = re.compile(r"`([a-z0-9][a-z0-9-]*)` was found on (\S+), but not at the requested version")
# Each also has a portable wheel, which installs anywhere and then fails for want of a system library.
_BUNDLE_A_LIBRARY = frozenset({"soundfile"})
_PINNED = re.compile(r"^([a-z0-9][a-z0-9-]*)==([\w.!+-]+)$", re.MULTILINE | re.ASCII)


async def _contents(jail: BuildJail, image: ImageLayout, *mounts: Mount) -> JailContents:
    contents = await jail.contents_of(
        image, *mounts, *(Mount(each, str(each)) for each in jail.host.pip_folders)
    )
    return contents.adding(
        Mount(Path(uv.find_uv_bin()), _UV),
        UV_PYTHON=contents.python,
        UV_PYTHON_DOWNLOADS="never",
        UV_NO_CONFIG="1",
        UV_NO_PROGRESS="1",
        UV_NO_WRAP="1",
        UV_CACHE_DIR="/tmp/uv",
        UV_LINK_MODE="copy",
    )


def _list_file(name: str, lines: Sequence[str]) -> File:
    return File(f"/run/{name}", "".join(f"{line}\n" for line in lines).encode())


def _config_file(indexes: Sequence[PipIndex]) -> File:
    return File(_CONFIG, uv_config(indexes).encode())


async def _compile(
    jail: BuildJail, contents: JailContents, requirements: Sequence[str], *options: str
) -> str:
    wanted = _list_file("requirements.in", [split_hashes(each)[0] for each in requirements])
    command = (
        _UV,
        "pip",
        "compile",
        wanted.target,
        f"--config-file={_CONFIG}",
        "--no-header",
        "--no-annotate",
    )
    return await jail.run(contents.adding(wanted), *command, *options, online=True, capture=True)


def _cache_pages(indexes: Sequence[PipIndex], name: str) -> dict[str, Path]:
    """By index URL, in order: the project's page in each of the host's folders that may be a cache."""
    caches = (each.registry for each in indexes[:-1] if each.may_be_a_cache)
    pages = {each.url.rstrip("/"): each.folder / name / "index.html" for each in caches if each.folder}
    return {url: page for url, page in pages.items() if page.is_file()}


def _page_without_version(indexes: Sequence[PipIndex], output_tail: str) -> Path | None:
    if lacking := _LACKS_VERSION.search(output_tail):
        return _cache_pages(indexes, lacking[1]).get(lacking[2].rstrip("/"))
    return None


def _page_without_library(
    indexes: Sequence[PipIndex], names: Collection[str], passed_over: Collection[Tmpfs]
) -> Path | None:
    """The page from which a project would come as its portable wheel, though it needs its platform's."""
    for name in _BUNDLE_A_LIBRARY.intersection(names):
        pages = _cache_pages(indexes, name).values()
        first = next((page for page in pages if Tmpfs(str(page.parent)) not in passed_over), None)
        if first and b"linux_" not in first.read_bytes():
            return first
    return None


async def _is_cached_copy(
    jail: BuildJail, contents: JailContents, indexes: list[PipIndex], page: Path
) -> bool:
    """Whether the files on a project's page are the main index's very own."""
    name = page.parent.name
    # Wheels only: asking about a source distribution would run a stranger's code.
    # A host's cache has them for the host's Python, whichever one the image has.
    hosts_python = f"--python-version={platform.python_version()}"
    options = ("--no-deps", "--no-build", "--generate-hashes", hosts_python)
    try:
        own = await _compile(jail, contents.adding(_config_file(indexes)), [name], *options)
        public = await _compile(jail, contents.adding(_config_file(indexes[-1:])), own.split()[:1], *options)
    except InstallerFailed:
        return False
    return bool(digests_in([own]) & digests_in([public]))


@dataclass(frozen=True, slots=True)
class Resolution:
    versions: dict[str, str]
    passed_over: tuple[Tmpfs, ...]  # Empty folders over the copies that the main index stands in for.


async def resolve(
    jail: BuildJail, image: ImageLayout, requirements: Sequence[str], preferred: dict[str, str]
) -> Resolution:
    """The version of each package that is needed: the preferred one, if that fits."""
    indexes = in_order(jail.host.registries)
    contents = await _contents(jail, image)
    for index in indexes:
        if (folder := index.registry.folder) and not folder.is_dir():  # uv would go on to the next index.
            raise BuildFailed(f"The package index in {folder} is gone, and no other may stand in for it.")
    # uv keeps the versions that its output file already has.
    lock = _list_file("requirements.txt", [f"{name}=={version}" for name, version in preferred.items()])
    passed_over: list[Tmpfs] = []
    while True:
        attempt = contents.adding(*passed_over, lock, _config_file(indexes))
        visible = contents.adding(*passed_over)
        try:
            answer = await _compile(jail, attempt, requirements, f"--output-file={lock.target}")
        except InstallerFailed as failure:
            page = _page_without_version(indexes, failure.output_tail)
            if page is None or not await _is_cached_copy(jail, visible, indexes, page):
                raise
        else:
            versions = dict(_PINNED.findall(answer))
            page = _page_without_library(indexes, versions, passed_over)
            if page is None or not await _is_cached_copy(jail, visible, indexes, page):
                return Resolution(versions, tuple(passed_over))
        jail.log(
            f"{page.parent} only holds copies of the main index's files, so that index is asked instead."
        )
        passed_over.append(Tmpfs(str(page.parent)))


def hashes_of(requirements: Sequence[str], versions: Mapping[str, str]) -> dict[str, list[str]]:
    """By package: the hashes that the requirements give for the version that was chosen."""
    found: dict[str, list[str]] = {}
    for requirement in requirements:
        plain, hashes = split_hashes(requirement)
        name = pip_name(plain)
        if not hashes or name not in versions:
            continue
        if Requirement(plain).specifier.contains(versions[name], prereleases=True):
            found.setdefault(name, []).extend(hashes)
    return found


async def install(
    jail: BuildJail, image: ImageLayout, wanted: Resolution, site: Mount, hashes: Mapping[str, Sequence[str]]
) -> list[Package]:
    """uv refuses a file that has none of its package's `hashes`."""
    versions = wanted.versions
    lines = [" --hash=".join([f"{name}=={each}", *hashes.get(name, ())]) for name, each in versions.items()]
    pins = _list_file("pins.txt", lines)
    config = _config_file(in_order(jail.host.registries))
    contents = (await _contents(jail, image, site)).adding(*wanted.passed_over, pins, config)
    await jail.run(
        contents,
        _UV,
        "pip",
        "install",
        "--no-deps",
        f"--requirements={pins.target}",
        f"--target={site.target}",
        f"--config-file={_CONFIG}",
        online=True,
    )
    jail.log("Compiling bytecode.")
    finish = (contents.python, "-I", f"{SCRIPTS}/finish_site.py", site.target, f"{BIN}/python3")
    listed = msgspec.json.decode(
        await jail.run(contents, *finish, capture=True), type=dict[str, tuple[str, ...]]
    )
    modules: dict[str, tuple[str, ...]] = {canonicalize_name(name): each for name, each in listed.items()}
    return [
        Package(PackageSource.PIP, name, version, modules.get(name, ())) for name, version in versions.items()
    ]
