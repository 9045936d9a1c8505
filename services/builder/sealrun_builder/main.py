"""Wires the builder together."""

import contextlib
from collections.abc import AsyncIterator

from sealrun_builder.servicer import BuilderServicer
from sealrun_builder.settings import BuilderSettings
from sealrun_common.blobs import BlobStore
from sealrun_common.rpc.servicer import Servicer
from sealrun_common.secret import Secret

__all__ = ["BuilderSettings", "open_builder"]


@contextlib.asynccontextmanager
async def open_builder(
    settings: BuilderSettings, database_url: Secret, blobs: BlobStore
) -> AsyncIterator[list[Servicer]]:
    yield [BuilderServicer(settings)]
