"""A real PostgreSQL for the tests: one server a session, and a fresh database for each user of it."""

import contextlib
import functools
import uuid

import asyncpg
import pytest

from sealrun_base.database import embedded_postgres
from sealrun_base.secret import Secret


async def run_sql(url, query, *args):
    """The rows of one statement, run on a connection of its own."""
    connection = await asyncpg.connect(url.reveal())
    try:
        return await connection.fetch(query, *args)
    finally:
        await connection.close()


@contextlib.asynccontextmanager
async def fresh_database(server_url):
    name = f"test_{uuid.uuid4().hex}"
    await run_sql(server_url, f"CREATE DATABASE {name}")
    try:
        yield Secret(server_url.reveal().replace("@/postgres?", f"@/{name}?"))
    finally:
        await run_sql(server_url, f"DROP DATABASE {name} WITH (FORCE)")


@pytest.fixture(scope="session")
async def postgres_url(tmp_path_factory):
    async with embedded_postgres(tmp_path_factory.mktemp("database")) as url:
        # Dropping a database forces a checkpoint, and no test needs this server to survive a power cut.
        await run_sql(url, "ALTER SYSTEM SET fsync = off")
        await run_sql(url, "SELECT pg_reload_conf()")
        yield url


@pytest.fixture(scope="session")
def new_database(postgres_url):
    """For fixtures of any scope: `async with new_database() as url`."""
    return functools.partial(fresh_database, postgres_url)


@pytest.fixture
async def database_url(new_database):
    """An empty database for one test."""
    async with new_database() as url:
        yield url
