"""Sandbox specs: what a user asks for, checked and in normal form. They say nothing of how it is built."""

import difflib
import re
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, replace

from sealrun_base.errors import InvalidArgument, Violation, invalid_field
from sealrun_builder import requirements
from sealrun_builder.ecosystems import Ecosystem
from sealrun_builder.requirements import MAX_LINE, BadRequirement
from sealrun_builder.settings import BuilderSettings

_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9._-]{0,62}")
_MAX_TEXT = 64 * 1024
# A lock file with hashes lists every package that is needed, and every file of each.
_MAX_HASHED = 500
_MAX_HASHES = 12_000
_HASH_LENGTH = 88  # On a line of its own.
_HASH = re.compile(r"--hash[= ]sha\d+:[0-9a-fA-F]{64}")
_COMMENT = re.compile(r"(^|\s)#.*")


@dataclass(frozen=True, slots=True)
class Spec:
    """Every list is sorted, so that equal specs compare equal."""

    pip: tuple[str, ...] = ()
    npm: tuple[str, ...] = ()
    system_packages: tuple[str, ...] = ()
    managed_clis: tuple[str, ...] = ()
    runtime_version: str = ""

    def __bool__(self) -> bool:
        return bool(self.pip or self.npm or self.system_packages or self.managed_clis or self.runtime_version)


def is_name(name: str) -> bool:
    return bool(_NAME.fullmatch(name))


def check_name(name: str, field: str = "name") -> str:
    if not is_name(name):
        rule = "must be 1 to 63 letters, digits, `.`, `_` and `-`, starting with a letter or digit"
        raise invalid_field(field, rule, "INVALID_SANDBOX_NAME")
    return name


def _lines(entries: Sequence[str]) -> Iterator[tuple[int, str]]:
    """Each line that says something, joined with those that a final backslash continues it on."""
    lines = (
        line
        for entry in entries
        for line in re.split(r"\r\n|\r|\n", entry.removesuffix("\n").removesuffix("\r"))
    )
    parts: list[str] = []
    for number, line in enumerate([*lines, ""], 1):
        text = _COMMENT.sub("", line.removeprefix("\ufeff")).strip()
        parts.append(text.removesuffix("\\").strip())
        if not text.endswith("\\"):
            if joined := " ".join(parts).strip():
                yield number - len(parts) + 1, joined
            parts = []


@dataclass(frozen=True, slots=True)
class _Problem:
    field: str
    line: int  # 0 for the list as a whole.
    reason: str


class _Reader:
    """Reads lists, and gathers all their problems before refusing."""

    def __init__(self) -> None:
        self.problems: list[_Problem] = []

    def read(
        self,
        field: str,
        entries: Sequence[str],
        limit: int,
        normal: Callable[[str], str],
        name_of: Callable[[str], str] | None = None,
    ) -> tuple[str, ...]:
        hashes = min(sum(len(_HASH.findall(entry)) for entry in entries[:_MAX_TEXT]), _MAX_HASHES)
        size = len(entries) + sum(map(len, entries)) - hashes * _HASH_LENGTH
        if size > max(_MAX_TEXT, limit * MAX_LINE):
            self.problems.append(_Problem(field, 0, f"too long; at most {limit} entries are allowed"))
            return ()
        found: dict[str, tuple[int, str]] = {}
        for number, line in _lines(entries):
            try:
                # pip's lines may have markers and hashes, so they have a limit of their own.
                if len(line) > MAX_LINE and normal is not requirements.pip_requirement:
                    raise BadRequirement(f"longer than {MAX_LINE} characters")
                entry = normal(line)
                name = name_of(entry) if name_of else entry
                first, other = found.setdefault(name, (number, entry))
                if other == name:  # The same name again, now with a version.
                    found[name] = (number, entry)
                elif entry not in (other, name):
                    raise BadRequirement(f"line {first} asks for another version of it")
            except BadRequirement as refusal:
                self.problems.append(_Problem(field, number, str(refusal)))
        hashed = sum(" --hash=" in name for name in found)
        if (count := len(found) - hashed) > limit:
            self.problems.append(_Problem(field, 0, f"{count} entries; at most {limit} are allowed"))
        if hashed > _MAX_HASHED:
            reason = f"{hashed} entries with hashes; at most {_MAX_HASHED} are allowed"
            self.problems.append(_Problem(field, 0, reason))
        return tuple(sorted(entry for _, entry in found.values()))

    def finish(self) -> None:
        """Lines aren't quoted, since a URL may hold a password. Those with one reason are told together."""
        grouped: dict[tuple[str, str], list[int]] = {}
        for problem in self.problems:
            grouped.setdefault((problem.field, problem.reason), []).append(problem.line)
        if not grouped:
            return
        told = []
        for (field, reason), lines in grouped.items():
            noun = "lines" if len(lines) > 1 else "line"
            place = f" {noun} {', '.join(map(str, lines))}" if lines[0] else ""
            told.append(f"{field}{place}: {reason}")
        violations = [
            Violation(each.field, f"line {each.line}: {each.reason}" if each.line else each.reason)
            for each in self.problems[:200]
        ]
        raise InvalidArgument("INVALID_SPEC", "; ".join(told), violations=violations)


def _catalog_name(catalog: Collection[str]) -> Callable[[str], str]:
    def normal(line: str) -> str:
        if line.lower() in catalog:
            return line.lower()
        near = [name for name in catalog if name.startswith(line.lower())]
        near = near or difflib.get_close_matches(line.lower(), catalog, 1)
        raise BadRequirement("not in the catalog" + (f" (did you mean `{near[0]}`?)" if near else ""))

    return normal


def parse_spec(
    settings: BuilderSettings,
    ecosystem: Ecosystem,
    dependencies: Sequence[str],
    system_packages: Sequence[str] = (),
    managed_clis: Sequence[str] = (),
    catalog: Collection[str] = (),
) -> Spec:
    """Raises InvalidArgument with every offending line."""
    reader = _Reader()
    pip: tuple[str, ...] = ()
    npm: tuple[str, ...] = ()
    limit = settings.max_dependencies
    if ecosystem is Ecosystem.PIP:  # pip joins several lines about one package.
        pip = reader.read("dependencies", dependencies, limit, requirements.pip_requirement)
    else:
        npm = reader.read(
            "dependencies", dependencies, limit, requirements.npm_requirement, requirements.npm_name
        )
    system = reader.read(
        "system_packages",
        system_packages,
        settings.max_system_packages,
        requirements.debian_package,
        lambda package: package.partition("=")[0],
    )
    clis = reader.read("managed_clis", managed_clis, settings.max_managed_clis, _catalog_name(catalog))
    reader.finish()
    return Spec(pip, npm, system, clis)


def with_script_dependencies(settings: BuilderSettings, spec: Spec, dependencies: Sequence[str]) -> Spec:
    """Add those of the code's inline metadata. Where both name a package, the step's own line wins."""
    reader = _Reader()
    field = "the `# /// script` block's dependencies"
    listed = reader.read(field, dependencies, settings.max_dependencies, requirements.pip_requirement)
    reader.finish()
    declared = set(map(requirements.pip_name, spec.pip))
    added = [each for each in listed if requirements.pip_name(each) not in declared]
    return replace(spec, pip=tuple(sorted([*spec.pip, *added])))
