"""What this host gives steps, found by running some."""

import tempfile
from collections.abc import Sequence
from pathlib import Path

import uvloop

from sealrun_base.errors import StartupError
from sealrun_runner.backends.remote.main import provider_checks
from sealrun_runner.main import RunnerConfig, open_sandboxes
from sealrun_runner.model.job import Check
from sealrun_server.reader import SettingsReader


async def _checks(config: RunnerConfig, folder: Path) -> list[Check]:
    settings = config.runner
    async with open_sandboxes(settings, config.local, folder) as backend:
        checks = list(backend.checks)
    if settings.backend != "local":
        try:
            checks += await provider_checks(settings.backend, config.remote)
        except StartupError as error:
            checks.append(Check(settings.backend, False, str(error)))
    return checks


def host_checks(data_dir: Path) -> Sequence[Check]:
    config = SettingsReader({"data_dir": data_dir}).read_all(RunnerConfig)
    with tempfile.TemporaryDirectory(prefix="sealrun-doctor-") as folder:
        return uvloop.run(_checks(config, Path(folder)))
