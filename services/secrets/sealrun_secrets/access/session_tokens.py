"""Tokens that are limited to one session.

One is its maker's id and the session's, encrypted under the tenant's key. Nothing is stored, so a caller
may make any number, and none needs cleaning up: a session's id is never used again.
"""

import json
import re
import uuid

from sealrun_base.database import Database
from sealrun_base.errors import Unauthenticated
from sealrun_base.identity import TENANT_NAME, Authenticator, Call, Principal, Scope
from sealrun_base.secret import Secret
from sealrun_secrets import fields
from sealrun_secrets.access.tokens import VALID
from sealrun_secrets.keys.envelope import Place, Purpose, Undecryptable, key_id_of
from sealrun_secrets.keys.tenant import KEY_COLUMNS, TenantKeys

_PREFIX = "sealrun_session_"
_TOKEN = re.compile(rf"{_PREFIX}(?P<tenant>{TENANT_NAME.pattern})\.(?P<ciphertext>(?:[0-9a-f]{{2}})+)")


def _place(tenant: str) -> Place:
    return Purpose.SESSION_TOKEN, tenant, "", 0


class SessionTokens:
    def __init__(self, database: Database, keys: TenantKeys, stored_tokens: Authenticator) -> None:
        self._database = database
        self._keys = keys
        self._stored_tokens = stored_tokens

    async def create(self, call: Call, session: str) -> Secret:
        fields.text(session, "session", fields.MAX_ID, required=True)
        async with self._database.acquire() as connection:
            key = await self._keys.current(connection, call.tenant)
        claims = json.dumps([call.principal.token_id, session]).encode()
        return Secret(f"{_PREFIX}{call.tenant}.{key.encrypt(claims, _place(call.tenant)).hex()}")

    async def authenticate(self, token: Secret) -> Principal:
        """Check a token of either kind."""
        match = _TOKEN.fullmatch(token.reveal())
        if match is None:
            return await self._stored_tokens(token)
        tenant = match["tenant"]
        try:
            maker, session = json.loads(await self._decrypt(tenant, bytes.fromhex(match["ciphertext"])))
        except Undecryptable:
            raise Unauthenticated("TOKEN_INVALID", "This server doesn't know the token.") from None
        if not await self._database.fetchval(f"SELECT true FROM tokens WHERE id = $1 AND {VALID}", maker):
            raise Unauthenticated(
                "TOKEN_REVOKED", "The token that made this one was revoked, or has expired."
            )
        return Principal(
            token_id=maker,
            tenant=tenant,
            scopes=frozenset({Scope.SESSION}),
            secrets=frozenset(),
            tools=frozenset(),
            session=session,
        )

    async def _decrypt(self, tenant: str, ciphertext: bytes) -> bytes:
        row = await self._database.fetchrow(
            f"SELECT {KEY_COLUMNS} FROM tenant_keys k WHERE tenant = $1 AND id = $2",
            tenant,
            uuid.UUID(bytes=key_id_of(ciphertext)),
        )
        if row is None:
            raise Undecryptable
        return self._keys.unwrap(tenant, row).decrypt(ciphertext, _place(tenant))
