"""Decides which Python and which Node an image must bring. A runtime is named by its version alone."""

import platform

import msgspec
from packaging.specifiers import InvalidSpecifier, SpecifierSet

from sealrun_base.errors import FailedPrecondition, invalid_field
from sealrun_base.runtime_versions import NODE_VERSIONS, PYTHON_VERSIONS
from sealrun_builder.ecosystems import Ecosystem
from sealrun_builder.recipe import BuiltImage, PackageSource, Recipe, backend_of, conda_package
from sealrun_builder.settings import BuilderSettings
from sealrun_builder.spec import Spec

_LATE_PATCH = 99  # Stands for the newest patch release, which is what the channel gives.


def _version_in(built: BuiltImage, package: str) -> str:
    """The exact version of the `python` or `nodejs` that an image brings, if it does."""
    return built.versions(PackageSource.CONDA).get(package, "")


def _has(built: BuiltImage, version: str) -> bool:
    return _version_in(built, conda_package(version)).startswith(f"{version}.")


def _default_node(settings: BuilderSettings) -> str:
    return settings.node_version if settings.node_version in NODE_VERSIONS else ""


def with_default_runtimes(recipe: Recipe, parent: BuiltImage, settings: BuilderSettings) -> Recipe:
    """A sandbox's or the base's recipe, with the operator's versions for the packages that it installs."""
    if backend_of(parent) != "local":
        return recipe
    defaults = (settings.python_version if recipe.pip else "", _default_node(settings) if recipe.npm else "")
    chosen = {conda_package(version): version for version in (*defaults, *recipe.runtimes) if version}
    return msgspec.structs.replace(recipe, runtimes=tuple(sorted(chosen.values())))


def _admits(specifier: SpecifierSet, version: str) -> bool:
    return specifier.contains(version) or specifier.contains(f"{version}.{_LATE_PATCH}")


def _runs_code_for(specifier: SpecifierSet, built: BuiltImage) -> bool:
    if backend_of(built) != "local":  # Its Python may be any that the guest runs on.
        return all(_admits(specifier, version) for version in PYTHON_VERSIONS)
    debians = built.versions(PackageSource.APT).get("python3", "").partition("-")[0]
    return specifier.contains(_version_in(built, "python") or debians or platform.python_version())


def _python_for(requires_python: str, asked: str, default: str, built: BuiltImage) -> str:
    """The version that a PEP 723 header leads to. Empty if the image's own Python will do."""
    try:
        specifier = SpecifierSet(requires_python)
    except InvalidSpecifier:
        problem = f"requires-python is {requires_python[:60]!r}, which is no specifier such as `>=3.12`"
        raise invalid_field("code", problem, "INVALID_SPEC") from None
    if not (asked or default) and _runs_code_for(specifier, built):
        return ""
    # The oldest that fits is the likeliest to have wheels for the script's pins.
    choices = [asked] if asked else [each for each in (default, *PYTHON_VERSIONS) if each]
    for version in choices:
        if _admits(specifier, version):
            return version
    offer = f"runtime_version is {asked}" if asked else f"the choice is {', '.join(PYTHON_VERSIONS)}"
    problem = f"requires-python is {requires_python[:60]!r}, and {offer}"
    raise invalid_field("code", problem, "UNKNOWN_RUNTIME_VERSION")


def missing_runtimes(
    built: BuiltImage,
    settings: BuilderSettings,
    *,
    ecosystem: Ecosystem | None,
    sandbox: Spec,
    asked: str,
    requires_python: str,
) -> tuple[str, ...]:
    """The runtimes that a step needs and its image lacks. `sandbox` is empty if the step names none."""
    wanted = (
        {conda_package(sandbox.runtime_version): sandbox.runtime_version} if sandbox.runtime_version else {}
    )
    if asked and wanted.setdefault(conda_package(asked), asked) != asked:
        message = f"The step's runtime_version is {asked}, and its sandbox's is {sandbox.runtime_version}."
        raise FailedPrecondition("RUNTIME_VERSION_MISMATCH", message)

    # A sandbox keeps the runtime that its packages were installed for, whatever the default has become.
    is_local = backend_of(built) == "local"
    takes_python = is_local and ecosystem is not Ecosystem.NPM and not sandbox.pip
    default_python = (settings.python_version or "") if takes_python else ""
    if requires_python:
        wanted["python"] = _python_for(requires_python, wanted.get("python", ""), default_python, built)
    wanted.setdefault("python", default_python)
    if is_local and ecosystem is not Ecosystem.PIP and not sandbox.npm:
        wanted.setdefault("nodejs", _default_node(settings))

    missing = tuple(sorted(version for version in wanted.values() if version and not _has(built, version)))
    if missing and not is_local:
        raise FailedPrecondition("RUNTIME_VERSION_UNAVAILABLE", refusal_at_provider(built))
    return missing


def refusal_at_provider(built: BuiltImage) -> str:
    return (
        f"The backend {backend_of(built)} has only its image's own Python and Node."
        " Leave out runtime_version and requires-python, or use the local backend."
    )
