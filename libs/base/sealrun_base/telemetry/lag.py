"""Measures how late the event loop runs what is due, which is how long one call holds up all others."""

import asyncio
import time

from sealrun_base.telemetry import metrics
from sealrun_base.telemetry.recorder import record

_INTERVAL_SECONDS = 0.05


async def measure_loop_lag() -> None:
    while True:
        due = time.monotonic() + _INTERVAL_SECONDS
        await asyncio.sleep(_INTERVAL_SECONDS)
        record(metrics.LOOP_LAG, max(0.0, time.monotonic() - due))
