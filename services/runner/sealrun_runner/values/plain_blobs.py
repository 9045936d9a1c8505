"""Encrypts, in the background, what version 0.1.0 stored in the clear.

The encrypted blob is made durable, then the row is switched to it, and only then is the plain blob removed.
The row says which of these is left to do, so any runner can go on from wherever another was killed.
"""

import contextlib

from sealrun_base.blobs import BlobStore
from sealrun_base.database import Database
from sealrun_base.errors import ServiceError, Unavailable
from sealrun_base.tasks import log_failure
from sealrun_runner.values.keys import DataKeys
from sealrun_runner.values.layout import claim_plain_blob, encrypted_blob, plain_blob

_BATCH = 500
_WHOLE_AND_LIVE = (
    "has_plain_blob AND (sha256 IS NOT NULL OR encrypted_sha256 IS NOT NULL)"
    " AND (expire_time IS NULL OR expire_time > clock_timestamp())"
)


class PlainBlobs:
    def __init__(self, database: Database, blobs: BlobStore, keys: DataKeys) -> None:
        self._database = database
        self._blobs = blobs
        self._keys = keys

    async def encrypt_all(self) -> None:
        query = (
            f"SELECT tenant, id FROM stored_values WHERE {_WHOLE_AND_LIVE} AND (tenant, id) > ($1, $2)"
            f" ORDER BY tenant, id LIMIT {_BATCH}"
        )
        tenant = id = ""
        while rows := await self._database.fetch(query, tenant, id):
            for tenant, id in rows:
                try:
                    if await self._encrypt(tenant, id):
                        await self._remove_plain_blob(tenant, id)
                except Unavailable:  # The others would fail too.
                    raise
                except ServiceError as error:  # It stays as it is, for the next round.
                    log_failure(f"Encrypting the stored value {id}", error)

    async def _encrypt(self, tenant: str, id: str) -> bool:
        """Whether it is encrypted now. It isn't if another runner is at it, or it is gone."""
        async with self._database.transaction() as connection:
            if not await claim_plain_blob(connection, tenant, id):
                return False
            # A large blob takes long, and a managed database may end a transaction that seems idle.
            await connection.execute("SET LOCAL idle_in_transaction_session_timeout = 0")
            row = await connection.fetchrow(
                "SELECT sha256, size_bytes FROM stored_values"
                f" WHERE tenant = $1 AND id = $2 AND {_WHOLE_AND_LIVE}",
                tenant,
                id,
            )
            if row is None or row["sha256"] is None:
                return row is not None
            cipher = (await self._keys.create_for_unknown_origin(tenant, id)).cipher
            encryption = cipher.encryption()
            async with contextlib.aclosing(self._blobs.get(plain_blob(tenant, id))) as chunks:
                await self._blobs.put(encrypted_blob(tenant, id), encryption.stream(chunks), durable=True)
            await connection.execute(
                "UPDATE stored_values SET sha256 = NULL, encrypted_sha256 = $3, is_damaged = $4"
                " WHERE tenant = $1 AND id = $2",
                tenant,
                id,
                cipher.encrypt_checksum(row["sha256"], row["size_bytes"]),
                encryption.checksum.hexdigest() != row["sha256"],
            )
        return True

    async def _remove_plain_blob(self, tenant: str, id: str) -> None:
        await self._blobs.delete(plain_blob(tenant, id))
        query = "UPDATE stored_values SET has_plain_blob = false WHERE tenant = $1 AND id = $2"
        await self._database.execute(query, tenant, id)
