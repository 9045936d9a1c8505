"""A recipe as one shell command for a provider to run, and the report that it prints."""

import base64
import importlib.metadata
import re
import zlib
from pathlib import Path

import msgspec
from packaging.utils import canonicalize_name

from sealrun_base.settings import MIB
from sealrun_builder.local.failures import explain
from sealrun_builder.recipe import BuildFailed, BuiltImage, Package, PackageSource, Recipe, to_json
from sealrun_builder.requirements import pip_name, split_npm
from sealrun_net.pip_indexes import in_order, uv_config
from sealrun_net.registries import Registries, Registry

_INSTALL = Path(__file__).with_name("scripts") / "install.py"
_FETCH_CLI = Path(__file__).parents[1] / "local" / "scripts" / "fetch_cli.py"
_UNPACK = "import base64, sys, zlib; exec(zlib.decompress(base64.b64decode(sys.argv[1])))"
_REPORT_LINE = re.compile(r"sealrun-report (\w+) (\d{1,3})/(\d{1,3}) ([A-Za-z0-9+/=]{1,1000})")
_PACKED = re.compile(r"[A-Za-z0-9+/=]{200,}")
_MAX_REPORT_BYTES = 4 * MIB


def _packed(text: str) -> str:
    return base64.b64encode(zlib.compress(text.encode(), 9)).decode()


def _url(registry: Registry) -> str:
    if registry.authorization or registry.folder:
        raise BuildFailed(
            f"The registry {registry.host or 'in a folder'} can't be used at a provider, which would log its"
            " credentials and can't see the builder's folders. Set SEALRUN_PIP_INDEX_URL and"
            " SEALRUN_NPM_REGISTRY to registries that need neither."
        )
    return registry.url


def _pip_instructions(registries: Registries) -> dict[str, object]:
    indexes = in_order(registries)
    options = [
        ["--no-index", f"--find-links={_url(each.registry)}"]
        if each.is_flat
        else [f"--index-url={_url(each.registry)}"]
        for each in indexes
    ]
    return {
        "uv_config": uv_config(indexes),
        # Only for fetching uv itself, at an exact version: pip's options for each index in turn.
        "pip_indexes": options,
    }


def _npm_registries(registries: Registries) -> list[str]:
    scopes = [f"--{scope}:registry={_url(each)}" for scope, each in registries.npm_scopes.items()]
    return [f"--registry={_url(registries.npm)}", *scopes] if registries.npm else scopes


def pip_requirements(recipe: Recipe, parent: BuiltImage) -> tuple[str, ...]:
    own = set(map(pip_name, recipe.pip))
    return (*(each for each in parent.pip_requirements if pip_name(each) not in own), *recipe.pip)


def install_command(recipe: Recipe, parent: BuiltImage, registries: Registries, report_id: str = "") -> str:
    """Only fixed text and base64 reach the shell. A new `report_id` also keeps it out of layer caches."""
    instructions: dict[str, object] = {
        "report": report_id,
        "system_packages": recipe.system_packages,
        "aliases": recipe.aliases,
        "pip": pip_requirements(recipe, parent) if recipe.pip else (),
        "npm": [f"{name}@{versions}" if versions else name for name, versions in map(split_npm, recipe.npm)],
        "npm_registries": _npm_registries(registries) if recipe.npm else (),
        "clis": recipe.clis,
        "fetch_cli": _FETCH_CLI.read_text(encoding="utf-8") if recipe.clis else "",
    }
    if recipe.pip:
        instructions |= {
            "uv": f"uv=={importlib.metadata.version('uv')}",
            "pip_preferred": [f"{name}=={each}" for name, each in parent.versions(PackageSource.PIP).items()],
            **_pip_instructions(registries),
        }
    script = _packed(_INSTALL.read_text(encoding="utf-8"))
    return f"python3 -I -c '{_UNPACK}' {script} {_packed(to_json(instructions))}"


class _Report(msgspec.Struct):
    packages: list[tuple[PackageSource, str, str, tuple[str, ...], bool]] = []
    failure: tuple[PackageSource, str, str] | None = None


class ReportReader:
    """Takes the report out of a build's log, whatever the provider puts before each line."""

    def __init__(self, report_id: str) -> None:
        self._id = report_id
        self._parts: dict[int, str] = {}
        self._count = 0

    def filter_line(self, line: str) -> str | None:
        """The line as people should see it, if at all."""
        found = _REPORT_LINE.search(line)
        if found and found[1] == self._id:
            self._parts[int(found[2])] = found[4]
            self._count = int(found[3])
        return None if found else _PACKED.sub("...", line)

    def _report(self) -> _Report | None:
        try:
            packed = base64.b64decode("".join(self._parts[number] for number in range(self._count)))
            text = zlib.decompressobj().decompress(packed, _MAX_REPORT_BYTES)
            return msgspec.json.decode(text.replace(b"\\u0000", b""), type=_Report)
        except (KeyError, ValueError, zlib.error, msgspec.MsgspecError):
            return None

    def failure(self) -> BuildFailed | None:
        report = self._report()
        return explain(*report.failure) if report and report.failure else None

    def packages(self) -> set[Package]:
        if (report := self._report()) is None:
            raise BuildFailed("The provider's log of the build is incomplete, so its versions are unknown.")
        return {
            Package(
                source,
                canonicalize_name(name) if source is PackageSource.PIP else name,
                version,
                modules,
                nested,
            )
            for source, name, version, modules, nested in report.packages
        }
