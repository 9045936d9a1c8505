"""A tenant's switches, rate and monthly allowance."""

import time

from sealrun.secrets.v1.access_pb2 import TenantSettings
from sealrun_common.errors import PermissionDenied, ResourceExhausted
from sealrun_runner.runs.history import History
from sealrun_runner.settings import RunnerSettings
from sealrun_runner.step import Step

_USAGE_TTL_SECONDS = 1.0


class Allowances:
    def __init__(self, history: History, settings: RunnerSettings) -> None:
        self._history, self._settings = history, settings
        self._buckets: dict[str, tuple[float, float]] = {}  # When each was last used, and what was left then.
        self._usage: dict[str, tuple[float, float]] = {}  # Until when each holds, and the seconds used.

    def monthly_seconds(self, settings: TenantSettings) -> int:
        return settings.monthly_run_seconds or self._settings.monthly_run_seconds

    async def check(self, tenant: str, settings: TenantSettings, step: Step) -> None:
        if step.is_script and settings.scripts_disabled:
            raise PermissionDenied("SCRIPTS_DISABLED", "An administrator has switched script steps off.")
        if (allowance := self.monthly_seconds(settings)) and await self._seconds_used(tenant) >= allowance:
            message = f"This tenant has used its {allowance:,} s of running time for the month."
            raise ResourceExhausted("MONTHLY_ALLOWANCE_USED", message)
        if per_minute := settings.max_steps_per_minute or self._settings.max_steps_per_minute:
            self._spend(tenant, per_minute)

    def _spend(self, tenant: str, per_minute: int) -> None:
        now = time.monotonic()
        then, left = self._buckets.get(tenant, (now, per_minute))
        left = min(per_minute, left + (now - then) * per_minute / 60)
        if left < 1:
            message = f"This tenant may start {per_minute:,} steps a minute; the step didn't start."
            raise ResourceExhausted("RATE_LIMITED", message, retry_after=(1 - left) * 60 / per_minute)
        self._buckets[tenant] = (now, left - 1)

    async def _seconds_used(self, tenant: str) -> float:
        now, entry = time.monotonic(), self._usage.get(tenant)
        if entry is None or entry[0] < now:
            used = (await self._history.usage(tenant)).wall_time.ToMicroseconds() / 1e6
            entry = self._usage[tenant] = (now + _USAGE_TTL_SECONDS, used)
        return entry[1]

    async def forget(self, tenant: str) -> None:
        self._buckets.pop(tenant, None)
        self._usage.pop(tenant, None)
