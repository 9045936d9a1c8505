"""The gateway's settings. Where it listens is among the server's."""

import re
from typing import Annotated

from pydantic import Field, PositiveFloat, PositiveInt, field_validator
from pydantic_settings import NoDecode

from sealrun_base.settings import MIB, CodeLimits

_ORIGIN = re.compile(r"\*|[a-z][a-z0-9+.-]*://[^/\s*A-Z]+")


class GatewaySettings(CodeLimits):
    cors_origins: Annotated[tuple[str, ...], NoDecode] = Field(
        default=(),
        description="The origins whose pages may call the HTTP API, separated by commas, such as"
        " `https://app.example.com`; `*` for all. None by default.",
    )
    http_body_budget_bytes: PositiveInt = Field(
        default=256 * MIB,
        description="The large request bodies that a gateway holds at once. A tenant may use half of it.",
    )
    http_stall_seconds: PositiveFloat = Field(
        default=60, description="How long an HTTP client may pause while it sends a body."
    )
    dify_timeout_seconds: PositiveFloat = Field(
        default=15, description="The time limit of code that comes through dify-sandbox's API."
    )

    @field_validator("cors_origins", mode="before")
    @classmethod
    def _split_origins(cls, given: object) -> object:
        if not isinstance(given, str):
            return given
        origins = tuple(given.replace(",", " ").split())
        if not all(map(_ORIGIN.fullmatch, origins)):
            raise ValueError("an origin is SCHEME://HOST[:PORT], in lower case and with no path")
        return origins
