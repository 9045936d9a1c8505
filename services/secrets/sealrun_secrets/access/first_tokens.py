"""The four tokens that a server needs before anyone can make one."""

import logging
import re

from sealrun_base.credentials import Credential
from sealrun_base.database import Connection
from sealrun_base.errors import StartupError
from sealrun_base.identity import DEFAULT_TENANT, Scope
from sealrun_base.secret import Secret
from sealrun_secrets.access.grants import Grant
from sealrun_secrets.access.tokens import VALID, insert_token, new_token, token_hash
from sealrun_secrets.settings import SecretsSettings

_log = logging.getLogger(__name__)

_TOKEN = re.compile(r"[!-~]{32,512}")
_GRANTS = {
    "admin_token": Grant(DEFAULT_TENANT, [Scope.ADMIN], "admin-token"),
    "platform_token": Grant(None, [Scope.ADMIN], "platform-token"),
    "runner_token": Grant(None, [Scope.RUNNER], "runner-token"),
    "builder_token": Grant(None, [Scope.BUILDER], "builder-token"),
}


async def _admit(connection: Connection, source: Credential, grant: Grant) -> Secret:
    token = source.read()
    if token is not None:
        if not _TOKEN.fullmatch(token.reveal()):
            remedy = (
                "Delete it to get a new one." if source.is_ours else "Make one with `openssl rand -hex 32`."
            )
            raise StartupError(f"{source.label} must hold one token of 32 to 512 ASCII characters. {remedy}")
        row = await connection.fetchrow(
            f"UPDATE tokens SET configured = true WHERE hash = $1 RETURNING tenant, scopes, {VALID} AS valid",
            token_hash(token),
        )
        if row is not None:
            if (row["tenant"], row["scopes"]) != (grant.tenant, grant.scopes):
                raise StartupError(f"{source.label} holds a token that has another role. Give each its own.")
            if row["valid"]:
                return token
            if not source.is_ours:
                _log.warning("The token in %s was revoked or has expired. Replace it.", source.label)
                return token
            token = None
    if token is None:
        token = new_token()
        source.write(token)
    row = await insert_token(connection, token, grant, configured=True)
    await connection.execute(
        "INSERT INTO audit_events (tenant, actor_token_id, action, subject, detail)"
        " VALUES ($1, '', 'token.create', $2, $3)",
        grant.tenant or "",
        row["id"],
        grant.description,
    )
    return token


async def admit_first_tokens(connection: Connection, settings: SecretsSettings) -> dict[str, Secret]:
    """Return the tokens by their settings' names. A file of ours that is missing or revoked is made anew."""
    return {
        name: await _admit(connection, settings.credential(name), grant) for name, grant in _GRANTS.items()
    }
