"""Whether this runner can run any step at all."""

import asyncio
import time

from sealrun.runner.v1.step_pb2 import Limits
from sealrun_base.errors import ServiceError
from sealrun_runner.backends.routing import Backends
from sealrun_runner.backends.trial import trial_result
from sealrun_runner.model.runtimes import RUNTIMES, Runtime
from sealrun_runner.model.step import limits_of
from sealrun_runner.runs.active import ActiveRuns
from sealrun_runner.settings import RunnerSettings

_TRIAL_RUNTIMES = (Runtime.ISOLATE, Runtime.SHELL)  # The cheapest on each of the local backends.
_TRIAL_SECONDS = 10
_RETRIAL_SECONDS = 2


class Readiness:
    """Runs trial steps after a check has failed or a step got no sandbox, and for as long as they fail."""

    def __init__(self, backends: Backends, runs: ActiveRuns, settings: RunnerSettings) -> None:
        self._backends, self._runs, self._settings = backends, runs, settings
        self._failures_seen = runs.sandbox_failures
        self._next_trial = 0.0
        self._problem: str | None = None
        if any(check.required and not check.passed for check in backends.local.checks):
            self._problem = "This host can't isolate steps."

    async def problem(self) -> str | None:
        if self._backends.has_remote:  # A provider's machines can run steps, whatever this host can.
            return None
        is_in_doubt = self._problem is not None or self._runs.sandbox_failures > self._failures_seen
        if is_in_doubt and time.monotonic() >= self._next_trial:
            self._failures_seen = self._runs.sandbox_failures
            self._problem = await self._try_steps()
            self._next_trial = time.monotonic() + _RETRIAL_SECONDS
        return self._problem

    async def _try_steps(self) -> str | None:
        for runtime in _TRIAL_RUNTIMES:
            spec = RUNTIMES[runtime]
            backend = await self._backends.for_runtime(runtime)
            limits = limits_of(Limits(), self._settings, in_isolate=spec.in_isolate)
            try:
                async with asyncio.timeout(_TRIAL_SECONDS):
                    await trial_result(backend.run, runtime, spec.trial_source, limits)
            except TimeoutError:  # A runner that is only slow must not push its load onto the others.
                return self._problem
            except (ServiceError, OSError):
                continue
            return None
        return "No trial step can run here; `sealrun doctor` says why."
