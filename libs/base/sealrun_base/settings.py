"""Settings that several services read. Each is the variable `SEALRUN_` plus its name in upper case."""

import os
from pathlib import Path

from pydantic import Field, PositiveInt
from pydantic_settings import BaseSettings, SettingsConfigDict

KIB = 1024
MIB = 1024 * KIB
GIB = 1024 * MIB


def default_data_dir() -> Path:
    return Path(os.environ.get("XDG_DATA_HOME") or Path.home() / ".local" / "share", "sealrun")


class Settings(BaseSettings):
    """The base of every group of settings."""

    model_config = SettingsConfigDict(
        env_prefix="SEALRUN_", env_ignore_empty=True, frozen=True, hide_input_in_errors=True
    )

    data_dir: Path = Field(
        default_factory=default_data_dir, description="The data folder; by default `~/.local/share/sealrun`."
    )


class CodeLimits(Settings):
    max_request_bytes: PositiveInt = Field(default=16 * MIB, description="One request.")
    max_code_bytes: PositiveInt = Field(default=MIB, description="A step's code.")
    max_placeholders: PositiveInt = Field(default=10_000, description="A step's placeholders and references.")
