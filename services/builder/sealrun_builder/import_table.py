"""Which pip package each Python import stands for. A name that isn't listed is never guessed."""

import re
import tomllib
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

from packaging.utils import canonicalize_name

from sealrun_base.errors import StartupError
from sealrun_builder.base import BaseManifest, load_base
from sealrun_builder.requirements import BadRequirement, pip_name, pip_requirement
from sealrun_builder.settings import BuilderSettings

_BUILT_IN = Path(__file__).with_name("data") / "imports.toml"
_MODULE = re.compile(r"[A-Za-z]\w*(\.\w+){0,3}", re.ASCII)
# As their own documentation writes them.
_SPELLINGS = {"pyyaml": "PyYAML", "pyjwt": "PyJWT", "pillow": "Pillow", "pygithub": "PyGithub"}


@dataclass(frozen=True, slots=True, order=True)
class Importable:
    requirement: str
    module: str  # The package's main one.
    companions: tuple[str, ...] = ()  # Modules that always come with it.
    is_in_base: bool = False

    @property
    def package(self) -> str:
        return pip_name(self.requirement)

    @property
    def shares_namespace(self) -> bool:
        """If so, an image that has its top-level module may still lack it."""
        return "." in self.module


@dataclass(frozen=True, slots=True)
class ImportTable:
    entries: Mapping[str, Importable]  # By module.

    def find(self, path: str) -> Importable | None:
        """The entry for a dotted path, or for the nearest package above it."""
        while path and path not in self.entries:
            path = path.rpartition(".")[0]
        return self.entries.get(path)


@cache
def _built_in() -> dict[str, str]:
    return tomllib.loads(_BUILT_IN.read_text(encoding="utf-8"))


def _flattened(table: Mapping[str, object], prefix: str = "") -> dict[str, object]:
    """To TOML, a dotted key without quotes is a table in a table."""
    flat: dict[str, object] = {}
    for key, value in table.items():
        flat |= _flattened(value, f"{prefix}{key}.") if isinstance(value, dict) else {prefix + key: value}
    return flat


def _read_operators_table(path: Path) -> dict[str, str | None]:
    """None for a module that is taken out."""
    try:
        given = _flattened(tomllib.loads(path.read_text(encoding="utf-8-sig")))
    except (OSError, ValueError) as error:
        raise StartupError(f"SEALRUN_IMPORT_TABLE: {path} can't be read: {error}") from None
    found: dict[str, str | None] = {}
    for module, value in given.items():
        try:
            if not _MODULE.fullmatch(module):
                raise BadRequirement("not a module's name")
            if value is not False and not isinstance(value, str):
                raise BadRequirement("the value must be a pip requirement, or false")
            found[module] = pip_requirement(value) if isinstance(value, str) else None
        except BadRequirement as refusal:
            raise StartupError(f"SEALRUN_IMPORT_TABLE: {module!r} in {path}: {refusal}.") from None
    return found


def load_import_table(base: BaseManifest, settings: BuilderSettings) -> ImportTable:
    """The entries that the operator's settings allow."""
    entries = {module: Importable(requirement, module) for module, requirement in _built_in().items()}
    for requirement, package in base.python.items():
        entry = Importable(requirement, package.modules[0], package.companions, is_in_base=True)
        entries |= dict.fromkeys(package.modules, entry)
    if settings.import_table is not None:
        for module, replacement in _read_operators_table(settings.import_table).items():
            old = entries.pop(module, None)
            if replacement is not None:
                entries[module] = (
                    replace(old, requirement=replacement) if old else Importable(replacement, module)
                )

    only = set(map(canonicalize_name, re.findall(r"[^\s,]+", settings.auto_install_only or "")))

    def is_allowed(entry: Importable) -> bool:
        if entry.is_in_base:
            return settings.base_on_first_use
        return settings.auto_install and (settings.auto_install_only is None or entry.package in only)

    return ImportTable({module: entry for module, entry in entries.items() if is_allowed(entry)})


def package_meant_by(name: str) -> str | None:
    """The package to ask for, if the name is only that of its module."""
    in_base = {module: each for each, package in load_base().python.items() for module in package.modules}
    for module, requirement in (_built_in() | in_base).items():
        if canonicalize_name(module) == name and pip_name(requirement) != name:
            return _SPELLINGS.get(pip_name(requirement), pip_name(requirement))
    return None
