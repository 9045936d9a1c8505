"""Daytona images."""

import asyncio
import contextlib
from collections.abc import Callable, Sequence

from daytona import v2

from sealrun_base.secret import Secret
from sealrun_builder.providers.service import QuotaReached
from sealrun_builder.providers.settings import ProviderBuildSettings
from sealrun_sandbox.providers.daytona import calling, new_client
from sealrun_sandbox.providers.failures import retrying

_POLL_SECONDS = 1
_MAX_LINE_CHARACTERS = 64 * 1024


class _Lines:
    """Makes lines of a log that comes in chunks, and knows where to take it up again."""

    def __init__(self, log: Callable[[str], None]) -> None:
        self._log = log
        self._partial = ""
        self.cursor: str | None = None

    def add(self, text: str) -> None:
        *lines, self._partial = (self._partial + text).split("\n")
        self._partial = self._partial[-_MAX_LINE_CHARACTERS:]
        for line in lines:
            self._log(line)

    def note(self, event: object) -> None:
        self.cursor = getattr(event, "cursor", None) or self.cursor

    def end(self) -> None:
        if self._partial:
            self.add("\n")


class DaytonaImages:
    def __init__(self, key: Secret, settings: ProviderBuildSettings) -> None:
        self._root = new_client(key)
        self._settings = settings
        self._images = self._root.v2.images

    async def build(self, name: str, commands: Sequence[str], log: Callable[[str], None]) -> str | None:
        patience = self._settings.provider_retry_seconds
        lines = _Lines(log)
        image = await retrying(patience, lambda: self._submit(name, commands))
        if image is None:
            raise QuotaReached
        await retrying(patience, lambda: self._follow(image.id, lines))
        lines.end()
        while (found := await retrying(patience, lambda: self._get(image.id))).status != "ready":
            if found.status not in ("pending", "building"):
                return found.error or "no reason was given"
            await asyncio.sleep(_POLL_SECONDS)
        return None

    async def _submit(self, name: str, commands: Sequence[str]) -> v2.Image | None:
        base = v2.ImageBuilder.from_registry(self._settings.provider_base_image)
        async with calling():
            try:
                return await self._images.build(base.user("root").run_commands(*commands), name=name)
            except v2.ImageNameTakenError:  # By an attempt whose answer was lost.
                return await self._images.get(name)
            except v2.LimitExceededError as error:
                if any(word in (error.limit or "") for word in ("build", "concurrent")):  # It will pass.
                    raise
        return None

    async def _follow(self, image_id: str, lines: _Lines) -> None:
        async with calling(None):
            await self._images.follow_build_logs(
                image_id, on_logs=lines.add, on_event=lines.note, cursor=lines.cursor
            )

    async def _get(self, image_id: str) -> v2.Image:
        async with calling():
            return await self._images.get(image_id)

    async def delete(self, name: str) -> None:
        async def attempt() -> None:
            async with calling():
                with contextlib.suppress(v2.NotFoundError):
                    await self._images.delete(name)

        await retrying(self._settings.provider_retry_seconds, attempt)

    async def close(self) -> None:
        await self._root.close()
