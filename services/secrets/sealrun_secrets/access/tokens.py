"""Bearer tokens, of which only hashes are stored."""

import hashlib
import secrets
from collections.abc import Iterable
from operator import itemgetter

from asyncpg import Record

from sealrun.secrets.v1 import access_pb2
from sealrun_base.database import Connection, Database
from sealrun_base.errors import NotFound, ResourceExhausted, Unauthenticated
from sealrun_base.identity import Call, Principal
from sealrun_base.paging import Page
from sealrun_base.secret import Secret
from sealrun_secrets import audit, fields
from sealrun_secrets.access.grants import Grant, parse_grant
from sealrun_secrets.settings import SecretsSettings
from sealrun_secrets.tenant_lock import lock_tenant

VALID = "(revoke_time IS NULL AND coalesce(expire_time > now(), true))"


def new_token() -> Secret:
    return Secret(f"sealrun_{secrets.token_hex(32)}")  # The prefix lets scanners spot a leaked one.


def token_hash(token: Secret) -> bytes:
    return hashlib.sha256(token.reveal().encode(errors="replace")).digest()


def name_list(names: Iterable[str] | None) -> access_pb2.NameList | None:
    return None if names is None else access_pb2.NameList(names=sorted(names))


def _owned_by(tenant: str) -> str:
    """A condition on `$1`, the tenant or the empty string, in a form that the index serves."""
    return "tenant = $1" if tenant else "tenant IS NULL AND $1 = ''"


def _token(row: Record) -> access_pb2.Token:
    plain = ("id", "tenant", "description", "scopes", "create_time", "expire_time", "revoke_time")
    return access_pb2.Token(
        **{name: row[name] for name in plain},
        secrets=name_list(row["secrets"]),
        tools=name_list(row["tools"]),
    )


async def insert_token(
    connection: Connection, token: Secret, grant: Grant, configured: bool = False
) -> Record:
    [row] = await connection.fetch(
        "INSERT INTO tokens (id, hash, configured, tenant, scopes, description, secrets, tools, expire_time)"
        " VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9) RETURNING *",
        f"tok_{secrets.token_hex(10)}",
        token_hash(token),
        configured,
        grant.tenant,
        grant.scopes,
        grant.description,
        grant.secrets,
        grant.tools,
        grant.expire_time,
    )
    return row


class Tokens:
    def __init__(self, database: Database, settings: SecretsSettings) -> None:
        self._database = database
        self._settings = settings

    async def authenticate(self, token: Secret) -> Principal:
        row = await self._database.fetchrow(
            f"SELECT id, tenant, scopes, secrets, tools, revoke_time, {VALID} AS valid FROM tokens"
            " WHERE hash = $1",
            token_hash(token),
        )
        if row is None:
            raise Unauthenticated("TOKEN_INVALID", "This server doesn't know the token.")
        if row["revoke_time"]:
            raise Unauthenticated("TOKEN_REVOKED", "The token was revoked.")
        if not row["valid"]:
            raise Unauthenticated("TOKEN_EXPIRED", "The token has expired.")
        return Principal(
            token_id=row["id"],
            tenant=row["tenant"],
            scopes=frozenset(row["scopes"]),
            secrets=None if row["secrets"] is None else frozenset(row["secrets"]),
            tools=None if row["tools"] is None else frozenset(row["tools"]),
        )

    async def create(
        self, call: Call, request: access_pb2.CreateTokenRequest
    ) -> access_pb2.CreateTokenResponse:
        async with self._database.transaction() as connection:
            # Read afresh: a revoked token that a cache still admits mustn't make itself a successor.
            maker = await connection.fetchrow(
                f"SELECT expire_time FROM tokens WHERE id = $1 AND {VALID}", call.principal.token_id
            )
            if maker is None:
                raise Unauthenticated("TOKEN_REVOKED", "The token was revoked, or has expired.")
            grant = parse_grant(request, call, maker["expire_time"])
            tenant = grant.tenant or ""
            limit = self._settings.max_tokens
            if tenant:
                await lock_tenant(connection, tenant)
            count = f"SELECT count(*) FROM tokens WHERE {_owned_by(tenant)} AND {VALID}"
            if await connection.fetchval(count, tenant) >= limit:
                raise ResourceExhausted("TOO_MANY_TOKENS", f"The limit is {limit:,} tokens. Revoke some.")
            token = new_token()
            row = await insert_token(connection, token, grant)
            await audit.record(connection, call, "token.create", row["id"], ", ".join(grant.scopes), tenant)
        return access_pb2.CreateTokenResponse(token=_token(row), secret=token.reveal())

    async def list(self, call: Call, request: access_pb2.ListTokensRequest) -> access_pb2.ListTokensResponse:
        page = Page(request, "tokens")
        rows = await self._database.fetch(
            f"SELECT * FROM tokens WHERE {_owned_by(call.tenant)} AND position > $2 AND ($3 OR {VALID})"
            " ORDER BY position LIMIT $4",
            call.tenant,
            page.after_number() or 0,
            request.show_ended,
            page.limit,
        )
        tokens, token = page.cut(rows, itemgetter("position"), _token)
        return access_pb2.ListTokensResponse(tokens=tokens, next_page_token=token)

    async def revoke(self, call: Call, token_id: str) -> access_pb2.Token:
        fields.text(token_id, "id", fields.MAX_ID, required=True)
        async with self._database.transaction() as connection:
            row = await connection.fetchrow(
                f"SELECT * FROM tokens WHERE {_owned_by(call.tenant)} AND id = $2 FOR UPDATE",
                call.tenant,
                token_id,
            )
            if row is None:
                raise NotFound("TOKEN_NOT_FOUND", "There is no token with this id.")
            if row["revoke_time"] is None:
                [row] = await connection.fetch(
                    "UPDATE tokens SET revoke_time = now() WHERE id = $1 RETURNING *", token_id
                )
                await audit.record(connection, call, "token.revoke", token_id)
        return _token(row)

    async def prune(self) -> None:
        await self._database.execute(
            "DELETE FROM tokens WHERE id IN (SELECT id FROM tokens WHERE NOT configured"
            " AND least(revoke_time, expire_time) < now() - make_interval(secs => $1)"
            " FOR UPDATE SKIP LOCKED)",
            self._settings.audit_retention,
        )
