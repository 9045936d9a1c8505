"""The operator's network settings."""

import json
import re
from dataclasses import dataclass
from ipaddress import ip_network
from pathlib import Path
from typing import Annotated
from urllib.parse import urlsplit

from pydantic import BeforeValidator, Field, PositiveFloat, PositiveInt, SecretStr, field_validator
from pydantic_settings import NoDecode

from sealrun_base.settings import Settings
from sealrun_net.hosts import as_address, normalize_host, parse_host_pattern, split_host_port
from sealrun_net.registries import Registry


@dataclass(frozen=True, slots=True)
class Publication:
    """An internal address that steps reach under a name."""

    name: str
    port: int | None  # The one that steps ask for. None: any.
    target: str  # An address, or a name that the runner resolves.
    target_port: int | None  # None: the one asked for.

    @classmethod
    def parse(cls, text: str) -> "Publication":
        public, equals, internal = text.partition("=")
        if not equals or "/" in text or "@" in text:
            raise ValueError("write a published host as NAME=ADDRESS[:PORT], such as db.corp=10.0.0.5:5432")
        (name, port) = split_host_port(public)
        (target, target_port) = split_host_port(internal)
        name = normalize_host(name)
        if as_address(name) or name == "localhost":
            raise ValueError(f"{name} can't be published: choose a name, such as api.internal")
        return cls(name, port or target_port, normalize_host(target), target_port)


def parse_proxy(text: str) -> Registry:
    """Raises ValueError, without the text, which may hold a password."""
    try:
        proxy = Registry.parse(text if "://" in text else f"http://{text}")
        if proxy.scheme in ("http", "https") and proxy.host and urlsplit(proxy.url).port != 0:
            return proxy
    except ValueError:
        pass
    raise ValueError("write the proxy as http://[USER:PASSWORD@]HOST:PORT, or with https://")


def _split(value: object) -> object:
    if not isinstance(value, str):
        return value
    return json.loads(value) if re.match(r'\s*\[\s*["\]]', value) else re.findall(r"[^\s,]+", value)


_List = Annotated[tuple[str, ...], NoDecode, BeforeValidator(_split)]
_OptionalList = Annotated[tuple[str, ...] | None, NoDecode, BeforeValidator(_split)]


class EgressSettings(Settings):
    egress_hosts: _List = Field(
        default=(),
        description="Internal addresses that steps may reach by name, each `NAME[:PORT]=ADDRESS[:PORT]`.",
    )
    egress_ranges: _List = Field(
        default=(), description="Internal ranges that steps may reach, such as `10.2.0.0/16`."
    )
    egress_allow_hosts: _OptionalList = Field(
        default=None, description="The only hosts that any step may reach; `[]` for none. By default all."
    )
    egress_deny_hosts: _List = Field(default=(), description="Hosts that no step may reach.")
    egress_proxy: SecretStr | None = Field(
        default=None, description="An HTTP proxy for steps' connections; by default the host's `https_proxy`."
    )
    egress_no_proxy: _OptionalList = Field(
        default=None, description="Domains and ranges to reach without that proxy; by default `no_proxy`."
    )
    egress_proxy_resolves: bool = Field(
        default=False,
        description="Give the proxy names instead of checked addresses. It must then close private ones.",
    )
    egress_ca_bundle: Path | None = Field(
        default=None, description="A PEM file of further authorities that the runner and steps trust."
    )
    egress_connect_seconds: PositiveFloat = Field(
        default=30, description="How long a look-up, a connection or a TLS handshake may take."
    )
    max_step_connections: PositiveInt = Field(
        default=256, description="The connections that a step may have open at once."
    )

    @field_validator("egress_hosts")
    @classmethod
    def _check_publications(cls, texts: tuple[str, ...]) -> tuple[str, ...]:
        for text in texts:
            Publication.parse(text)
        return texts

    @field_validator("egress_ranges")
    @classmethod
    def _check_ranges(cls, texts: tuple[str, ...]) -> tuple[str, ...]:
        for text in texts:
            ip_network(text)
        return texts

    @field_validator("egress_allow_hosts", "egress_deny_hosts")
    @classmethod
    def _check_patterns(cls, texts: tuple[str, ...] | None) -> tuple[str, ...] | None:
        for text in texts or ():
            parse_host_pattern(text)
        return texts
