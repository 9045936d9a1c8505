"""What an agent may spend."""

from typing import Self

from pydantic import Field, PositiveFloat, PositiveInt, model_validator

from sealrun_base.settings import KIB
from sealrun_runner.llm.settings import ModelSettings


class AgentSettings(ModelSettings):
    agent_turns: PositiveInt = Field(default=30, description="An agent's turns, unless it sets them.")
    max_agent_turns: PositiveInt = Field(default=200, description="The most turns that it may ask for.")
    agent_tokens: PositiveInt = Field(default=500_000, description="An agent's tokens, unless it sets them.")
    max_agent_tokens: PositiveInt = Field(default=5_000_000, description="The most that it may ask for.")
    agent_seconds: PositiveFloat = Field(default=600, description="An agent's time, unless it sets one.")
    max_agent_seconds: PositiveFloat = Field(default=3600, description="The longest that it may ask for.")
    agent_output_bytes: int = Field(
        default=16 * KIB, ge=256, description="How much of one command's output the model sees."
    )

    @model_validator(mode="after")
    def _defaults_within_maximums(self) -> Self:
        for name in ("agent_turns", "agent_tokens", "agent_seconds"):
            if getattr(self, name) > getattr(self, f"max_{name}"):
                raise ValueError(
                    f"SEALRUN_{name.upper()} is above SEALRUN_MAX_{name.upper()}; raise that too"
                )
        return self
