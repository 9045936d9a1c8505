"""Moves layers between folders and the blob store."""

import asyncio
import contextlib
import hashlib
import re
import sys
from collections.abc import AsyncIterator
from pathlib import Path

from sealrun.builder.v1.builder_pb2 import Layer
from sealrun_base.blobs import BlobStore
from sealrun_base.errors import DataLoss, NotFound, ResourceExhausted, ServiceError
from sealrun_base.identity import TENANT_NAME
from sealrun_base.settings import MIB

LAYERS_PREFIX = "images/v1"


def layer_key(tenant: str, digest: str) -> str:
    if not (TENANT_NAME.fullmatch(tenant) and re.fullmatch(r"[0-9a-f]{64}", digest)):
        raise DataLoss("IMAGE_DAMAGED", "An image's record names no valid layer.")
    return f"{LAYERS_PREFIX}/{tenant}/{digest}.tar.zst"


async def _archive(*arguments: str | Path, feed: AsyncIterator[bytes] | None = None) -> str:
    pipe = asyncio.subprocess.PIPE
    program = (sys.executable, "-P", "-m", "sealrun_sandbox.images.archive", *map(str, arguments))
    process = await asyncio.create_subprocess_exec(
        *program, stdin=pipe, stdout=pipe, stderr=pipe, start_new_session=True
    )
    assert process.stdin and process.stdout and process.stderr
    try:
        if feed is not None:
            with contextlib.suppress(ConnectionError):  # Its own complaint says more.
                async for chunk in feed:
                    if process.stdin.is_closing():
                        break
                    process.stdin.write(chunk)
                    await process.stdin.drain()
        process.stdin.close()
        answer = (await process.stdout.read()).decode(errors="replace")
        complaint = (await process.stderr.read()).decode(errors="replace").strip()[-300:]
        await process.wait()
    finally:
        if process.returncode is None:
            with contextlib.suppress(ProcessLookupError):
                process.kill()
            await process.wait()
    if "No space left" in complaint or "quota" in complaint:
        raise ResourceExhausted("DISK_FULL", "The data folder has no space left for an image.")
    if process.returncode:
        kind = DataLoss if feed else ServiceError
        raise kind("IMAGE_DAMAGED", f"Can't {arguments[0]} a layer of the image: {complaint}.")
    return answer


async def take_snapshot(tree: Path, record: Path) -> None:
    """Note a root's state, so that `pack_layer` can write only what changed since."""
    await _archive("snapshot", tree, record)


async def pack_layer(tree: Path, out: Path, layer: Layer, snapshot: Path | None = None) -> None:
    """Write the archive to `out`, and its digest and sizes to `layer`."""
    paths = [tree, out] if snapshot is None else [tree, out, snapshot]
    digest, size, unpacked = (await _archive("pack", *paths)).split()
    layer.digest = digest
    layer.size_bytes = int(size)
    layer.unpacked_bytes = int(unpacked)


async def upload_layer(blobs: BlobStore, tenant: str, layer: Layer, archive: Path) -> None:
    async def chunks() -> AsyncIterator[bytes]:
        with archive.open("rb") as file:
            while chunk := await asyncio.to_thread(file.read, MIB):
                yield chunk

    await blobs.put(layer_key(tenant, layer.digest), chunks())


async def is_intact(blobs: BlobStore, tenant: str, layer: Layer) -> bool:
    digest = hashlib.sha256()
    with contextlib.suppress(NotFound):
        async for chunk in blobs.get(layer_key(tenant, layer.digest)):
            digest.update(chunk)
    return digest.hexdigest() == layer.digest


async def read_from_layer(blobs: BlobStore, tenant: str, layer: Layer, name: str, max_bytes: int) -> str:
    """The text of one file, cut at `max_bytes`. Empty if the layer has no such file."""
    return await _archive("read", name, str(max_bytes), feed=blobs.get(layer_key(tenant, layer.digest)))


async def unpack_layer(blobs: BlobStore, tenant: str, layer: Layer, tree: Path) -> None:
    """Lay a layer over `tree`. If this raises, throw the tree away: the digest is known only at the end."""
    digest = hashlib.sha256()

    async def chunks() -> AsyncIterator[bytes]:
        async for chunk in blobs.get(layer_key(tenant, layer.digest)):
            digest.update(chunk)
            yield chunk

    try:
        await _archive("unpack", tree, str(layer.unpacked_bytes), feed=chunks())
    except NotFound:
        raise DataLoss("IMAGE_DAMAGED", "The blob store has lost a layer of the image; rebuild it.") from None
    if digest.hexdigest() != layer.digest:
        raise DataLoss("IMAGE_DAMAGED", "A layer of the image doesn't match its digest; rebuild it.")
