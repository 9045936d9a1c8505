"""What the host offers its builds. Finding it out takes a second, so it waits for the first of them."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import unquote, urljoin, urlsplit

from sealrun_base.errors import StartupError
from sealrun_builder.local.routes import InstallerRoutes
from sealrun_builder.settings import BuilderSettings
from sealrun_net.certificates import Authority, certificates_in
from sealrun_net.dialer import Dialer
from sealrun_net.hosts import HostPattern, parse_host_pattern
from sealrun_net.registries import Registries
from sealrun_net.registry_discovery import find_registries
from sealrun_net.resolver import DnsResolver

CONNECT_SECONDS = 20
_SAMPLED_PAGES = 200


@dataclass(frozen=True, slots=True)
class BuildHost:
    registries: Registries
    routes: InstallerRoutes
    authority: Authority
    certificates: bytes  # All that an installer should trust.
    pip_folders: tuple[Path, ...]  # Indexes and wheels on the host's own disk.


def check_settings(settings: BuilderSettings) -> None:
    _allow_hosts(settings)
    for name in ("registry_ca_bundle", "npm_config", "apt_keyring"):
        if (path := getattr(settings, name)) and not path.is_file():
            raise StartupError(f"SEALRUN_{name.upper()} names {path}, which isn't a file.")


def _allow_hosts(settings: BuilderSettings) -> list[HostPattern]:
    try:
        return list(map(parse_host_pattern, re.findall(r"[^\s,]+", settings.build_allow_hosts)))
    except ValueError as error:
        raise StartupError(f"SEALRUN_BUILD_ALLOW_HOSTS: {error}.") from None


def _linked_folders(index: Path) -> set[Path]:
    """An index in a folder usually keeps its files in another beside it."""
    found = set()
    for page in sorted(index.glob("*/index.html"))[:_SAMPLED_PAGES]:
        for link in re.findall(r'href="([^"]+)"', page.read_text(errors="replace")):
            url = urlsplit(urljoin(page.as_uri(), link))
            if url.scheme == "file" and (file := Path(unquote(url.path))).is_file():
                beside = [folder for folder in file.parents if folder.parent == index.parent]
                found.add(beside[0] if beside else file.parent)
    return found


def inspect_host(
    settings: BuilderSettings, environment: Mapping[str, str], resolver: DnsResolver
) -> BuildHost:
    """Find the host's registries, authorities and package folders. This blocks."""
    registries = find_registries(settings, environment)
    authority = Authority()
    trusted = certificates_in(registries.ca_files)
    indexes = [each.folder for each in (registries.pip_index, *registries.pip_extra_indexes) if each.folder]
    folders = {*indexes, *(each.folder for each in registries.pip_find_links if each.folder)}
    folders |= {folder for index in indexes for folder in _linked_folders(index)}
    routes = InstallerRoutes(
        registries=registries,
        sources=registries.remote,
        allow_hosts=_allow_hosts(settings),
        allows_public=settings.build_public_network,
        resolver=resolver,
        dialer=Dialer(resolver, trusted, CONNECT_SECONDS),
    )
    certificates = "\n".join((*trusted, authority.certificate)).encode()
    return BuildHost(registries, routes, authority, certificates, tuple(sorted(filter(Path.exists, folders))))
