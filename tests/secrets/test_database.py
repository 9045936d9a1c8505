"""The pool, the migrations and the embedded server, which every service uses."""

import asyncio
import os
import shutil
import signal
import sys

import asyncpg
import pytest

from sealrun_base.database import DatabaseSettings, embedded_postgres, open_database
from sealrun_base.errors import StartupError, Unavailable
from sealrun_base.secret import Secret
from tests.secrets.harness import eventually, open_vault, refused
from tests.support.database import run_sql

SERVER = """
import asyncio, pathlib, sys
from sealrun_base.database import embedded_postgres
from tests.secrets.harness import open_vault

async def main(data_dir):
    async with embedded_postgres(data_dir) as url, open_vault(url, data_dir) as vault:
        await vault.default.put(K="acknowledged")
        print("stored", flush=True)
        await asyncio.to_thread(sys.stdin.read)

asyncio.run(main(pathlib.Path(sys.argv[1])))
"""


@pytest.fixture
def migrations(tmp_path):
    (tmp_path / "0001_rows.sql").write_text(
        "CREATE TABLE rows (n int PRIMARY KEY); INSERT INTO rows VALUES (1)"
    )
    return tmp_path


async def numbers(url, folder):
    async with open_database(url, "sample", folder) as database:
        return [row["n"] for row in await database.fetch("SELECT n FROM rows ORDER BY n")]


async def test_each_migration_applies_once_and_whole(database_url, migrations):
    assert await asyncio.gather(*(numbers(database_url, migrations) for _ in range(6))) == [[1]] * 6
    second = migrations / "0002_more.sql"
    second.write_text("INSERT INTO rows VALUES (2); SELECT missing")
    with pytest.raises(StartupError, match="Can't migrate"):
        await numbers(database_url, migrations)
    second.write_text("INSERT INTO rows VALUES (3)")
    assert await numbers(database_url, migrations) == [1, 3]
    second.unlink()
    with pytest.raises(StartupError, match="Upgrade sealrun"):
        await numbers(database_url, migrations)
    (migrations / "0003_gap.sql").write_text("")
    with pytest.raises(StartupError, match="no gap"):
        await numbers(database_url, migrations)


async def test_a_bad_url_is_explained_and_not_quoted(migrations):
    for url in ("plum-7731", f"postgresql://user:plum-7731@/db?host={migrations}"):
        with pytest.raises(StartupError, match="Can't use the database") as caught:
            await numbers(Secret(url), migrations)
        assert "plum" not in str(caught.value)


async def test_the_pool_outlives_lost_connections_and_slow_or_cancelled_work(database_url, migrations):
    settings = DatabaseSettings(database_pool_size=1)
    async with open_database(database_url, "sample", migrations, settings) as database:
        await refused(database.execute("SELECT pg_terminate_backend(pg_backend_pid())"), "UNAVAILABLE")
        with pytest.raises(asyncpg.UniqueViolationError):
            await database.execute("INSERT INTO rows VALUES (1)")
        with pytest.raises(Unavailable):
            async with database.transaction() as connection:
                await connection.execute("SELECT pg_sleep(60)", timeout=0.05)
        with pytest.raises(TimeoutError):
            async with database.transaction() as connection, asyncio.timeout(0.1):
                await connection.execute("INSERT INTO rows VALUES (2); SELECT pg_sleep(60)")
        assert await database.fetchval("SELECT count(*) FROM rows") == 1


async def test_a_full_disk_is_a_clear_error(database_url, migrations):
    async with open_database(database_url, "sample", migrations) as database:
        full = database.execute("DO $$ BEGIN RAISE disk_full; END $$")
        await refused(full, "RESOURCE_EXHAUSTED", "DISK_FULL")


async def test_the_embedded_server_survives_kills_and_a_copy_of_its_folder_restores(tmp_path, pytestconfig):
    data_dir = tmp_path / "my data é" / ("long" * 30)
    server = await asyncio.create_subprocess_exec(
        *(sys.executable, "-c", SERVER, data_dir),
        stdin=asyncio.subprocess.PIPE,
        stdout=asyncio.subprocess.PIPE,
        cwd=pytestconfig.rootpath,
    )
    try:
        assert await server.stdout.readline() == b"stored\n"
        with pytest.raises(StartupError, match="Another sealrun server"):
            async with embedded_postgres(data_dir):
                pass
    finally:
        server.kill()
        await server.wait()

    async with embedded_postgres(data_dir) as url, open_vault(url, data_dir) as vault:
        assert await vault.default.values("K") == {"K": "acknowledged"}
        await vault.default.put(K="before the crash")
        pid_file = data_dir / "postgres" / "cluster" / "postmaster.pid"
        killed = pid_file.read_text().split()[0]
        os.kill(int(killed), signal.SIGKILL)

        async def is_back():
            try:
                await run_sql(url, "SELECT 1")
                return await vault.default.values("K") == {"K": "before the crash"}
            except (OSError, asyncpg.PostgresError, Unavailable):
                return False

        await eventually(is_back)
        assert pid_file.read_text().split()[0] != killed
    assert not pid_file.exists()

    copy = shutil.copytree(data_dir, tmp_path / "copy")
    async with embedded_postgres(copy) as url, open_vault(url, copy) as vault:
        assert await vault.default.values("K") == {"K": "before the crash"}
