"""Decides what an image lacks for a step's Python imports and commands. It builds nothing."""

from collections.abc import Iterable, Sequence, Set
from dataclasses import dataclass

import msgspec

from sealrun.builder.v1.builder_pb2 import Layer
from sealrun.type.v1.uses_pb2 import Uses
from sealrun_base.errors import invalid_field
from sealrun_builder.base import BaseManifest
from sealrun_builder.import_table import Importable, ImportTable
from sealrun_builder.recipe import BuiltImage, PackageSource, Recipe
from sealrun_builder.requirements import pip_name
from sealrun_builder.settings import BuilderSettings

_AT_EVERY_PROVIDER = frozenset({"curl", "jq", "ps", "pgrep", "pkill", "free"})


@dataclass(frozen=True, slots=True)
class Lack:
    """What to install, on what, and the signs by which an earlier build is known to have it all."""

    recipe: Recipe
    parent: BuiltImage
    modules: Set[str] = frozenset()
    packages: Set[tuple[PackageSource, str]] = frozenset()
    is_optional: bool = False


class FirstUse:
    def __init__(
        self, settings: BuilderSettings, base: BaseManifest, table: ImportTable, host_commands: Set[str]
    ) -> None:
        self._settings = settings
        self._base = base
        self._table = table
        self._host_commands = host_commands
        self._system_packages = {
            command: package for package, commands in base.system_commands.items() for command in commands
        }
        self._command_modules = {
            command: module for module, commands in base.python_commands.items() for command in commands
        }

    def system_packages(self, uses: Uses, image: BuiltImage) -> Lack | None:
        missing = self._missing_commands(uses, image) & self._system_packages.keys()
        of_the_base = {name for name in missing if self._system_packages[name] in self._base.system_packages}
        # The other tools are no reason to leave the host's /usr, where a script may well do without them.
        reasons = of_the_base if _shows_host(image) else missing
        if not reasons:
            return None
        is_optional = reasons <= set(uses.optional_commands)
        if _shows_host(image):
            # A Debian root takes the place of the host's /usr, so it must have the step's other commands too.
            from_host = self._host_commands & set(uses.commands)
            if is_optional and not from_host <= self._system_packages.keys():
                return None
            missing |= from_host & self._system_packages.keys()
        names = {self._system_packages[command] for command in missing}
        commands = {command for name in names for command in self._base.system_commands[name]}
        parent, pins = _for_another_python(image)
        recipe = Recipe(
            pip=pins,
            system_packages=tuple(sorted(names)),
            aliases=tuple(sorted(each for each in self._base.aliases.items() if each[0] in commands)),
        )
        signs = {(PackageSource.APT, name) for name in names}
        return Lack(recipe, parent, packages=signs, is_optional=is_optional)

    def npm_packages(self, uses: Uses, image: BuiltImage) -> Lack | None:
        """Each of the base's npm packages has a command of its own name."""
        names = self._missing_commands(uses, image) & set(self._base.npm)
        if not names:
            return None
        signs = {(PackageSource.NPM, name) for name in names}
        is_optional = names <= set(uses.optional_commands)
        return Lack(Recipe(npm=tuple(sorted(names))), image, packages=signs, is_optional=is_optional)

    def python_packages(
        self, imports: Sequence[str], uses: Uses, image: BuiltImage, *, is_bash: bool
    ) -> tuple[list[Importable], list[Importable]]:
        """Of those that the image lacks: the ones that the step needs, and the ones it may do without."""
        described = {path.partition(".")[0] for path in uses.modules}
        required = (set(imports) - described) | (set(uses.modules) - set(uses.optional_modules))
        optional = set(uses.optional_modules)
        for command in self._missing_commands(uses, image) & self._command_modules.keys():
            (optional if command in uses.optional_commands else required).add(self._command_modules[command])

        # A declared package is never asked for again, since that would replace its pin.
        declared = set(map(pip_name, image.pip_requirements))
        installed = image.versions(PackageSource.PIP)

        def is_lacking(entry: Importable) -> bool:
            # In a Python step, the base's packages are there before the step's own pip looks for them.
            if entry.package in uses.self_installed and (is_bash or not entry.is_in_base):
                return False
            is_there = entry.package in installed if entry.shares_namespace else entry.module in image.modules
            return not is_there and entry.package not in declared

        needed = set(filter(is_lacking, self._entries(required)))
        if needed:
            needed |= set(filter(is_lacking, self._with_companions(required)))
        if (count := len({each.package for each in needed})) > (limit := self._settings.max_dependencies):
            problem = f"it imports {count} packages; at most {limit} are allowed"
            raise invalid_field("code", problem, "INVALID_SPEC")
        wanted = set(filter(is_lacking, self._with_companions(required | optional))) - needed
        return sorted(needed), sorted(wanted)[:limit]

    def _entries(self, modules: Iterable[str]) -> set[Importable]:
        return set(filter(None, map(self._table.find, modules)))

    def _with_companions(self, modules: Iterable[str]) -> set[Importable]:
        entries = self._entries(modules)
        return entries | self._entries(name for entry in entries for name in entry.companions)

    def _missing_commands(self, uses: Uses, image: BuiltImage) -> set[str]:
        if not uses.commands or not self._settings.base_on_first_use:
            return set()
        # A package that has the command's name is taken to have the command, as a managed `yq` has.
        there = {
            each.name for each in image.packages if each.source is not PackageSource.PIP and not each.nested
        }
        there |= {command for name in there for command in self._base.system_commands.get(name, ())}
        if image.image.HasField("provider_image"):
            there |= _AT_EVERY_PROVIDER
        elif _shows_host(image):
            there |= self._host_commands & set(uses.commands)
        return set(uses.commands) - there


def lack_of(entries: Sequence[Importable], image: BuiltImage, *, is_optional: bool) -> Lack | None:
    if not entries:
        return None
    return Lack(
        Recipe(pip=tuple(sorted({each.requirement for each in entries}))),
        image,
        modules={each.module for each in entries if not each.shares_namespace},
        packages={(PackageSource.PIP, each.package) for each in entries if each.shares_namespace},
        is_optional=is_optional,
    )


def _shows_host(built: BuiltImage) -> bool:
    image = built.image
    return not image.HasField("provider_image") and all(each.kind != Layer.KIND_ROOT for each in image.layers)


def _for_another_python(built: BuiltImage) -> tuple[BuiltImage, tuple[str, ...]]:
    """The image without what was installed for the host's Python, and the pins that put it all back.

    A Debian root brings a Python of its own, which can't load another's compiled modules.
    """
    image = built.image
    if "python" not in image.requirements:
        return built, ()
    kept = [layer for layer in image.layers if layer.kind != Layer.KIND_PYTHON]
    image.ClearField("layers")
    image.layers.extend(kept)
    pins = {f"{name}=={version}" for name, version in built.versions(PackageSource.PIP).items()}
    bare = msgspec.structs.replace(
        built,
        packed_image=image.SerializeToString(deterministic=True),
        packages=tuple(each for each in built.packages if each.source is not PackageSource.PIP),
        modules=frozenset(),
    )
    return bare, tuple(sorted({*built.pip_requirements, *pins}))
