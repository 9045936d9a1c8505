"""Wires the builder together."""

import contextlib
from collections.abc import AsyncIterator
from pathlib import Path

from sealrun_base.blobs import BlobStore
from sealrun_base.database import open_database
from sealrun_base.peers import Peer
from sealrun_base.rpc.servicer import Servicer
from sealrun_base.secret import Secret
from sealrun_base.tasks import every, in_background
from sealrun_builder.base import load_base
from sealrun_builder.builds import Builds
from sealrun_builder.catalog import load_catalog
from sealrun_builder.collector import Collector
from sealrun_builder.local.maker import open_local_maker
from sealrun_builder.providers.maker import ProviderMaker
from sealrun_builder.queue import Queue
from sealrun_builder.resolver import Resolver
from sealrun_builder.sandboxes import Sandboxes
from sealrun_builder.servicer import BuilderServicer
from sealrun_builder.settings import BuilderSettings
from sealrun_builder.tenants import Tenants
from sealrun_builder.worker import Worker

__all__ = ["BuilderSettings", "open_builder"]

_MIGRATIONS = Path(__file__).with_name("migrations")
_PURGE_SECONDS = 5


@contextlib.asynccontextmanager
async def open_builder(
    settings: BuilderSettings, database_url: Secret, blobs: BlobStore, access: Peer | None = None
) -> AsyncIterator[list[Servicer]]:
    """`access` is AccessService, called under the builder's identity."""
    catalog, base, tenants = load_catalog(settings.cli_catalog), load_base(), Tenants(access, settings)
    async with (
        open_database(database_url, "builder", _MIGRATIONS, settings) as database,
        open_local_maker(settings, blobs) as local,
        contextlib.aclosing(ProviderMaker(local, settings, base, tenants)) as maker,
    ):
        builds = Builds(database, settings, maker)
        sandboxes = Sandboxes(database, builds, settings, catalog, base, maker)
        resolver = Resolver(settings, builds, sandboxes, base, maker, blobs)
        collector = Collector(database, blobs, tenants, settings, maker)
        async with (
            in_background(Worker(settings, Queue(database, settings), builds, tenants, maker).run()),
            in_background(every(settings.image_collect_interval, collector.collect)),
            in_background(every(_PURGE_SECONDS, collector.purge_deleted_tenants)),
        ):
            yield [BuilderServicer(settings, resolver, sandboxes, builds, tenants, catalog, base)]
