"""The limits of saved tools."""

from pydantic import Field, PositiveFloat, PositiveInt

from sealrun_base.settings import MIB, Settings


class ToolSettings(Settings):
    max_tools: PositiveInt = Field(default=10_000, description="A tenant's saved tools.")
    max_model_text_bytes: PositiveInt = Field(
        default=100_000, le=MIB, description="The copy of a tool's result that is meant for a model."
    )
    schema_check_seconds: PositiveFloat = Field(
        default=5, description="The CPU time for checking a tool's schema, or one call's arguments."
    )
