"""What to install, and what came of it. Nothing here says how an image is made.

These are stored as JSON: add fields only with defaults, and raise `FORMAT` when an equal recipe would
give a different image.
"""

import hashlib
from collections.abc import Mapping
from enum import StrEnum

import msgspec
from msgspec import Struct

from sealrun.builder.v1.builder_pb2 import Image
from sealrun_base.runtime_versions import PYTHON_VERSIONS
from sealrun_builder.catalog import ManagedCli
from sealrun_builder.requirements import split_hashes
from sealrun_builder.spec import Spec
from sealrun_sandbox.images.layout import DEFAULT_IMAGE_ID

FORMAT = 1
_SUMMARY_LENGTH = 200


def conda_package(version: str) -> str:
    """The package that a runtime's version is of."""
    return "python" if version in PYTHON_VERSIONS else "nodejs"


def runtime_title(version: str) -> str:
    return f"Python {version}" if version in PYTHON_VERSIONS else f"Node {version}"


class Recipe(Struct, frozen=True, omit_defaults=True):
    pip: tuple[str, ...] = ()
    npm: tuple[str, ...] = ()
    system_packages: tuple[str, ...] = ()
    clis: tuple[ManagedCli, ...] = ()
    aliases: tuple[tuple[str, str], ...] = ()  # Renamed commands: the usual name, then Debian's.
    is_base: bool = False  # Its versions give way to those of any image on top.
    runtimes: tuple[str, ...] = ()  # A version of Python, one of Node, or both.
    npm_lock: str = ""  # A package-lock.json, which then decides every npm package of the image.

    @classmethod
    def of(cls, spec: Spec, catalog: Mapping[str, ManagedCli]) -> "Recipe":
        return cls(
            pip=spec.pip,
            npm=spec.npm,
            system_packages=spec.system_packages,
            clis=tuple(catalog[name] for name in spec.managed_clis),
            runtimes=(spec.runtime_version,) if spec.runtime_version else (),
        )

    def __bool__(self) -> bool:
        return bool(self.pip or self.npm or self.system_packages or self.clis or self.runtimes)

    @property
    def summary(self) -> str:
        if self.is_base:
            return "the Function base"
        pip = (split_hashes(each)[0] for each in self.pip)
        clis = (cli.name for cli in self.clis)
        text = ", ".join((*map(runtime_title, self.runtimes), *pip, *self.npm, *self.system_packages, *clis))
        return text[: _SUMMARY_LENGTH - 3] + "..." if len(text) > _SUMMARY_LENGTH else text or "nothing"


class PackageSource(StrEnum):
    PIP = "pip"
    NPM = "npm"
    APT = "apt"
    MANAGED_CLI = "managed_cli"
    CONDA = "conda"


class Package(Struct, frozen=True, order=True):
    source: PackageSource
    name: str
    version: str
    modules: tuple[str, ...] = ()  # The top-level modules of a Python package.
    nested: bool = False  # An npm package that only another package can import.


class BuiltImage(Struct, frozen=True):
    """A ready image, and what those that add to it must know. With no fields, the default image."""

    packed_image: bytes = Image(id=DEFAULT_IMAGE_ID).SerializeToString()
    packages: tuple[Package, ...] = ()  # The lock.
    pip_requirements: tuple[str, ...] = ()  # What users asked for, which images on top go on honouring.
    modules: frozenset[str] = frozenset()  # Python modules whose versions are known to fit together.
    npm_names: frozenset[str] = frozenset()  # Asked for by name, unlike what they brought along.
    provider_commands: tuple[str, ...] = ()  # Those that make it at a provider, its parents' first.

    @property
    def image(self) -> Image:
        return Image.FromString(self.packed_image)

    def versions(self, source: PackageSource) -> dict[str, str]:
        return {each.name: each.version for each in self.packages if each.source is source}


class FailureKind(StrEnum):
    NO_SUCH_PACKAGE = "no_such_package"
    NO_MATCHING_VERSION = "no_matching_version"
    CONFLICT = "conflict"
    RATE_LIMITED = "rate_limited"
    TIMED_OUT = "timed_out"
    OTHER = "other"


class Failure(Struct, frozen=True):
    kind: FailureKind
    message: str
    package: str = ""


class BuildFailed(Exception):
    def __init__(self, message: str, kind: FailureKind = FailureKind.OTHER, package: str = "") -> None:
        super().__init__(message)
        self.failure = Failure(kind, message.replace("\0", "")[:1000], package.replace("\0", "")[:256])


def digest_of(*parts: object) -> str:
    return hashlib.sha256(msgspec.json.encode([FORMAT, *parts], order="deterministic")).hexdigest()


def to_json(value: object) -> str:
    return msgspec.json.encode(value, order="deterministic").decode()


def backend_of(built: BuiltImage) -> str:
    return built.image.provider_image.provider or "local"
