"""Encrypts what a runner keeps, so that the runner never holds a key."""

import uuid

from sealrun_base.database import Database
from sealrun_base.errors import DataLoss, FailedPrecondition
from sealrun_base.settings import MIB
from sealrun_secrets import fields
from sealrun_secrets.keys.envelope import Place, Purpose, Undecryptable, key_id_of
from sealrun_secrets.keys.tenant import KEY_COLUMNS, TenantKeys

_MAX_PLAINTEXT_BYTES = 8 * MIB
_MAX_CONTEXT = 1000


def _place(tenant: str, context: str) -> Place:
    return Purpose.RUN_DATA, tenant, fields.text(context, "context", _MAX_CONTEXT, required=True), 0


class RunData:
    def __init__(self, database: Database, keys: TenantKeys) -> None:
        self._database = database
        self._keys = keys

    async def encrypt(self, tenant: str, context: str, plaintext: bytes) -> bytes:
        place = _place(tenant, context)
        fields.bounded_bytes(len(plaintext), "plaintext", _MAX_PLAINTEXT_BYTES)
        async with self._database.acquire() as connection:
            key = await self._keys.current(connection, tenant)
        return key.encrypt(plaintext, place)

    async def decrypt(self, tenant: str, context: str, ciphertext: bytes) -> bytes:
        place = _place(tenant, context)
        try:
            row = await self._database.fetchrow(
                f"SELECT {KEY_COLUMNS} FROM tenant_keys k WHERE tenant = $1 AND id = $2",
                tenant,
                uuid.UUID(bytes=key_id_of(ciphertext)),
            )
            if row is None:
                raise FailedPrecondition("KEY_DESTROYED", "The tenant no longer has the key to this data.")
            return self._keys.unwrap(tenant, row).decrypt(ciphertext, place)
        except Undecryptable:
            raise DataLoss("VALUE_DAMAGED", "The data is damaged, or has another context.") from None
