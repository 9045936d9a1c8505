"""The `Maker` for every backend: it builds at the order's provider, or else hands the order on."""

import asyncio
import contextlib
import logging
import secrets
from collections.abc import Sequence

import msgspec

from sealrun.builder.v1.builder_pb2 import ProviderImage
from sealrun_base.errors import FailedPrecondition, StartupError
from sealrun_builder.base import BaseManifest
from sealrun_builder.making import Maker, Order
from sealrun_builder.providers.commands import ReportReader, install_command, pip_requirements
from sealrun_builder.providers.products import PLAIN, backend_of, empty_product, hold_of, with_image
from sealrun_builder.providers.service import ImageService, QuotaReached
from sealrun_builder.providers.settings import ProviderBuildSettings
from sealrun_builder.recipe import BuildFailed, FailureKind, Package, Product, Recipe, Source
from sealrun_builder.requirements import npm_name, pip_name
from sealrun_builder.settings import BuilderSettings
from sealrun_builder.tenants import Tenants
from sealrun_net.registries import Registries, find_registries
from sealrun_sandbox.providers.failures import ProviderFailure, Trouble
from sealrun_sandbox.providers.settings import TITLES, provider_key

_TIDY_SECONDS = 10
_log = logging.getLogger(__name__)


class ProviderMaker:
    def __init__(self, local: Maker, settings: BuilderSettings, base: BaseManifest, tenants: Tenants) -> None:
        self._local, self._settings, self._base, self._tenants = local, settings, base, tenants
        self._own = ProviderBuildSettings(data_dir=settings.data_dir)
        self._services: dict[str, ImageService] = {}
        self._registries: Registries | None = None

    async def empty(self, tenant: str, backend: str = "") -> Product:
        """What a backend's images add to; by default, the tenant's backend's."""
        backend = backend or await self._tenants.backend(tenant) or self._own.backend
        if backend != "local" and backend not in TITLES:
            message = f"There is no backend {backend[:63]!r}; choose local, {' or '.join(TITLES)}."
            raise FailedPrecondition("BACKEND_UNAVAILABLE", message)
        return self._empty(backend)

    def _empty(self, backend: str) -> Product:
        return empty_product(backend, self._own.provider_base_image, self._installs_at_run(backend))

    def lacks_image(self, product: Product) -> bool:
        """Whether steps would get a provider's own default, which may have any Python and any size."""
        backend = backend_of(product)
        return backend != "local" and product == self._empty(backend) and not self._own.own_image(backend)

    def _installs_at_run(self, backend: str) -> bool:
        return backend == "daytona" and self._own.daytona_install == "run"

    def _service(self, provider: str) -> ImageService:
        if provider not in self._services:
            key = provider_key(provider, self._own)
            if provider == "e2b":
                from sealrun_builder.providers.e2b import E2BTemplates

                self._services[provider] = E2BTemplates(key, self._own)
            else:
                from sealrun_builder.providers.daytona import DaytonaImages

                self._services[provider] = DaytonaImages(key, self._own)
        return self._services[provider]

    async def platform(self) -> str:
        return await self._local.platform()

    async def make(self, order: Order) -> Product:
        provider = backend_of(order.parent)
        if provider == "local":
            return await self._local.make(order)
        if self._installs_at_run(provider) and order.recipe != PLAIN:
            return await self._left_to_the_run(order)
        try:
            return await self._build(order, provider)
        except QuotaReached:
            order.attempt.log(f"{TITLES[provider]}'s quota of images is reached.")
            return order.parent if order.recipe == PLAIN else await self._left_to_the_run(order)
        except StartupError as error:
            raise BuildFailed(str(error)) from None
        except ProviderFailure as failure:
            limited = failure.trouble is Trouble.RATE_LIMIT
            raise BuildFailed(
                str(failure), FailureKind.RATE_LIMITED if limited else FailureKind.OTHER
            ) from None

    async def _command(self, recipe: Recipe, parent: Product, report_id: str = "") -> str:
        self._registries = self._registries or await asyncio.to_thread(find_registries, self._settings)
        return install_command(recipe, parent, self._registries, report_id)

    async def _build(self, order: Order, provider: str) -> Product:
        """An image repeats its parent's commands, which the provider has cached, and so stands alone."""
        service, report_id = self._service(provider), secrets.token_hex(10)
        name, reader = f"sealrun-{report_id}", ReportReader(report_id)
        before = order.parent.provider_commands or (await self._command(Recipe(), order.parent),)
        commands = (*before, await self._command(order.recipe, order.parent, report_id))

        def log(line: str) -> None:
            if (shown := reader.sift(line)) is not None:
                order.attempt.log(shown)

        await order.attempt.hold_layer(hold_of(provider, name))
        order.attempt.log(f"Building {name} on {TITLES[provider]}.")
        try:
            if (problem := await service.build(name, commands, log)) is not None:
                raise reader.failure() or BuildFailed(
                    f"{TITLES[provider]}'s build failed: {reader.sift(problem)}"
                )
            packages = reader.packages()
        except (BuildFailed, asyncio.CancelledError):  # It would count against a quota until it is collected.
            with contextlib.suppress(ProviderFailure, TimeoutError):
                async with asyncio.timeout(_TIDY_SECONDS):
                    await service.delete(name)
            raise
        modules = {module for each in packages for module in each.modules}
        product = _extended(order, commands, packages, modules)
        return with_image(product, order.tenant, ProviderImage(provider=provider, name=name))

    async def _left_to_the_run(self, order: Order) -> Product:
        order.attempt.log("The packages will be installed as each run starts, so there is no lock of them.")
        recipe, parent, image = order.recipe, order.parent, order.parent.image.provider_image
        command = await self._command(recipe, parent)
        image.setup_script += f"{command}\n"
        seconds = self._settings.base_build_timeout if recipe.is_base else self._settings.build_timeout
        image.setup_timeout.FromSeconds(image.setup_timeout.seconds + round(seconds))
        names = set(map(pip_name, recipe.pip))
        known = [each for name, each in self._base.python.items() if pip_name(name) in names]
        modules = {*parent.modules, *(module for each in known for module in each.modules)}
        product = _extended(order, (*parent.provider_commands, command), set(parent.packages), modules)
        return with_image(product, order.tenant, image)

    async def remove(self, hold: str) -> bool:
        """Delete the image that nothing holds any longer. False if that must be tried again later."""
        provider, _, name = hold.partition(":")
        try:
            async with asyncio.timeout(_TIDY_SECONDS):
                await self._service(provider).delete(name)
        except (ProviderFailure, StartupError, TimeoutError) as error:
            _log.warning("The image %s wasn't deleted. %s", name, str(error) or "The call timed out.")
            return False
        return True

    async def aclose(self) -> None:
        for service in self._services.values():
            await service.close()


def _extended(order: Order, commands: Sequence[str], packages: set[Package], modules: set[str]) -> Product:
    recipe, parent = order.recipe, order.parent
    clis = parent.versions(Source.MANAGED_CLI) | {cli.name: cli.version for cli in recipe.clis}
    packages = packages | {Package(Source.MANAGED_CLI, *each) for each in clis.items()}
    return msgspec.structs.replace(
        parent,
        provider_commands=tuple(commands),
        packages=tuple(sorted(packages)),
        pip_requirements=() if recipe.is_base else tuple(sorted(pip_requirements(recipe, parent))),
        modules=frozenset(modules),
        npm_names=parent.npm_names | set(map(npm_name, recipe.npm)),
    )
