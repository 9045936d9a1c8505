"""Debian roots and system packages: real apt and dpkg runs, as a root that is nobody on the host.

The jail has one uid, and `chown` does nothing in it. So this needs no subordinate uids, no overlay and no
privilege, and goes the same way under a root server and an ordinary user's.
"""

import os
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from sealrun_builder.local.apt_sources import AptSources
from sealrun_builder.local.build_jail import CERTIFICATES, SCRIPTS, TOOLS, BuildJail, JailContents
from sealrun_builder.recipe import BuildFailed, Package, PackageSource
from sealrun_sandbox.images.cache import ROOT_PYTHON
from sealrun_sandbox.images.layout import DEFAULT_IMAGE, Mount
from sealrun_sandbox.jail.spec import Entry, File, Folder

# Besides Debian's essential packages: what the guest, the host's Node and everyday scripts need.
ROOT_PACKAGES = (
    "apt",
    "mawk",
    "?exact-name(usr-is-merged)",
    "ca-certificates",
    "netbase",
    "tzdata",
    "python3",
    "python3-pip",
    "libatomic1",
    "libstdc++6",
    "bzip2",
    "curl",
    "file",
    "git",
    "jq",
    "openssl",
    "procps",
    "unzip",
    "wget",
    "xz-utils",
    "zip",
)
_APT = f"{TOOLS}/apt"
_CONFIG = f"""
Dir::Etc::SourceList "{_APT}/sources.list";
Dir::Etc::SourceParts "/dev/null";
Dir::Etc::PreferencesParts "/dev/null";
Dir::Etc::TrustedParts "{_APT}/keys";
Dir::State::Lists "/tmp/apt/lists";
Dir::Cache "/tmp/apt/cache";
Dir::Log "/tmp/apt";
APT::Sandbox::User "root";
APT::Get::Assume-Yes "true";
APT::Install-Recommends "false";
APT::Cmd::Pattern-Only "true"; // A name is never a regular expression.
APT::Update::Error-Mode "any"; // Or an unreachable mirror would look like an unknown package.
Acquire::Languages "none";
Acquire::Retries "2";
Acquire::http::Pipeline-Depth "0";
Acquire::https::CaInfo "{CERTIFICATES}";
Dpkg::Use-Pty "false";
Dpkg::Options {{ "--force-confold"; }};
"""
_ENVIRONMENT = {
    "PATH": "/usr/sbin:/usr/bin:/sbin:/bin",
    "LANG": "C.UTF-8",
    "DEBIAN_FRONTEND": "noninteractive",
    "APT_CONFIG": f"{_APT}/apt.conf",
}


def _with_apt(contents: JailContents, apt: AptSources) -> JailContents:
    """None of this is written to the root, so an image tells nothing of the operator's mirrors."""
    entries: list[Entry] = []

    def copy_key(key: Path, folder: str) -> str:
        target = f"{_APT}/{folder}/{len(entries)}{'.asc' if key.suffix == '.asc' else '.gpg'}"
        if os.access(key, os.R_OK):
            entries.append(File(target, key.read_bytes()))
        return target

    lines = []
    for index, source in enumerate(apt.sources):
        options = dict(source.options)
        url = source.registry.url
        if signers := options.get("signed-by"):
            paths = re.split(r"[\s,]+", signers)
            options["signed-by"] = ",".join(copy_key(Path(p), "signers") if p[0] == "/" else p for p in paths)
        if folder := source.registry.folder:
            entries.append(Mount(folder, f"{_APT}/folders/{index}"))
            url = f"file:{_APT}/folders/{index}"
        given = " ".join(f"{name}={value}" for name, value in options.items())
        bracketed = f"[{given}] " if given else ""
        lines.append(f"deb {bracketed}{url} {source.suite} {source.components}\n")
    for key in apt.keys:
        copy_key(key, "keys")
    entries.append(File(f"{_APT}/sources.list", "".join(lines).encode()))
    entries.append(File(f"{_APT}/apt.conf", (_CONFIG + apt.host_options).encode()))
    sources = [source.registry for source in apt.sources]
    return replace(contents.adding(*entries, **_ENVIRONMENT), as_root=True, sources=sources)


def _inside(root: Path, apt: AptSources) -> JailContents:
    return _with_apt(JailContents((Mount(root, "/", writable=True),), {}, ROOT_PYTHON), apt)


async def _installed(jail: BuildJail, root: Path, apt: AptSources) -> list[Package]:
    if (root / "etc").is_symlink():  # A runner would follow it, on its own host.
        raise BuildFailed("A package replaced /etc with a link.")
    query = ("dpkg-query", "--show", "--showformat=${db:Status-Status} ${Package} ${Version}\\n")
    listed = await jail.run(_inside(root, apt), *query, capture=True)
    found = re.findall(r"^installed ([!-~]+) ([!-~]+)$", listed, re.MULTILINE)
    return sorted({Package(PackageSource.APT, name, version) for name, version in found})


async def bootstrap(jail: BuildJail, root: Path, apt: AptSources) -> list[Package]:
    """Fill an empty folder with a minimal Debian."""
    place = Mount(root, f"{TOOLS}/root", writable=True)
    contents = await jail.contents_of(DEFAULT_IMAGE)
    outside = _with_apt(contents, apt).adding(place, Folder("/etc/apt/apt.conf.d"), ROOT=place.target)
    await jail.run(outside, "sh", f"{SCRIPTS}/download_root.sh", *ROOT_PACKAGES, online=True)
    jail.log("Configuring it.")
    await jail.run(_inside(root, apt), "sh", f"{SCRIPTS}/configure_root.sh")
    return await _installed(jail, root, apt)


async def install(
    jail: BuildJail, root: Path, apt: AptSources, packages: Sequence[str], aliases: Sequence[tuple[str, str]]
) -> list[Package]:
    """Returns every package that the root then has."""
    architectures = {each.partition("=")[0].partition(":")[2] for each in packages}
    contents = _inside(root, apt).adding(
        ARCHITECTURES=" ".join(sorted(architectures)), ALIASES=" ".join(map("=".join, aliases))
    )
    await jail.run(contents, "sh", f"{SCRIPTS}/install_packages.sh", *packages, online=True)
    return await _installed(jail, root, apt)
