"""The seam between the queue and whatever makes images."""

from dataclasses import dataclass
from typing import Protocol

from sealrun_builder.recipe import BuiltImage, Recipe


class Attempt(Protocol):
    """What a maker may do for the build that it is running."""

    def log(self, text: str) -> None:
        """Add whole lines to the log."""

    async def hold_layer(self, digest: str) -> None:
        """Keep a layer from being collected. Call it before the upload."""

    async def recall(self, key: str) -> BuiltImage | None:
        """Something that one of the tenant's builds made along the way."""

    async def remember(self, key: str, summary: str, built: BuiltImage) -> None: ...


@dataclass(frozen=True, slots=True)
class BuildJob:
    tenant: str
    recipe: Recipe
    parent: BuiltImage
    attempt: Attempt


class ImageBuilder(Protocol):
    async def platform(self) -> str:
        """All that, besides the recipe and the parent, decides what an image holds."""

    async def build(self, job: BuildJob) -> BuiltImage:
        """Raises BuildFailed. If it fails or is cancelled, it leaves nothing but held layers."""
