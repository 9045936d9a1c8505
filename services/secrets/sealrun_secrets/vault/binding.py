"""Hands a run its values: the only way by which one leaves the vault."""

import contextlib
from collections.abc import Sequence
from pathlib import Path

from asyncpg import Record

from sealrun.secrets.v1.secrets_pb2 import BindRequest, BindResponse, BoundConnection, BoundSecret
from sealrun_base.database import Database
from sealrun_base.errors import DataLoss, FailedPrecondition, PermissionDenied, ServiceError
from sealrun_secrets import fields
from sealrun_secrets.access.limits import outside_limits
from sealrun_secrets.keys.envelope import Purpose
from sealrun_secrets.keys.tenant import Decryptor, TenantKeys, no_such_tenant
from sealrun_secrets.stored.held_secrets import HeldSecretStore
from sealrun_secrets.vault.connections import no_such_connection
from sealrun_secrets.vault.contents import Contents
from sealrun_secrets.vault.similar import similar_names

_BIND = Path(__file__).with_name("bind.sql").read_text(encoding="utf-8")
_MAX_NAMES = 10_000
_MAX_CONNECTIONS = 50
_NO_HOST = "deleted.invalid"  # A copy keeps only that it was sealed, which any host says.
_CLOSED = {
    "CONNECTION_PRIVATE": "it is private",
    "CONNECTION_SANDBOX_DISABLED": "its use in sandboxes is switched off",
    "CONNECTION_GOVERNED": "it is under a governance policy",
    "TENANT_GOVERNED": "its tenant is under a governance policy",
}


def _possible_names(names: Sequence[str], field: str) -> list[str]:
    """Any other is just a name that doesn't exist."""
    fields.at_most(names, field, _MAX_NAMES)
    return [name for name in names if fields.is_secret_name(name)]


def _secret(decrypt: Decryptor, row: Record, blank: bool) -> BoundSecret:
    return BoundSecret(
        name=row["name"],
        value="" if blank else decrypt(Purpose.SECRET, row).decode(),
        allowed_hosts=row["allowed_hosts"],
        allow_in_url=row["allow_in_url"],
        version=row["version"],
    )


def _connection(decrypt: Decryptor, row: Record, blank: bool) -> BoundConnection:
    contents = Contents.parse(decrypt(Purpose.CONNECTION, row), row["settings"])
    return BoundConnection(
        name=row["name"],
        values=dict.fromkeys(contents.values, "") if blank else contents.values,
        settings=contents.settings,
        authorization="" if blank else contents.authorization(row["token_key"], row["token_scheme"]),
        version=row["version"],
    )


class Binder:
    def __init__(self, database: Database, keys: TenantKeys, held: HeldSecretStore, max_bytes: int) -> None:
        self._database, self._keys, self._held, self._max_bytes = database, keys, held, max_bytes

    async def bind(self, tenant: str, request: BindRequest) -> BindResponse:
        fields.at_most(request.connections, "connections", _MAX_CONNECTIONS)
        rows = await self._database.fetch(
            _BIND,
            tenant,
            fields.text(request.run_id, "run_id", fields.MAX_ID, required=True),
            fields.text(request.caller_token_id, "caller_token_id", fields.MAX_ID, required=True),
            _possible_names(request.names, "names"),
            request.whole_scope,
            _possible_names(request.scope.names, "scope.names") if request.HasField("scope") else None,
            _possible_names(request.mask_names, "mask_names"),
            [fields.printable_name(name, "connections") for name in dict.fromkeys(request.connections)],
            request.check_only,
            self._max_bytes,
        )
        decrypt, response, connections = Decryptor(self._keys, tenant), BindResponse(), {}
        for row in sorted(rows, key=lambda row: row["name"]):
            if row["refusal"]:
                raise self._refusal(row["refusal"], row["name"])
            if row["kind"] == "connection":
                connections[row["name"]] = _connection(decrypt, row, request.check_only)
            elif row["kind"] == "earlier":
                with contextlib.suppress(DataLoss):  # Or putting a damaged secret again wouldn't mend it.
                    response.earlier.append(_secret(decrypt, row, request.check_only))
            else:
                target = response.secrets if row["kind"] == "secret" else response.masked
                target.append(_secret(decrypt, row, request.check_only))
        if request.mask_names and not request.check_only:
            response.earlier.extend(await self._deleted(tenant, request))
        response.connections.extend(connections[name] for name in request.connections)
        response.similar_names.extend(await similar_names(self._database, tenant, request, response))
        return response

    async def _deleted(self, tenant: str, request: BindRequest) -> list[BoundSecret]:
        names = sorted(set(_possible_names(request.mask_names, "mask_names")))
        held = await self._held.deleted(tenant, request.run_id, request.caller_token_id, names)
        return [
            BoundSecret(
                name=each.name,
                value=each.value,
                version=each.version,
                allowed_hosts=[_NO_HOST] if each.sealed else [],
            )
            for each in held.secrets
        ]

    def _refusal(self, reason: str, name: str) -> ServiceError:
        match reason:
            case "TENANT_NOT_FOUND":
                return no_such_tenant(name)
            case "CALLER_TOKEN_INVALID":
                return PermissionDenied(reason, "The token that started the run isn't valid for this tenant.")
            case "SECRET_EXPIRED":
                message = f"The secret `{name}` has expired. Put a new value."
                return FailedPrecondition(reason, message, metadata={"secret": name})
            case "BIND_TOO_LARGE":
                return FailedPrecondition(
                    reason,
                    f"The step's secrets exceed {self._max_bytes:,} bytes. Narrow them with `secret_access`.",
                )
            case "CONNECTION_NOT_FOUND":
                return no_such_connection(name)
            case "CONNECTION_NOT_ALLOWED":
                return outside_limits("connection", name)
        message = f"The connection `{name}` can't be given to a step: {_CLOSED[reason]}."
        return FailedPrecondition(reason, message, metadata={"connection": name})
