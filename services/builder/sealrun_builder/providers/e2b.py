"""E2B templates."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from typing import TypeVar

import e2b

from sealrun_base.secret import Secret
from sealrun_builder.providers.settings import ProviderBuildSettings
from sealrun_sandbox.providers.e2b import api_options, calling
from sealrun_sandbox.providers.failures import retrying

T = TypeVar("T")

_POLL_SECONDS = 0.5
_LEAST_MEMORY_MIB = 512  # A machine may have more, up to the template's maximum, but not less.


class E2BTemplates:
    def __init__(self, key: Secret, settings: ProviderBuildSettings) -> None:
        self._key = key
        self._settings = settings

    async def _call(self, call: Callable[[], Awaitable[T]]) -> T:
        async def attempt() -> T:
            async with calling():
                return await call()

        return await retrying(self._settings.provider_retry_seconds, attempt)

    async def build(self, name: str, commands: Sequence[str], log: Callable[[str], None]) -> str | None:
        settings = self._settings
        options = api_options(self._key)
        template = e2b.AsyncTemplate().from_image(settings.provider_base_image)
        for command in commands:
            template = template.run_cmd(command, user="root")
        # A repeat adds a build to the same template.
        build = await self._call(
            lambda: e2b.AsyncTemplate.build_in_background(
                template,
                name,
                cpu_count=min(2, settings.e2b_max_cpus),
                max_cpu_count=settings.e2b_max_cpus,
                memory_mb=_LEAST_MEMORY_MIB,
                max_memory_mb=settings.e2b_max_memory_mib,
                **options,
            )
        )
        seen = 0
        while True:
            news = await self._call(lambda: e2b.AsyncTemplate.get_build_status(build, seen, **options))  # noqa: B023
            for entry in news.log_entries:
                for line in entry.message.splitlines():
                    log(line)
            seen += len(news.log_entries)
            if news.log_entries:  # They come a page at a time, even after the end.
                continue
            if news.status is e2b.TemplateBuildStatus.READY:
                return None
            if news.status is e2b.TemplateBuildStatus.ERROR:
                return news.reason.message if news.reason else "no reason was given"
            await asyncio.sleep(_POLL_SECONDS)

    async def delete(self, name: str) -> None:
        await self._call(lambda: e2b.AsyncTemplate.delete(name, **api_options(self._key)))

    async def close(self) -> None:
        """The SDK's connections belong to the process."""
