"""Finds a step's image. Each stage adds to the one before, and is skipped if it has nothing to add:

the base or the default image -> the sandbox -> the commands that the code runs -> its runtime
-> the step's dependencies -> what its code imports -> what it may do without.

So steps that declare the same dependencies share them, whatever each imports.
"""

import contextlib
import functools
from collections import deque
from collections.abc import AsyncGenerator, Awaitable, Callable, Sequence
from dataclasses import dataclass, replace

from sealrun.type.v1.uses_pb2 import Uses
from sealrun_base.blobs import BlobStore
from sealrun_base.errors import DataLoss, FailedPrecondition, invalid_field
from sealrun_builder.builds import Build, Builds, State
from sealrun_builder.detection import detect_packages
from sealrun_builder.ecosystems import Ecosystem
from sealrun_builder.first_use import FirstUse, Lack, lack_of
from sealrun_builder.import_table import Importable
from sealrun_builder.npm_locks import read_npm_lock
from sealrun_builder.pins import npm_pins, pip_pins
from sealrun_builder.providers.image_builder import ProviderImageBuilder
from sealrun_builder.providers.images import PLAIN
from sealrun_builder.recipe import BuiltImage, Recipe, backend_of
from sealrun_builder.requirements import npm_name, split_hashes
from sealrun_builder.runtimes import missing_runtimes
from sealrun_builder.sandboxes import Sandbox, Sandboxes
from sealrun_builder.settings import BuilderSettings
from sealrun_builder.spec import Spec, parse_spec, with_script_dependencies
from sealrun_sandbox.images.layers import is_intact

_MAX_IMPORTS = 1000


@dataclass(frozen=True, slots=True)
class Needs:
    """What a step asks of its image."""

    ecosystem: Ecosystem | None  # None for Bash, which takes either.
    sandbox: str
    dependencies: Sequence[str]
    imports: Sequence[str]
    uses: Uses
    wait: bool
    backend: str = ""
    verify: bool = False  # A runner couldn't unpack an earlier answer.
    runtime_version: str = ""
    npm_lock: str = ""


@dataclass(frozen=True, slots=True)
class _Addition:
    """The build that adds one stage to the image."""

    build: Build
    is_optional: bool = False  # The step can do without it, so its failure is not the step's.
    fallbacks: Sequence["_Stage"] = ()  # Tried in its place if it is optional and fails.


_Stage = Callable[[str, Needs, Spec, BuiltImage], Awaitable[_Addition | None]]


def not_ready(subject: str, reason: str, build: Build) -> FailedPrecondition:
    details = {"state": build.state.name, "build_id": build.id}
    if build.failure is None:
        return FailedPrecondition(reason, f"{subject} is {build.state.title()}, not Ready.", metadata=details)
    details |= {"kind": build.failure.kind.name, "package": build.failure.package}
    message = f"{subject} is Failed. {build.failure.message} The build {build.id} has the log."
    return FailedPrecondition("BUILD_FAILED", message, metadata=details)


def _damaged(sandbox: Sandbox | None) -> DataLoss:
    subject = "the Function base"
    cure = "`sealrun sandboxes build-base --rebuild`"
    if sandbox and sandbox.spec:
        subject = f"the sandbox {sandbox.name!r}"
        cure = f"`sealrun sandboxes rebuild {sandbox.name}`"
    return DataLoss("IMAGE_DAMAGED", f"The blob store has lost part of {subject}. Run {cure}.")


