"""Settings of the pools and of the embedded server."""

from pathlib import Path

from pydantic import Field, PositiveFloat, PositiveInt

from sealrun_base.settings import Settings


class DatabaseSettings(Settings):
    database_pool_size: PositiveInt = Field(
        default=8, description="The most connections that one service opens."
    )
    database_connect_seconds: PositiveFloat = Field(
        default=10, description="How long a call waits for a database connection."
    )
    database_query_seconds: PositiveFloat = Field(
        default=30, description="How long one SQL statement may take."
    )
    database_start_seconds: PositiveFloat = Field(
        default=120, description="How long start-up waits for the embedded server, or for a migration."
    )
    postgres_bin_dir: Path | None = Field(
        default=None,
        description="The folder of the embedded server's `postgres` and `initdb`; searched for if unset.",
    )
    postgres_user: str | None = Field(
        default=None, description="The account that runs the embedded server when sealrun runs as root."
    )
