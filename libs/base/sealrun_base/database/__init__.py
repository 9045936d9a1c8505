"""PostgreSQL: a pool on one service's schema, and the server that `sealrun serve` embeds."""

from sealrun_base.database.embedded import embedded_postgres
from sealrun_base.database.pool import Connection, Database, open_database
from sealrun_base.database.settings import DatabaseSettings

__all__ = ["Connection", "Database", "DatabaseSettings", "embedded_postgres", "open_database"]