class ImageResolver:
    def __init__(
        self,
        settings: BuilderSettings,
        builds: Builds,
        sandboxes: Sandboxes,
        first_use: FirstUse,
        providers: ProviderImageBuilder,
        blobs: BlobStore,
    ) -> None:
        self._providers = providers
        self._blobs = blobs
        self._settings = settings
        self._builds = builds
        self._sandboxes = sandboxes
        self._first_use = first_use

    async def resolve(self, tenant: str, needs: Needs) -> AsyncGenerator[str | BuiltImage, None]:
        """Yield progress, in whole lines, and last the image."""
        if len(needs.imports) > _MAX_IMPORTS:
            raise invalid_field("imports", f"at most {_MAX_IMPORTS} are allowed")
        sandbox = await self._sandbox(tenant, needs)
        ecosystem = needs.ecosystem or (sandbox.ecosystem if sandbox else Ecosystem.PIP)
        spec = self._declared(ecosystem, needs)

        while sandbox and sandbox.built is None:
            if sandbox.state is State.FAILED or not needs.wait:
                raise not_ready(f"The sandbox {sandbox.name!r}", "SANDBOX_NOT_READY", sandbox.build)
            async for event in self._follow(tenant, sandbox.build):
                if isinstance(event, str):
                    yield event
            sandbox = await self._sandbox(tenant, needs)  # It may have been changed or deleted meanwhile.
        built = sandbox.built if sandbox and sandbox.spec else None
        built = built or await self._sandboxes.base_image(tenant, needs.backend)
        intact: set[str] = set()
        if needs.verify and not await self._is_whole(tenant, built, intact):
            raise _damaged(sandbox)

        stages: deque[_Stage] = deque(
            [
                self._for_backend,
                self._for_system_commands,
                self._for_runtimes,
                self._for_dependencies,
                self._for_npm_commands,
                self._for_imports,
                self._for_optional_imports,
                self._for_machine,
            ]
        )
        while stages:
            stage = stages.popleft()
            addition = await stage(tenant, needs, spec, built)
            while needs.verify and addition and addition.build.built:
                if await self._is_whole(tenant, addition.build.built, intact):
                    break
                await self._builds.forget(tenant, addition.build.built)
                addition = await stage(tenant, needs, spec, built)
            if addition is None:
                continue
            async for event in self._follow(tenant, addition.build):
                if isinstance(event, str):
                    yield event
                elif event.built:
                    built = event.built
                elif not addition.is_optional:
                    raise not_ready(f"The image with {event.summary}", "BUILD_FAILED", event)
                elif addition.fallbacks:
                    stages.extendleft(reversed(addition.fallbacks))
                else:
                    yield f"Going on without {event.summary}. The build {event.id} has the log.\n"
        yield built

    async def pins(self, tenant: str, needs: Needs, built: BuiltImage) -> list[str]:
        spec = self._declared(needs.ecosystem or Ecosystem.PIP, needs)
        if needs.ecosystem is Ecosystem.NPM:
            found = npm_pins(spec, needs.imports, built)
        else:
            found = pip_pins(
                spec, needs.imports, built, await self._sandboxes.base_image(tenant, needs.backend)
            )
        hashed = [each for each in found if split_hashes(each)[1]]  # These have a limit of their own.
        return [*hashed, *[each for each in found if each not in hashed][: self._settings.max_dependencies]]

    def _declared(self, ecosystem: Ecosystem, needs: Needs) -> Spec:
        spec = parse_spec(self._settings, ecosystem, needs.dependencies)
        if needs.uses.dependencies:
            return with_script_dependencies(self._settings, spec, needs.uses.dependencies)
        return spec

    async def npm_lock(self, tenant: str, needs: Needs, built: BuiltImage) -> str:
        return await read_npm_lock(self._blobs, tenant, built) if needs.ecosystem is Ecosystem.NPM else ""

    async def _is_whole(self, tenant: str, built: BuiltImage, intact: set[str]) -> bool:
        """`intact` gathers the digests that need no second reading."""
        for layer in built.image.layers:
            if layer.digest not in intact and not await is_intact(self._blobs, tenant, layer):
                return False
            intact.add(layer.digest)
        return True

    async def _sandbox(self, tenant: str, needs: Needs) -> Sandbox | None:
        if not needs.sandbox:
            return None
        sandbox = await self._sandboxes.get(tenant, needs.sandbox)
        if needs.ecosystem and needs.ecosystem is not sandbox.ecosystem:
            message = (
                f"The sandbox {sandbox.name!r} is for {sandbox.ecosystem.language_title} and Bash steps,"
                f" not {needs.ecosystem.language_title}."
            )
            raise FailedPrecondition("SANDBOX_LANGUAGE_MISMATCH", message)
        return sandbox

    async def _for_backend(
        self, tenant: str, needs: Needs, spec: Spec, parent: BuiltImage
    ) -> _Addition | None:
        """A sandbox that was built for another backend is built again."""
        if not needs.sandbox:
            return None
        if backend_of(parent) == backend_of(await self._providers.empty(tenant, needs.backend)):
            return None
        sandbox = await self._sandboxes.get(tenant, needs.sandbox)
        recipe = self._sandboxes.recipe(sandbox.spec)
        base_image = await self._sandboxes.base_image(tenant, needs.backend)
        return _Addition(await self._builds.ensure(tenant, recipe, base_image))

    async def _for_runtimes(
        self, tenant: str, needs: Needs, spec: Spec, parent: BuiltImage
    ) -> _Addition | None:
        sandbox = await self._sandbox(tenant, needs)
        missing = missing_runtimes(
            parent,
            self._settings,
            ecosystem=needs.ecosystem,
            sandbox=sandbox.spec if sandbox else Spec(),
            asked=needs.runtime_version,
            requires_python=needs.uses.requires_python,
        )
        if not missing:
            return None
        return _Addition(await self._builds.ensure(tenant, Recipe(runtimes=missing), parent))

    async def _for_dependencies(
        self, tenant: str, needs: Needs, spec: Spec, parent: BuiltImage
    ) -> _Addition | None:
        if not spec:
            return None
        recipe = Recipe(spec.pip, spec.npm, npm_lock=needs.npm_lock)
        return _Addition(await self._builds.ensure(tenant, recipe, parent))

    async def _for_imports(
        self, tenant: str, needs: Needs, spec: Spec, parent: BuiltImage
    ) -> _Addition | None:
        """Add the npm packages, or the packages of the import table, that the code imports."""
        if needs.ecosystem is Ecosystem.NPM:
            declared = set(map(npm_name, spec.npm))
            found = detect_packages(needs.imports, declared, parent.npm_names, self._settings)
            if not found:
                return None
            return _Addition(await self._builds.ensure(tenant, Recipe(npm=found), parent))
        needed, _ = self._python_packages(needs, parent)
        return await self._supply(tenant, lack_of(needed, parent, is_optional=False))

    async def _for_optional_imports(
        self, tenant: str, needs: Needs, spec: Spec, parent: BuiltImage, only: Importable | None = None
    ) -> _Addition | None:
        """If they can't all be installed together, each is tried alone."""
        if needs.ecosystem is Ecosystem.NPM:
            return None
        _, wanted = self._python_packages(needs, parent)
        wanted = [each for each in wanted if only in (None, each)]
        addition = await self._supply(tenant, lack_of(wanted, parent, is_optional=True))
        if addition is None or len(wanted) == 1:
            return addition
        fallbacks = [functools.partial(self._for_optional_imports, only=each) for each in wanted]
        return replace(addition, fallbacks=fallbacks)

    def _python_packages(self, needs: Needs, parent: BuiltImage) -> tuple[list[Importable], list[Importable]]:
        is_bash = needs.ecosystem is None
        return self._first_use.python_packages(needs.imports, needs.uses, parent, is_bash=is_bash)

    async def _for_system_commands(
        self, tenant: str, needs: Needs, spec: Spec, parent: BuiltImage
    ) -> _Addition | None:
        return await self._supply(tenant, self._first_use.system_packages(needs.uses, parent))

    async def _for_npm_commands(
        self, tenant: str, needs: Needs, spec: Spec, parent: BuiltImage
    ) -> _Addition | None:
        return await self._supply(tenant, self._first_use.npm_packages(needs.uses, parent))

    async def _supply(self, tenant: str, lack: Lack | None) -> _Addition | None:
        """Any earlier first-use build on the same parent will do, if it has all that is lacking."""
        if lack is None:
            return None
        build = await self._builds.find_shared(tenant, lack.parent, lack.modules, lack.packages)
        if build is None:
            build = await self._builds.ensure(tenant, lack.recipe, lack.parent, shared=True)
        return _Addition(build, lack.is_optional)

    async def _for_machine(
        self, tenant: str, needs: Needs, spec: Spec, parent: BuiltImage
    ) -> _Addition | None:
        """A provider's machine needs an image of ours, even if the step needs no packages."""
        if not self._providers.lacks_image(parent):
            return None
        return _Addition(await self._builds.ensure(tenant, PLAIN, parent))

    async def _follow(self, tenant: str, build: Build) -> AsyncGenerator[str | Build, None]:
        """Progress, and last the build once it is Ready or Failed."""
        if build.state in (State.READY, State.FAILED):
            yield build
            return
        async with contextlib.aclosing(self._builds.watch(tenant, build.id)) as events:
            async for event in events:
                if isinstance(event, Build) and event.state in (State.QUEUED, State.BUILDING):
                    yield f"{event.state.title()}: {event.summary}\n"
                else:
                    yield event
