"""Connections. Nothing here returns a secret value."""

import json
import uuid
from operator import itemgetter

from asyncpg import Record

from sealrun.secrets.v1 import connection_pb2 as pb
from sealrun_base.database import Connection, Database
from sealrun_base.errors import NotFound, PermissionDenied, ResourceExhausted
from sealrun_base.identity import Call, Scope
from sealrun_base.paging import Page
from sealrun_secrets import audit, fields
from sealrun_secrets.access.limits import CONNECTION_PREFIX, allowed_names, require_connection
from sealrun_secrets.connection_contents import Contents, after_put, after_update, check
from sealrun_secrets.keys.envelope import Purpose
from sealrun_secrets.keys.tenant import KEY_COLUMNS, Decryptor, TenantKeys
from sealrun_secrets.settings import SecretsSettings
from sealrun_secrets.tenant_lock import lock_tenant

_OPTIONS = ("description", "token_key", "token_scheme", "private", "sandbox_disabled", "governed")
_SHOWN = ("name", "value_keys", "settings", *_OPTIONS, "create_time", "update_time")
_WRITTEN = ", ".join(("version", "key_id", "ciphertext", "value_keys", "settings", *_OPTIONS))
_SAVE = f"""
    INSERT INTO connections (tenant, name, {_WRITTEN})
    VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, $13) ON CONFLICT (tenant, name) DO UPDATE
    SET ({_WRITTEN}, update_time) = ($3, $4, $5, $6, $7, $8, $9, $10, $11, $12, $13, now()) RETURNING *"""

Change = pb.PutConnectionRequest | pb.UpdateConnectionRequest


def no_such_connection(name: str) -> NotFound:
    return NotFound(
        "CONNECTION_NOT_FOUND", f"There is no connection `{name}`.", metadata={"connection": name}
    )


def _connection(row: Record) -> pb.Connection:
    shown = {name: row[name] for name in _SHOWN}
    return pb.Connection(**shown | {"settings": json.loads(row["settings"])})


def _permitted(call: Call, name: str) -> str:
    require_connection(call.principal, fields.printable_name(name))
    return name


def _with_options(call: Call, saved: Record | None, request: Change) -> pb.Connection:
    options = _connection(saved) if saved else pb.Connection(token_scheme="Bearer")
    for field, value in request.ListFields():
        if field.name in _OPTIONS:
            setattr(options, field.name, value)
    if saved and saved["governed"] and not options.governed and not call.principal.has(Scope.ADMIN):
        raise PermissionDenied("SCOPE_MISSING", "Lifting a governance policy needs the scope `admin`.")
    return options


class Connections:
    def __init__(self, database: Database, keys: TenantKeys, settings: SecretsSettings) -> None:
        self._database = database
        self._keys = keys
        self._settings = settings

    def _contents(self, tenant: str, saved: Record | None, request: Change) -> Contents:
        def opened(row: Record) -> Contents:
            return Contents.parse(Decryptor(self._keys, tenant)(Purpose.CONNECTION, row), row["settings"])

        if isinstance(request, pb.PutConnectionRequest):
            # A put of every value needs no saved one, and so mends a damaged connection.
            return after_put(opened(saved) if saved and "" in request.values.values() else None, request)
        if saved is None:
            raise no_such_connection(request.name)
        return after_update(opened(saved), request)

    async def _require_room(self, connection: Connection, tenant: str) -> None:
        limit = self._settings.max_connections
        if await connection.fetchval("SELECT count(*) FROM connections WHERE tenant = $1", tenant) >= limit:
            raise ResourceExhausted("TOO_MANY_CONNECTIONS", f"A tenant has at most {limit:,} connections.")

    async def save(self, call: Call, request: Change) -> pb.Connection:
        name = _permitted(call, request.name)
        async with self._database.transaction() as connection:
            await lock_tenant(connection, call.tenant)
            saved = await connection.fetchrow(
                f"SELECT c.*, {KEY_COLUMNS} FROM connections c JOIN tenant_keys k ON k.id = c.key_id"
                " WHERE c.tenant = $1 AND name = $2",
                call.tenant,
                name,
            )
            options = _with_options(call, saved, request)
            contents = self._contents(call.tenant, saved, request)
            check(contents, options, self._settings)
            if saved is None:
                await self._require_room(connection, call.tenant)
            key = await self._keys.current(connection, call.tenant)
            where = call.tenant, name, saved["version"] + 1 if saved else 1
            values = json.dumps(contents.values, ensure_ascii=False).encode()
            [row] = await connection.fetch(
                _SAVE,
                *where,
                uuid.UUID(bytes=key.id),
                key.encrypt(values, (Purpose.CONNECTION, *where)),
                sorted(contents.values),
                json.dumps(contents.settings),
                *(getattr(options, option) for option in _OPTIONS),
            )
            action = "connection.put" if isinstance(request, pb.PutConnectionRequest) else "connection.update"
            switches = ", ".join(option for option in _OPTIONS if row[option] is True)
            await audit.record(connection, call, action, name, switches)
        return _connection(row)

    async def delete(self, call: Call, name: str) -> None:
        _permitted(call, name)
        async with self._database.transaction() as connection:
            await lock_tenant(connection, call.tenant)
            delete = "DELETE FROM connections WHERE tenant = $1 AND name = $2 RETURNING true"
            if not await connection.fetchval(delete, call.tenant, name):
                raise no_such_connection(name)
            await audit.record(connection, call, "connection.delete", name)

    async def get(self, call: Call, name: str) -> pb.Connection:
        row = await self._database.fetchrow(
            f"SELECT {', '.join(_SHOWN)} FROM connections WHERE tenant = $1 AND name = $2",
            call.tenant,
            _permitted(call, name),
        )
        if row is None:
            raise no_such_connection(name)
        return _connection(row)

    async def list(self, call: Call, request: pb.ListConnectionsRequest) -> pb.ListConnectionsResponse:
        page = Page(request, "connections")
        rows = await self._database.fetch(
            f"SELECT {', '.join(_SHOWN)} FROM connections WHERE tenant = $1 AND name > $2"
            " AND ($3::text[] IS NULL OR $4 || name = ANY($3)) ORDER BY name LIMIT $5",
            call.tenant,
            page.after,
            allowed_names(call.principal),
            CONNECTION_PREFIX,
            page.limit,
        )
        connections, token = page.cut(rows, itemgetter("name"), _connection)
        return pb.ListConnectionsResponse(connections=connections, next_page_token=token)
