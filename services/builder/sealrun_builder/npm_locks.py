"""An image's package-lock.json, which a saved tool keeps so that its whole tree can be installed again."""

import msgspec

from sealrun.builder.v1.builder_pb2 import Layer
from sealrun_base.blobs import BlobStore
from sealrun_base.errors import FailedPrecondition
from sealrun_base.settings import MIB
from sealrun_builder.recipe import BuiltImage
from sealrun_sandbox.images.layers import read_from_layer

LOCK_FILE = "package-lock.json"
_MAX_BYTES = 2 * MIB


class _Entry(msgspec.Struct):
    dependencies: dict[str, str] = {}


class _Lock(msgspec.Struct):
    packages: dict[str, _Entry]


def dependencies_in(lock: str) -> dict[str, str]:
    """The versions of what was asked for by name. Raises DecodeError."""
    return msgspec.json.decode(lock, type=_Lock).packages.get("", _Entry()).dependencies


async def read_npm_lock(blobs: BlobStore, tenant: str, built: BuiltImage) -> str:
    """Empty for an image with no npm layer, such as a provider's."""
    for layer in built.image.layers:
        if layer.kind == Layer.KIND_NODE:
            text = await read_from_layer(blobs, tenant, layer, LOCK_FILE, _MAX_BYTES)
            try:
                return msgspec.json.format(text, indent=-1)
            except msgspec.DecodeError:
                message = f"The packages' {LOCK_FILE} is damaged, or larger than {_MAX_BYTES // MIB} MiB."
                raise FailedPrecondition("LOCK_UNAVAILABLE", message) from None
    return ""
