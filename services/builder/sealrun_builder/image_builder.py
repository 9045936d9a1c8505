"""The seam between the queue and whatever makes images."""

from dataclasses import dataclass
from typing import Protocol

from sealrun_builder.recipe import BuiltImage, Recipe


class Attempt(Protocol):
    """What an image builder may do for the build that it is running."""

    def log(self, text: str) -> None:
        """Add whole lines to the log."""

    async def hold_layer(self, digest: str) -> None:
        """Keep a layer from being collected. Call it before the upload."""

    async def recall(self, key: str) -> BuiltImage | None:
        """An intermediate image that one of the tenant's builds remembered under this key."""

    async def remember(self, key: str, summary: str, built: BuiltImage) -> None:
        """Keep an intermediate image, such as the minimal Debian, for the tenant's later builds."""


@dataclass(frozen=True, slots=True)
class BuildJob:
    """A recipe to install on top of a parent image."""

    tenant: str
    recipe: Recipe
    parent: BuiltImage
    attempt: Attempt


class ImageBuilder(Protocol):
    """Builds images, in a local jail or at a provider."""

    async def platform(self) -> str:
        """All that, besides the recipe and the parent, decides what an image holds."""

    async def build(self, job: BuildJob) -> BuiltImage:
        """Raises BuildFailed. If it fails or is cancelled, it leaves nothing but held layers."""
