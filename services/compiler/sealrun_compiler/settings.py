"""The compiler service's settings."""

from pydantic import Field, PositiveFloat, PositiveInt

from sealrun_base.settings import GIB, CodeLimits


class CompilerSettings(CodeLimits):
    compiler_workers: PositiveInt = Field(default=2, description="The most processes that compile at once.")
    compiler_queue_size: PositiveInt = Field(
        default=1024, description="The most compilations that may wait for a process."
    )
    compiler_timeout_seconds: PositiveFloat = Field(
        default=30, description="The time that one compilation may take."
    )
    compiler_memory_bytes: PositiveInt = Field(
        default=GIB, description="The memory that a compiling process may hold."
    )
    compiler_idle_seconds: PositiveFloat = Field(
        default=60, description="How long each compiling process but the last may idle before it ends."
    )
