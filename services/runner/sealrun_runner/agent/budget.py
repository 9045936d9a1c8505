"""What one agent may spend."""

from dataclasses import dataclass

from sealrun.runner.v1.agent_service_pb2 import AgentBudget
from sealrun_base.errors import invalid_field
from sealrun_runner.agent.settings import AgentSettings


@dataclass(frozen=True, slots=True)
class Budget:
    turns: int
    tokens: int
    seconds: float


def parse_budget(asked: AgentBudget, settings: AgentSettings) -> Budget:
    for name, most in (("max_turns", settings.max_agent_turns), ("max_tokens", settings.max_agent_tokens)):
        if not 0 <= getattr(asked, name) <= most:
            raise invalid_field(f"budget.{name}", f"must be from 1 to {most:,}")
    seconds = asked.timeout.seconds + asked.timeout.nanos / 1e9
    if asked.HasField("timeout") and not 0.001 <= seconds <= settings.max_agent_seconds:
        raise invalid_field("budget.timeout", f"must be from 1 ms to {settings.max_agent_seconds:g} s")
    return Budget(
        asked.max_turns or settings.agent_turns,
        asked.max_tokens or settings.agent_tokens,
        seconds or settings.agent_seconds,
    )
