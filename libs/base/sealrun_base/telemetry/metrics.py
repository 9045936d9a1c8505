"""Every metric. Their labels take only our own constants, so that no caller can add a series."""

from typing import Literal, NamedTuple

_SECONDS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 300, 900)


class Metric(NamedTuple):
    name: str
    kind: Literal["counter", "gauge", "histogram"]
    description: str
    unit: str = ""
    buckets: tuple[float, ...] = ()


def _durations(name: str, description: str, buckets: tuple[float, ...] = _SECONDS) -> Metric:
    return Metric(name, "histogram", description, "s", buckets)


RPC_DURATION = _durations("sealrun.rpc.duration", "Calls served, and how long each took.")
RPC_ERRORS = Metric("sealrun.rpc.errors", "counter", "Calls that were refused or failed.")
LOOP_LAG = _durations("sealrun.loop.lag", "How late the event loop ran a timer, sampled every 50 ms.")

STEPS = Metric("sealrun.steps", "counter", "Steps that ended.")
STEP_DURATION = _durations("sealrun.step.duration", "How long a step's code ran.")
STEP_WAIT = _durations("sealrun.step.wait", "From a step's arrival to the start of its code.")
STEPS_RUNNING = Metric("sealrun.steps.running", "gauge", "Steps whose code is running.")
STEPS_QUEUED = Metric("sealrun.steps.queued", "gauge", "Steps that await a turn to run.")
STEPS_CAPPED = Metric("sealrun.steps.capped", "gauge", "Steps that wait behind a tenant's or a tool's cap.")
STEPS_HELD = Metric("sealrun.steps.held", "gauge", "Steps that were admitted and haven't ended.")
STEPS_CAPACITY = Metric("sealrun.steps.capacity", "gauge", "Steps that may run at once.")
SESSIONS_OPEN = Metric("sealrun.sessions.open", "gauge", "Sessions that this runner holds.")

BUILD_DURATION = _durations(
    "sealrun.build.duration",
    "Builds that ended, and how long each took.",
    (1, 2.5, 5, 10, 30, 60, 120, 300, 900, 3600),
)
BUILDS_RUNNING = Metric("sealrun.builds.running", "gauge", "Builds on this builder.")
BUILDS_QUEUED = Metric("sealrun.builds.queued", "gauge", "Builds that await any builder.")
