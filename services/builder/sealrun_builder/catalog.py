"""The catalog of managed CLIs: `data/clis.toml`, and the operator's file on top."""

import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Literal

import msgspec
from msgspec import Meta, Struct

from sealrun_base.errors import StartupError

_BUILT_IN = Path(__file__).with_name("data") / "clis.toml"

_Name = Annotated[str, Meta(pattern=r"^[a-z0-9][a-z0-9._-]{0,62}\Z")]
_Command = Annotated[str, Meta(pattern=r"^[A-Za-z0-9][A-Za-z0-9._+-]{0,62}\Z")]
_Place = Annotated[str, Meta(pattern=r"^(?!(.*/)?\.\.(/|\Z))[\w.+@-]+(/[\w.+@-]+)*\Z")]


class Artifact(Struct, frozen=True, forbid_unknown_fields=True):
    url: Annotated[str, Meta(pattern=r"^https?://[^\s/@]+/\S*\Z")]
    sha256: Annotated[str, Meta(pattern=r"^[0-9a-f]{64}\Z")]
    # `binary` is the program itself; `gz`, `bz2` and `xz`, the program compressed.
    format: Literal["tar", "zip", "deb", "binary", "gz", "bz2", "xz"]
    # Each command's place in the artifact. For a single program, any name.
    commands: Annotated[dict[_Command, _Place], Meta(min_length=1)]


class ManagedCli(Struct, frozen=True, forbid_unknown_fields=True):
    name: _Name
    group: _Name
    version: str
    description: str
    check: Annotated[tuple[str, ...], Meta(min_length=1)]  # A command that must succeed, with no network.
    artifacts: Annotated[dict[str, Artifact], Meta(min_length=1)]  # By processor, such as `x86_64`.

    @property
    def commands(self) -> list[str]:
        return sorted({command for artifact in self.artifacts.values() for command in artifact.commands})


class _File(Struct, forbid_unknown_fields=True):
    cli: list[ManagedCli] = []


def load_catalog(extension: Path | None) -> dict[str, ManagedCli]:
    """By name, in the order of group and name."""
    found: dict[str, ManagedCli] = {}
    for path in filter(None, (_BUILT_IN, extension)):
        try:
            listed = msgspec.convert(tomllib.loads(path.read_text(encoding="utf-8-sig")), _File).cli
        except (OSError, ValueError, msgspec.ValidationError) as error:
            raise StartupError(f"Can't read the catalog of managed CLIs {path}: {error}") from None
        found |= {cli.name: cli for cli in listed}
    return {cli.name: cli for cli in sorted(found.values(), key=lambda cli: (cli.group, cli.name))}


def search(catalog: Mapping[str, ManagedCli], query: str, group: str) -> list[ManagedCli]:
    words = set(query.lower().split())

    def matches(cli: ManagedCli) -> bool:
        text = " ".join((cli.name, cli.group, cli.description, *cli.commands)).lower()
        return group.lower() in ("", cli.group) and all(word in text for word in words)

    return list(filter(matches, catalog.values()))
