"""PostgreSQL: a pool on one service's schema, and the server that `sealrun serve` embeds."""

from sealrun_common.database.embedded import embedded_postgres
from sealrun_common.database.pool import Connection, Database, open_database
from sealrun_common.database.settings import DatabaseSettings

__all__ = ["Connection", "Database", "DatabaseSettings", "embedded_postgres", "open_database"]
