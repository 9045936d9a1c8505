"""The dependencies of a `pyproject.toml`: those of `[project]`, or else Poetry's own table."""

import re
import tomllib
from typing import Any

import msgspec
from packaging.utils import canonicalize_name
from packaging.version import Version

from sealrun_cli.failure import BadInput, note


class _Project(msgspec.Struct, rename="kebab"):
    dependencies: list[str] | None = None
    dynamic: list[str] = []
    requires_python: str = ""


class _PoetryDependency(msgspec.Struct, rename="kebab"):
    version: str = "*"
    extras: list[str] = []
    markers: str = ""
    python: str = ""
    platform: str = ""
    optional: bool = False


class _Poetry(msgspec.Struct):
    dependencies: dict[str, str | dict[str, Any] | list[dict[str, Any]]] = {}


class _Uv(msgspec.Struct):
    sources: dict[str, object] = {}


class _Tools(msgspec.Struct):
    poetry: _Poetry = msgspec.field(default_factory=_Poetry)
    uv: _Uv = msgspec.field(default_factory=_Uv)


class _Pyproject(msgspec.Struct):
    project: _Project | None = None
    tool: _Tools = msgspec.field(default_factory=_Tools)


_OTHER_SOURCES = frozenset({"git", "path", "url", "file", "source"})
_BOUND = re.compile(r"(\^|~=|~|[<>]=?|[=!]?=)?\s*(\d[\w.*+!-]*|\*)")


def pyproject_dependencies(text: str, origin: str) -> list[str]:
    """Optional dependencies and groups are left out, as `pip install .` leaves them out."""
    try:
        return _dependencies(msgspec.convert(tomllib.loads(text), _Pyproject), origin)
    except (ValueError, msgspec.ValidationError) as error:
        raise BadInput(f"Can't read the dependencies of {origin}: {error}.") from None


def _dependencies(pyproject: _Pyproject, origin: str) -> list[str]:
    project = pyproject.project
    poetry = {
        name: given if isinstance(given, list) else [{"version": given} if isinstance(given, str) else given]
        for name, given in pyproject.tool.poetry.dependencies.items()
    }
    pythons = [str(each.get("version", "")) for each in poetry.pop("python", [])]
    if project and project.dependencies is not None:
        lines = project.dependencies
    elif poetry or pythons:
        lines = [line for name, choices in poetry.items() for line in _poetry_lines(name, choices)]
    elif project is None:
        raise ValueError("it has neither [project] nor [tool.poetry.dependencies]")
    elif "dependencies" in project.dynamic:
        raise ValueError("they are dynamic, so give the requirements file that they come from")
    else:
        lines = []

    # The registry's package of the same name may be somebody else's.
    elsewhere = [
        name for name, choices in poetry.items() if any(_OTHER_SOURCES & set(each) for each in choices)
    ]
    wanted = {canonicalize_name(re.split(r"[^\w.-]", line.strip())[0]) for line in lines}
    for name in (*elsewhere, *pyproject.tool.uv.sources):
        if canonicalize_name(name) in wanted:
            raise ValueError(f"{name} has a source of its own, but only the server's registry is used")
    if python := (project.requires_python if project else "") or ", ".join(pythons):
        note(f"{origin} asks for Python {python}, which only --runtime-version chooses.")
    return lines


def _poetry_lines(name: str, choices: list[dict[str, Any]]) -> list[str]:
    lines = []
    for choice in msgspec.convert(choices, list[_PoetryDependency]):
        markers = [f"({choice.markers})"] if choice.markers else []
        if choice.platform:
            markers.append(f'sys_platform == "{choice.platform}"')
        for operator, version in _poetry_bounds(choice.python):
            variable = "python_full_version" if version.count(".") > 1 else "python_version"
            markers.append(f'{variable} {operator} "{version}"')
        line = name + (f"[{','.join(choice.extras)}]" if choice.extras else "")
        line += ",".join(map("".join, _poetry_bounds(choice.version)))
        if not choice.optional:
            lines.append(f"{line}; {' and '.join(markers)}" if markers else line)
    return lines


def _poetry_bounds(constraint: str) -> list[tuple[str, str]]:
    """Each operator and version, in pip's terms. Poetry has npm's `^` and `~`."""
    if _BOUND.sub("", constraint).strip(", "):
        raise ValueError(f"pip has no equivalent of the constraint {constraint!r}")
    bounds = []
    for operator, version in _BOUND.findall(constraint):
        if operator in ("^", "~"):
            release = Version(version).release
            first_not_zero = next((at for at, number in enumerate(release) if number), len(release) - 1)
            raised = first_not_zero if operator == "^" else min(1, len(release) - 1)
            above = ".".join(map(str, (*release[:raised], release[raised] + 1)))
            bounds += [(">=", version), ("<", above)]
        elif version != "*":
            bounds.append(("==" if operator in ("", "=") else operator, version))
    return bounds
