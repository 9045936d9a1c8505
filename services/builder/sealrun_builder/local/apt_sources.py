"""The Debian release of images, where its packages come from, and the keys that sign them."""

import contextlib
import platform
import re
import shutil
import subprocess
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple
from urllib.parse import urlsplit

from sealrun_builder.recipe import BuildFailed
from sealrun_builder.settings import BuilderSettings
from sealrun_net.registries import Registry, basic_authorization

_DEBIAN_KEYS = Path("/usr/share/keyrings")
_LINE = re.compile(r"\s*deb\s+(?:\[([^\]]*)\]\s*)?(\S+)\s+(\S+)([^#]*)(?:#.*)?")
_LOGIN = re.compile(r"machine\s+(?:\w+://)?(\S+)\s+login\s+(\S+)\s+password\s+(\S+)")


@dataclass(frozen=True, slots=True)
class AptSource:
    registry: Registry
    suite: str
    components: str
    options: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True, slots=True)
class AptSources:
    suite: str
    sources: tuple[AptSource, ...]
    keys: tuple[Path, ...]  # For sources that name none of their own.
    host_options: str  # What the host's apt is told about its mirror's dates.


class _ListedSource(NamedTuple):
    """A source as apt's files spell it. Its URL may hold credentials."""

    url: str
    suite: str
    components: str
    options: dict[str, str]


def debian_suite(settings: BuilderSettings) -> str:
    with contextlib.suppress(OSError):
        release = platform.freedesktop_os_release()
        if release["ID"] == "debian":
            return settings.debian_suite or release.get("VERSION_CODENAME", "")
    return settings.debian_suite or ""


def _read(path: Path) -> str:
    with contextlib.suppress(OSError):
        return path.read_text(errors="replace")
    return ""


def _one_line_sources(text: str) -> Iterator[_ListedSource]:
    for found in filter(None, map(_LINE.fullmatch, text.splitlines())):
        options = dict(re.findall(r"(\S+?)=(\S+)", found[1] or ""))
        yield _ListedSource(url=found[2], suite=found[3], components=found[4].strip(), options=options)


def _deb822_sources(text: str) -> Iterator[_ListedSource]:
    for paragraph in re.split(r"\n\s*\n", text):
        fields = {
            name.lower(): value.strip() for name, value in re.findall(r"^([\w-]+):(.*)", paragraph, re.M)
        }
        if "deb" in fields.get("types", "").split() and fields.get("enabled") != "no":
            options = {name: fields[name] for name in ("signed-by", "trusted") if fields.get(name)}
            for url in fields.get("uris", "").split():
                for suite in fields.get("suites", "").split():
                    yield _ListedSource(url, suite, fields.get("components", ""), options)


def _registry(url: str, logins: str) -> Registry:
    if url.startswith("mirror+file:"):  # As cloud images name their mirrors.
        url = next(iter(re.findall(r"^https?://\S+", _read(Path(urlsplit(url).path)), re.M)), url)
    registry = Registry.parse(url)
    for place, user, password in _LOGIN.findall(logins):
        if not registry.authorization and f"{url.partition('://')[2]}/".startswith(place.rstrip("/") + "/"):
            return Registry(registry.url, basic_authorization(user, password))
    return registry


def find_apt_sources(settings: BuilderSettings, etc: Path = Path("/etc/apt")) -> AptSources:
    """This blocks. Raises BuildFailed with what the host lacks."""
    if not all(map(shutil.which, ("apt-get", "apt-config", "dpkg-deb"))):
        raise BuildFailed(
            "System packages need apt and dpkg on the builder's host, as Debian and Ubuntu have."
        )
    suite = debian_suite(settings)
    if settings.apt_sources:
        listed = list(_one_line_sources(settings.apt_sources.get_secret_value().replace(";", "\n")))
    else:
        files = [etc / "sources.list", *sorted(etc.glob("sources.list.d/*.list"))]
        listed = [source for file in files for source in _one_line_sources(_read(file))]
        listed += [
            each
            for file in sorted(etc.glob("sources.list.d/*.sources"))
            for each in _deb822_sources(_read(file))
        ]
        listed = [each for each in listed if each.suite in (suite, f"{suite}-updates", f"{suite}-security")]
    logins = "\n".join(map(_read, [etc / "auth.conf", *sorted(etc.glob("auth.conf.d/*.conf"))]))
    sources = [
        AptSource(_registry(each.url, logins), each.suite, each.components, each.options) for each in listed
    ]
    sources = [each for each in sources if each.registry.scheme in ("http", "https", "file")]
    if not sources:
        raise BuildFailed(
            "The builder's host has no apt sources for a Debian release. Set SEALRUN_APT_SOURCES to"
            " `deb MIRROR RELEASE main`, and install the package debian-archive-keyring."
        )
    keys = [*sorted(_DEBIAN_KEYS.glob("debian-archive-keyring.*")), *sorted(etc.glob("trusted.gpg.d/*"))]
    keys += filter(None, [settings.apt_keyring])
    dump = ["apt-config", "dump", "Acquire::Check-Valid-Until", "Acquire::Check-Date"]
    options = subprocess.run(dump, capture_output=True, text=True, timeout=30).stdout
    return AptSources(suite or sources[0].suite, tuple(sources), tuple(keys), options)
