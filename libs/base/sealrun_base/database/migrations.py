"""Numbered migrations: `0001_name.sql`, `0002_name.sql` and so on, each applied once."""

import re
from pathlib import Path

import asyncpg

from sealrun_base.errors import StartupError

_FILE_NAME = re.compile(r"(\d+)(?:[_-].*)?\.sql")


def read_migrations(folder: Path) -> list[str]:
    numbered = []
    for path in folder.glob("*.sql"):
        match = _FILE_NAME.fullmatch(path.name)
        numbered.append((int(match[1]) if match else 0, path))
    numbered.sort()
    if not numbered or [number for number, _ in numbered] != list(range(1, len(numbered) + 1)):
        raise StartupError(f"The migrations in {folder} must be numbered from 1, with no gap or repeat.")
    return [path.read_text(encoding="utf-8") for _, path in numbered]


async def migrate(connection: "asyncpg.Connection[asyncpg.Record]", schema: str, scripts: list[str]) -> None:
    """Apply what is missing, all or nothing. Replicas that start together take turns."""
    # Under a stricter isolation level, a replica that waited wouldn't see the first one's work.
    async with connection.transaction(isolation="read_committed"):
        await connection.execute("SELECT pg_advisory_xact_lock(hashtextextended($1, 0))", f"sealrun {schema}")
        # `IF NOT EXISTS` would need the right to create, even where an operator has made the schema.
        if not await connection.fetchval("SELECT true FROM pg_namespace WHERE nspname = $1", schema):
            await connection.execute(f'CREATE SCHEMA "{schema}"')
        await connection.execute(
            "CREATE TABLE IF NOT EXISTS schema_migrations"
            " (version integer PRIMARY KEY, apply_time timestamptz NOT NULL DEFAULT now())"
        )
        applied = await connection.fetchval("SELECT coalesce(max(version), 0) FROM schema_migrations")
        if applied > len(scripts):
            raise StartupError(
                f"The database's schema `{schema}` is at version {applied}, and this sealrun knows only"
                f" {len(scripts)}. Upgrade sealrun, or restore a backup from before the upgrade."
            )
        for version, script in enumerate(scripts[applied:], applied + 1):
            await connection.execute(script)
            await connection.execute("INSERT INTO schema_migrations (version) VALUES ($1)", version)
