"""The Function base's manifest, `data/base.toml`."""

import tomllib
from collections.abc import Iterable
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

    @property
    def recipe(self) -> Recipe:
        return Recipe(
            pip=tuple(sorted(self.python)),
            npm=self.npm,
            system_packages=self.system_packages,
            aliases=tuple(sorted(self.aliases.items())),
            is_base=True,
        )

    def _packages(self, modules: Iterable[str]) -> dict[str, BasePackage]:
        wanted = set(modules)
        return {name: each for name, each in self.python.items() if wanted.intersection(each.modules)}

    def modules_for(self, imports: Iterable[str]) -> tuple[set[str], set[str]]:
        """The main module of each base package that is imported, and their companions."""
        packages = self._packages(imports).values()
        return {each.modules[0] for each in packages}, {name for each in packages for name in each.companions}

    def requirements_for(self, modules: Iterable[str]) -> tuple[str, ...]:
        return tuple(sorted(self._packages(modules)))


@cache
def load_base() -> BaseManifest:
    text = (Path(__file__).with_name("data") / "base.toml").read_text(encoding="utf-8")
    return msgspec.convert(tomllib.loads(text), BaseManifest)
