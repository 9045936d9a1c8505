"""A tenant's switches, caps and monthly allowance, which hold for the whole installation."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import AbstractAsyncContextManager

from cachetools import TTLCache

from sealrun.runner.v1.run_service_pb2 import MonthlyUsage
from sealrun.secrets.v1.access_pb2 import TenantSettings
from sealrun_base.errors import PermissionDenied, ResourceExhausted
from sealrun_runner.model.step import Step
from sealrun_runner.settings import RunnerSettings
from sealrun_runner.tenancy.caps.main import Caps

_USAGE_TTL_SECONDS = 1.0
_MAX_CACHED_TENANTS = 10_000


class Allowances:
    def __init__(
        self, monthly_usage: Callable[[str], Awaitable[MonthlyUsage]], caps: Caps, settings: RunnerSettings
    ) -> None:
        self._monthly_usage = monthly_usage
        self._caps = caps
        self._settings = settings
        self._seconds: TTLCache[str, float] = TTLCache(_MAX_CACHED_TENANTS, _USAGE_TTL_SECONDS)
        self._unrecorded_microseconds: dict[str, int] = {}

    def monthly_seconds(self, settings: TenantSettings) -> int:
        return settings.monthly_run_seconds or self._settings.monthly_run_seconds

    async def check(self, tenant: str, settings: TenantSettings, step: Step) -> None:
        if step.is_script and settings.scripts_disabled:
            raise PermissionDenied("SCRIPTS_DISABLED", "An administrator has switched script steps off.")
        if (allowance := self.monthly_seconds(settings)) and await self._seconds_used(tenant) >= allowance:
            message = f"This tenant has used its {allowance:,} s of running time for the month."
            raise ResourceExhausted("MONTHLY_ALLOWANCE_USED", message)
        if per_minute := settings.max_steps_per_minute or self._settings.max_steps_per_minute:
            await self._caps.rates.spend(tenant, per_minute)

    async def check_item(self, tenant: str, settings: TenantSettings, step: Step) -> None:
        """An item of a map counts as a step, but waits for the tenant's rate instead of being refused."""
        while True:
            try:
                return await self.check(tenant, settings, step)
            except ResourceExhausted as refusal:
                if refusal.retry_after is None:
                    raise
                await asyncio.sleep(refusal.retry_after)

    def count_unrecorded(self, tenant: str, microseconds: int) -> None:
        """Count time that a running map has used. When it ends, and is recorded, it takes that back."""
        if total := self._unrecorded_microseconds.pop(tenant, 0) + microseconds:
            self._unrecorded_microseconds[tenant] = total
        if microseconds < 0:
            self._seconds.pop(tenant, None)

    @property
    def waiting(self) -> int:
        """The steps that wait behind a tenant's or a tool's cap."""
        return self._caps.slots.waiting

    def step_slot(
        self, tenant: str, settings: TenantSettings
    ) -> AbstractAsyncContextManager[Callable[[], None] | None]:
        """Wait until the tenant is under its cap on steps that run at once."""
        return self._caps.slots.hold(tenant, settings.max_concurrent_steps or self._settings.max_tenant_steps)

    def tool_slot(self, tenant: str, tool: str, max_concurrency: int) -> AbstractAsyncContextManager[object]:
        return self._caps.slots.hold(f"{tenant}/{tool}", max_concurrency)

    async def _seconds_used(self, tenant: str) -> float:
        used = self._seconds.get(tenant)
        if used is None:
            usage = await self._monthly_usage(tenant)
            used = usage.wall_time.ToMicroseconds() / 1e6
            self._seconds[tenant] = used
        return used + self._unrecorded_microseconds.get(tenant, 0) / 1e6

    async def forget(self, tenant: str) -> None:
        self._seconds.pop(tenant, None)
