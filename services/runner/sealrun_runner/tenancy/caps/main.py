"""Wires the installation-wide caps together."""

import contextlib
from collections.abc import AsyncIterator
from dataclasses import dataclass

from sealrun_base import telemetry
from sealrun_base.database import Database
from sealrun_base.tasks import every, in_background
from sealrun_base.telemetry import metrics
from sealrun_runner.cluster.membership import Cluster
from sealrun_runner.settings import RunnerSettings
from sealrun_runner.tenancy.caps.rates import Rates
from sealrun_runner.tenancy.caps.slots import Slots
from sealrun_runner.tenancy.caps.tables import BucketTable, ShareTable


@dataclass(frozen=True, slots=True)
class Caps:
    slots: Slots
    rates: Rates


@contextlib.asynccontextmanager
async def open_caps(database: Database, cluster: Cluster, settings: RunnerSettings) -> AsyncIterator[Caps]:
    shares = ShareTable(database, cluster)
    buckets = BucketTable(database)
    caps = Caps(Slots(shares, settings.max_queue_seconds), Rates(buckets, cluster.runner_id))
    readings = {metrics.STEPS_CAPPED: lambda: caps.slots.waiting}
    async with (
        in_background(caps.slots.keep_exchanging()),
        in_background(caps.rates.keep_exchanging()),
        in_background(every(settings.sweep_seconds, shares.sweep)),
        in_background(every(settings.sweep_seconds, buckets.sweep)),
    ):
        with telemetry.observing(readings):
            yield caps
