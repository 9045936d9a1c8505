"""The registries that packages come from, and the operator's settings for them.

Addresses here never hold credentials. Those are kept apart, as a header for a proxy to add, so that
neither an install script nor a step sees them.
"""

import base64
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import unquote, urlsplit

from pydantic import Field, SecretStr

from sealrun_base.secret import Secret
from sealrun_base.settings import Settings


class RegistrySettings(Settings):
    pip_index_url: SecretStr | None = Field(
        default=None,
        description="The Python package index, with any credentials; by default pip's or uv's own.",
    )
    pip_extra_index_urls: SecretStr | None = Field(
        default=None,
        description="Further indexes, separated by spaces. A name comes only from the first that has it.",
    )
    npm_registry: SecretStr | None = Field(
        default=None, description="The npm registry, with any credentials; by default npm's own."
    )
    npm_token: SecretStr | None = Field(default=None, description="A bearer token for that registry.")
    npm_config: Path | None = Field(
        default=None, description="An npmrc file with scopes' registries and tokens; by default the user's."
    )
    registry_proxy: SecretStr | None = Field(
        default=None,
        description="An HTTP proxy for reaching registries; by default the host's `https_proxy`.",
    )
    registry_no_proxy: str | None = Field(
        default=None,
        description="Hosts to reach without that proxy, separated by commas; by default `no_proxy`.",
    )
    registry_ca_bundle: Path | None = Field(
        default=None, description="A PEM file of further authorities to trust; by default pip's and npm's."
    )


@dataclass(frozen=True, slots=True)
class Registry:
    url: str  # Without credentials. A `file:` URL for a folder on the host.
    authorization: Secret | None = None  # The value of the header.
    from_host: bool = False  # A Python index that the host's configuration names, and none of our settings.

    @classmethod
    def parse(cls, text: str) -> "Registry":
        if text.startswith(("/", "~")):
            return cls(Path(text).expanduser().as_uri())
        parts = urlsplit(text)
        if parts.username is None:
            return cls(text)
        bare = parts._replace(netloc=parts.netloc.rpartition("@")[2]).geturl()
        return cls(bare, basic_authorization(unquote(parts.username), unquote(parts.password or "")))

    @property
    def scheme(self) -> str:
        return urlsplit(self.url).scheme

    @property
    def host(self) -> str:
        return urlsplit(self.url).hostname or ""

    @property
    def port(self) -> int:
        return urlsplit(self.url).port or (443 if self.scheme == "https" else 80)

    @property
    def folder(self) -> Path | None:
        return Path(unquote(urlsplit(self.url).path)) if self.scheme == "file" else None


@dataclass(frozen=True, slots=True)
class Registries:
    pip_index: Registry
    pip_extra_indexes: tuple[Registry, ...] = ()
    pip_find_links: tuple[Registry, ...] = ()
    npm: Registry | None = None  # None if the host has no npm and no setting names a registry.
    npm_scopes: Mapping[str, Registry] = field(default_factory=dict)  # By `@scope`.
    proxy: Registry | None = None  # Its `authorization` is for the header Proxy-Authorization.
    no_proxy: tuple[str, ...] = ()
    ca_files: tuple[Path, ...] = ()  # The system's bundle, and the operator's.

    @property
    def remote(self) -> tuple[Registry, ...]:
        """Every registry that is reached over the network."""
        pip = (self.pip_index, *self.pip_extra_indexes, *self.pip_find_links)
        every = (*pip, self.npm, *self.npm_scopes.values())
        return tuple(each for each in every if each and each.scheme in ("http", "https"))

    def proxy_for(self, host: str) -> Registry | None:
        direct = any(each == "*" or f".{host}".endswith("." + each.lstrip("*.")) for each in self.no_proxy)
        return None if direct else self.proxy


def basic_authorization(user: str, password: str) -> Secret:
    return Secret("Basic " + base64.b64encode(f"{user}:{password}".encode()).decode())
