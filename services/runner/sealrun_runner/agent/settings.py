"""The model behind agent steps and drafts, and what an agent may spend."""

from pathlib import Path
from typing import Literal, Self

from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt, SecretStr, model_validator

from sealrun_base.settings import KIB, Settings


class AgentSettings(Settings):
    model: str = Field(default="", description="The model for agent steps and drafts. None by default.")
    model_api: Literal["openai", "anthropic"] = Field(
        default="openai", description="The API that it speaks: Chat Completions, or Messages."
    )
    model_base_url: str = Field(
        default="",
        pattern=r"^(https?://[^/\s]\S*)?$",
        description="Its endpoint; by default the vendor's own.",
    )
    model_api_key: SecretStr | None = Field(default=None, description="Its key, if it needs one.")
    model_api_key_file: Path | None = Field(default=None, description="A file that holds that key.")
    model_reply_tokens: PositiveInt = Field(default=8192, description="The longest reply to ask it for.")
    model_legacy_max_tokens: bool = Field(
        default=False, description="Send `max_tokens`, to an endpoint that lacks `max_completion_tokens`."
    )
    model_timeout_seconds: PositiveFloat = Field(default=300, description="One request to it.")
    model_retries: NonNegativeInt = Field(
        default=4, description="Further tries of a request that was rate-limited, failed or broke off."
    )
    max_model_conversations: PositiveInt = Field(
        default=64, description="Agent steps and drafts that a runner holds at once."
    )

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
