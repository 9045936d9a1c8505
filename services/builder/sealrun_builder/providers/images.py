"""A provider's image as a `BuiltImage`. All that is built on a backend's empty image is for that backend."""

import msgspec

from sealrun.builder.v1.builder_pb2 import Image, ProviderImage
from sealrun_builder.recipe import BuiltImage, Recipe, digest_of

_HOME = "/opt/sealrun/image"  # As in `scripts/install.py`.
# The image of steps that need no packages. The installer adds Node and the like to every image.
PLAIN = Recipe(system_packages=("ca-certificates",))


def empty_image(backend: str, *traits: object) -> BuiltImage:
    if backend == "local":
        return BuiltImage()
    image = Image(id=digest_of(backend, *traits), provider_image=ProviderImage(provider=backend))
    return BuiltImage(image.SerializeToString(deterministic=True))


def hold_of(provider: str, name: str) -> str:
    """What stands for a provider's image among the layers that builds keep from being collected."""
    return f"{provider}:{name}"


def is_hold(digest: str) -> bool:
    return ":" in digest


def holds_of(built: BuiltImage) -> list[str]:
    image = built.image.provider_image
    return [hold_of(image.provider, image.name)] if image.name else []


def with_image(built: BuiltImage, tenant: str, image: ProviderImage) -> BuiltImage:
    image.python_paths[:] = [f"{_HOME}/python"]
    image.node_paths[:] = [f"{_HOME}/node/node_modules"]
    image.bin_paths[:] = [f"{_HOME}/{each}" for each in ("bin", "python/bin", "node/node_modules/.bin")]
    whole = Image(id=digest_of(image.name, image.setup_script), tenant=tenant, provider_image=image)
    return msgspec.structs.replace(built, packed_image=whole.SerializeToString(deterministic=True))
