"""Named tables. Each points to a stored value in the form that `rows.as_table` writes."""

import contextlib
import re
from collections.abc import AsyncIterable, AsyncIterator

from sealrun.runner.v1.value_pb2 import Table
from sealrun_base.database import Connection, Database
from sealrun_base.errors import NotFound
from sealrun_base.paging import Page
from sealrun_base.settings import MIB
from sealrun_runner.model.step import TABLE_NAME
from sealrun_runner.values.rows import MAX_ROW_BYTES
from sealrun_runner.values.store import Stored, ValueStore

_ROWS_KEY = re.compile(r"([0-9a-f]{32})-([0-9]{1,15})")
_FIRST_ROW = len(b"[\n")
_PAGE_BYTES = MIB
_SELECT = (
    "SELECT t.name, t.row_count, v.size_bytes, t.update_time FROM named_tables t"
    " JOIN stored_values v ON (v.tenant, v.id) = (t.tenant, t.value_id) WHERE t.tenant = $1"
)


def _not_found(name: str) -> NotFound:
    return NotFound("TABLE_NOT_FOUND", f"There is no table {name[:128]!r}.")


def _checked(name: str) -> str:
    if not TABLE_NAME.fullmatch(name):
        raise _not_found(name)
    return name


async def _retire(connection: Connection, tenant: str, name: str) -> bool:
    """Drop the name. Its rows stay an hour, for those who are paging through them."""
    await connection.execute(
        "SELECT pg_advisory_xact_lock(hashtextextended($1, 0))", f"table {tenant} {name}"
    )
    return bool(
        await connection.fetchval(
            "WITH old AS (DELETE FROM named_tables WHERE tenant = $1 AND name = $2 RETURNING value_id)"
            " UPDATE stored_values SET expire_time = now() + interval '1 hour' FROM old"
            " WHERE tenant = $1 AND id = old.value_id RETURNING true",
            tenant,
            name,
        )
    )


class Tables:
    def __init__(self, database: Database, store: ValueStore) -> None:
        self._database = database
        self._store = store

    async def replace(self, tenant: str, name: str, rows: AsyncIterable[bytes], *, run_id: str) -> Table:
        line_ends = 0

        async def counted() -> AsyncIterator[bytes]:
            nonlocal line_ends
            async for chunk in rows:
                line_ends += chunk.count(b"\n")
                yield chunk

        stored = await self._store.put(tenant, counted(), ttl=3600, run_id=run_id)
        async with self._database.transaction() as connection:
            await _retire(connection, tenant, name)
            update_time = await connection.fetchval(
                "WITH kept AS (UPDATE stored_values SET expire_time = NULL WHERE tenant = $1 AND id = $3)"
                " INSERT INTO named_tables (tenant, name, value_id, row_count) VALUES ($1, $2, $3, $4)"
                " RETURNING update_time",
                tenant,
                name,
                stored.id,
                line_ends - 1,
            )
        return Table(
            name=name, row_count=line_ends - 1, size_bytes=stored.size_bytes, update_time=update_time
        )

    async def get(self, tenant: str, name: str) -> Table:
        if row := await self._database.fetchrow(f"{_SELECT} AND t.name = $2", tenant, _checked(name)):
            return Table(**dict(row))
        raise _not_found(name)

    async def page(self, tenant: str, page: Page) -> tuple[list[Table], str]:
        query = f"{_SELECT} AND t.name > $2 ORDER BY t.name LIMIT $3"
        rows = await self._database.fetch(query, tenant, page.after, page.limit)
        return page.cut(rows, lambda row: row["name"], lambda row: Table(**dict(row)))

    async def rows(self, tenant: str, name: str) -> Stored:
        query = "SELECT value_id FROM named_tables WHERE tenant = $1 AND name = $2"
        if id := await self._database.fetchval(query, tenant, _checked(name)):
            return await self._store.get(tenant, id)
        raise _not_found(name)

    async def page_of_rows(self, tenant: str, name: str, page: Page) -> tuple[list[str], str]:
        """A page of rows, and the token for the next: the stored value's id and a byte offset in it."""
        if match := page.after_matching(_ROWS_KEY):
            stored = await self._store.get(tenant, match[1])
            offset = int(match[2])
        else:
            stored = await self.rows(tenant, name)
            offset = _FIRST_ROW
        rows: list[str] = []
        start, unfinished = offset, b""
        reading = self._store.read(stored, offset, _PAGE_BYTES + MAX_ROW_BYTES + 2)
        async with contextlib.aclosing(reading) as chunks:
            async for chunk in chunks:
                *lines, unfinished = (unfinished + chunk).split(b"\n")
                for line in lines:
                    if len(rows) == page.size or offset - start >= _PAGE_BYTES:
                        return rows, page.token_after(f"{stored.id}-{offset}")
                    rows.append(line.removesuffix(b",").decode(errors="replace"))
                    offset += len(line) + 1
        has_more = rows and offset < stored.size_bytes - len(b"]")
        return rows, page.token_after(f"{stored.id}-{offset}") if has_more else ""

    async def delete(self, tenant: str, name: str) -> None:
        async with self._database.transaction() as connection:
            if not await _retire(connection, tenant, _checked(name)):
                raise _not_found(name)
