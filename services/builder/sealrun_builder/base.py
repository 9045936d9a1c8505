"""The Function base's manifest, `data/base.toml`."""

import tomllib
from functools import cache
from pathlib import Path

import msgspec
from msgspec import Struct

from sealrun_builder.recipe import Recipe


class BasePackage(Struct, frozen=True, forbid_unknown_fields=True):
    modules: tuple[str, ...]
    companions: tuple[str, ...] = ()


class BaseManifest(Struct, frozen=True, forbid_unknown_fields=True):
    python: dict[str, BasePackage]  # By requirement.
    npm: tuple[str, ...]
    system_packages: tuple[str, ...]
    aliases: dict[str, str]
    commands: tuple[str, ...]
    preload: tuple[str, ...]
    system_commands: dict[str, tuple[str, ...]] = {}  # By Debian package.
    python_commands: dict[str, tuple[str, ...]] = {}  # By module.

    @property
    def recipe(self) -> Recipe:
        return Recipe(
            pip=tuple(sorted(self.python)),
            npm=self.npm,
            system_packages=self.system_packages,
            aliases=tuple(sorted(self.aliases.items())),
            is_base=True,
        )


@cache
def load_base() -> BaseManifest:
    text = (Path(__file__).with_name("data") / "base.toml").read_text(encoding="utf-8")
    return msgspec.convert(tomllib.loads(text), BaseManifest)
