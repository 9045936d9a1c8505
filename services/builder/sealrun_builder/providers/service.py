"""What an adapter offers the builder."""

from collections.abc import Callable, Sequence
from typing import Protocol


class QuotaReached(Exception):
    """The account may have no further image."""


class ImageService(Protocol):
    """Its methods raise `ProviderFailure` once retrying has failed."""

    async def build(self, name: str, commands: Sequence[str], log: Callable[[str], None]) -> str | None:
        """Run the commands as root on the base image, logging each line. Returns why it failed, if it did."""

    async def delete(self, name: str) -> None:
        """It is no failure if there is none. One that a machine uses is refused."""

    async def close(self) -> None: ...
