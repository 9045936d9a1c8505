"""Saved tools in PostgreSQL."""

import uuid
from collections.abc import Collection

from asyncpg import Record

from sealrun.runner.v1.tool_service_pb2 import Tool
from sealrun_base.database import Connection, Database
from sealrun_base.errors import Aborted, AlreadyExists, NotFound, ResourceExhausted, invalid_field
from sealrun_base.paging import MAX_PAGE_BYTES
from sealrun_runner.tools.function import NAME

_MAX_QUERY = 200
# The database cuts a page by size too, so that a thousand large tools are never fetched for one.
_PAGE = """
SELECT summary, etag, create_time, update_time, more FROM (
    SELECT *, sum(octet_length(summary)) OVER by_name - octet_length(summary) AS bytes_before,
        lead(name) OVER by_name IS NOT NULL AS more
    FROM (
        SELECT name, summary, etag, create_time, update_time FROM tools
        WHERE tenant = $1 AND name > $2 AND ($3::text[] IS NULL OR name = ANY($3))
            AND NOT EXISTS (SELECT FROM unnest($4::text[]) word WHERE strpos(search_text, word) = 0)
        ORDER BY name LIMIT $5::integer + 1
    ) found WINDOW by_name AS (ORDER BY name)
) sized WHERE bytes_before < $6::integer ORDER BY name LIMIT $5::integer"""
_PUT = """
INSERT INTO tools (tenant, name, etag, search_text, summary, code) VALUES ($1, $2, $3, $4, $5, $6)
ON CONFLICT (tenant, name)
DO UPDATE SET etag = $3, search_text = $4, summary = $5, code = $6, update_time = now()
RETURNING *"""


def tool_not_found(name: str) -> NotFound:
    return NotFound("TOOL_NOT_FOUND", f"There is no tool {name[:64]!r}.")


def _folded(text: str) -> str:
    return text.casefold().replace("\0", " ")


def _tool(row: Record) -> Tool:
    tool = Tool.FromString(row["summary"])
    tool.code = row.get("code", b"").decode()
    tool.etag = row["etag"]
    tool.create_time.FromDatetime(row["create_time"])
    tool.update_time.FromDatetime(row["update_time"])
    return tool


async def _lock_and_check(
    connection: Connection, tenant: str, name: str, etag: str, create_only: bool
) -> bool:
    """Take the tenant's turn to write, check the conditions, and say whether the tool exists."""
    await connection.execute("SELECT pg_advisory_xact_lock(hashtextextended($1, 0))", f"tools {tenant}")
    saved = await connection.fetchval("SELECT etag FROM tools WHERE tenant = $1 AND name = $2", tenant, name)
    if saved and create_only:
        raise AlreadyExists("TOOL_EXISTS", f"There is already a tool {name!r}.")
    if etag and etag != saved:
        change = "changed" if saved else "deleted"
        raise Aborted("ETAG_MISMATCH", f"The tool {name!r} has been {change} since it was read.")
    return saved is not None


class ToolStore:
    def __init__(self, database: Database, max_tools: int) -> None:
        self._database = database
        self._max_tools = max_tools

    async def put(self, tenant: str, tool: Tool, etag: str, create_only: bool) -> Tool:
        summary = Tool()
        summary.CopyFrom(tool)
        summary.ClearField("code")
        summary.ClearField("warnings")
        words = _folded(f"{tool.title}\n{tool.name}\n{tool.description}")
        async with self._database.transaction() as connection:
            if not await _lock_and_check(connection, tenant, tool.name, etag, create_only):
                count = await connection.fetchval("SELECT count(*) FROM tools WHERE tenant = $1", tenant)
                if count >= self._max_tools:
                    message = f"A tenant can save {self._max_tools:,} tools. Delete some first."
                    raise ResourceExhausted("TOO_MANY_TOOLS", message)
            (row,) = await connection.fetch(
                _PUT,
                tenant,
                tool.name,
                uuid.uuid4().hex,
                words,
                summary.SerializeToString(),
                tool.code.encode(),
            )
        return _tool(row)

    async def get(self, tenant: str, name: str) -> Tool:
        query = "SELECT * FROM tools WHERE tenant = $1 AND name = $2"
        if NAME.fullmatch(name) and (row := await self._database.fetchrow(query, tenant, name)):
            return _tool(row)
        raise tool_not_found(name)

    async def page(
        self, tenant: str, size: int, after: str, query: str = "", only: Collection[str] | None = None
    ) -> tuple[list[Tool], str]:
        """Return the tools whose names follow `after`, and the last one's name if there are more."""
        if len(query) > _MAX_QUERY:
            raise invalid_field("query", f"must be at most {_MAX_QUERY} characters")
        names = None if only is None else list(filter(NAME.fullmatch, only))
        rows = await self._database.fetch(
            _PAGE, tenant, after, names, _folded(query).split(), size, MAX_PAGE_BYTES
        )
        tools = list(map(_tool, rows))
        for tool in tools:
            tool.ClearField("npm_lock")
        return tools, tools[-1].name if rows and rows[-1]["more"] else ""

    async def delete(self, tenant: str, name: str, etag: str) -> None:
        async with self._database.transaction() as connection:
            if not (
                NAME.fullmatch(name)
                and await _lock_and_check(connection, tenant, name, etag, create_only=False)
            ):
                raise tool_not_found(name)
            await connection.execute("DELETE FROM tools WHERE tenant = $1 AND name = $2", tenant, name)

    async def purge(self, tenant: str) -> None:
        await self._database.execute("DELETE FROM tools WHERE tenant = $1", tenant)
