"""What this runner offers, and what it refuses."""

from collections.abc import Iterable
from importlib.metadata import version

from sealrun.runner.v1 import runner_pb2 as pb
from sealrun.runner.v1.step_pb2 import Limits
from sealrun.secrets.v1.access_pb2 import TenantSettings
from sealrun_base.languages import DIALECTS
from sealrun_runner.backends.interface import Backend
from sealrun_runner.backends.routing import Backends
from sealrun_runner.clients.tenants import Tenants
from sealrun_runner.settings import RunnerSettings

_FIXED_LIMITS = (
    "max_code_bytes",
    "max_placeholders",
    "max_request_bytes",
    "max_json_depth",
    "max_log_bytes",
    "max_result_bytes",
    "max_output_files",
    "max_output_bytes",
    "max_stored_bytes",
    "max_read_bytes",
    "isolate_memory_bytes",
    "max_running_steps",
    "max_queued_steps",
)


def _limits(settings: RunnerSettings, prefix: str) -> Limits:
    names = ("memory_bytes", "cpus", "processes", "disk_bytes")
    limits = Limits(**{name: getattr(settings, prefix + name) for name in names})
    limits.timeout.FromMilliseconds(round(getattr(settings, f"{prefix}timeout_seconds") * 1000))
    return limits


def _describe(
    settings: RunnerSettings, tenant: TenantSettings, backends: Iterable[Backend]
) -> pb.Capabilities:
    found = pb.Capabilities(
        version=version("sealrun"),
        default_limits=_limits(settings, ""),
        max_limits=_limits(settings, "max_"),
        fixed_limits={name: getattr(settings, name) for name in _FIXED_LIMITS},
    )
    for backend in backends:
        failed = [check for check in backend.checks if check.required and not check.passed]
        description = " ".join(f"{check.name}: {check.detail}" for check in backend.checks)
        found.backends.add(name=backend.name, available=not failed, description=description)
        for check in failed:
            found.refusals.add(reason="ISOLATION_UNAVAILABLE", message=f"{check.detail} {check.remedy}")
    if tenant.scripts_disabled:
        found.refusals.add(
            reason="SCRIPTS_DISABLED", message="An administrator has switched script steps off."
        )
    if any(backend.available for backend in found.backends):
        for language, dialects in DIALECTS.items():
            found.languages.add(language=language, dialects=dialects)
    return found


class Capabilities:
    def __init__(self, tenants: Tenants, backends: Backends, settings: RunnerSettings) -> None:
        self._tenants = tenants
        self._backends = backends
        self._settings = settings

    async def of_tenant(self, name: str) -> pb.Capabilities:
        tenant = await self._tenants.settings(name)
        used = dict.fromkeys([self._backends.local, await self._backends.for_processes(tenant.backend)])
        return _describe(self._settings, tenant, used)
