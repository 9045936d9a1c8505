"""What this host gives steps, found by running some."""

import tempfile
from collections.abc import Sequence
from pathlib import Path

import uvloop

from sealrun_base.errors import StartupError
from sealrun_runner.backends.remote.main import RemoteSettings, provider_checks
from sealrun_runner.main import RunnerSettings, open_sandboxes
from sealrun_runner.model.job import Check


async def _checks(settings: RunnerSettings, folder: Path) -> list[Check]:
    async with open_sandboxes(settings, folder) as backend:
        checks = list(backend.checks)
    if settings.backend != "local":
        try:
            checks += await provider_checks(settings.backend, RemoteSettings(data_dir=settings.data_dir))
        except StartupError as error:
            checks.append(Check(settings.backend, False, str(error)))
    return checks


def host_checks(data_dir: Path) -> Sequence[Check]:
    with tempfile.TemporaryDirectory(prefix="sealrun-doctor-") as folder:
        return uvloop.run(_checks(RunnerSettings(data_dir=data_dir), Path(folder)))
