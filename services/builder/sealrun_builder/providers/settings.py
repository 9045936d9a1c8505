"""How the providers' images are made."""

import sys
from typing import Literal

from pydantic import Field, PositiveInt

from sealrun_sandbox.providers.settings import BackendChoice, ProviderSettings


class ProviderBuildSettings(ProviderSettings, BackendChoice):
    provider_base_image: str = Field(
        default_factory=lambda: f"python:3.{sys.version_info.minor}-slim-trixie",
        pattern=r"^\S+$",
        description="The Debian image with Python that providers build on; by default Python's own slim one.",
    )
    daytona_install: Literal["image", "run"] = Field(
        default="image", description="Whether Daytona's packages are built in, or installed as a run starts."
    )
    e2b_max_cpus: PositiveInt = Field(default=8, description="The most CPUs that E2B templates allow.")
    e2b_max_memory_mib: int = Field(
        default=8192, ge=512, multiple_of=128, description="The most memory that E2B templates allow."
    )
