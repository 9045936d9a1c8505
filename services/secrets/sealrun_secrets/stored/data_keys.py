"""A key for each stored value, file and table. They stay here, so that rotation and deletion reach them."""

import os
import uuid
from collections.abc import Sequence

from sealrun.secrets.v1.stored_data_pb2 import CreateDataKeyRequest, DataKey
from sealrun_base.database import Connection, Database
from sealrun_base.errors import DataLoss
from sealrun_base.tasks import log_failure
from sealrun_secrets import fields
from sealrun_secrets.keys.envelope import KEY_BYTES, Purpose
from sealrun_secrets.keys.tenant import KEY_COLUMNS, Decryptor, TenantKeys
from sealrun_secrets.stored.held_secrets import HeldSecretStore, held_by_run
from sealrun_secrets.stored.names import data_key_names


class DataKeys:
    def __init__(self, database: Database, keys: TenantKeys, held: HeldSecretStore) -> None:
        self._database = database
        self._keys = keys
        self._held = held

    async def create(self, tenant: str, request: CreateDataKeyRequest) -> DataKey:
        name = fields.text(request.name, "name", fields.MAX_ID, required=True)
        run_id = fields.text(request.run_id, "run_id", fields.MAX_ID)
        async with self._database.transaction() as connection:
            key = await self._keys.current(connection, tenant, pin=True)
            held = None
            if request.unknown_origin:
                held = await self._held.of_unknown_origin(connection, tenant)
            elif run_id:
                held = await held_by_run(connection, tenant, run_id)
            material = os.urandom(KEY_BYTES)
            wrapped = key.encrypt(material, (Purpose.DATA_KEY, tenant, name, 0))
            is_new = await connection.fetchval(
                "INSERT INTO data_keys (tenant, name, key_id, ciphertext, held) VALUES ($1, $2, $3, $4, $5)"
                " ON CONFLICT DO NOTHING RETURNING true",
                tenant,
                name,
                uuid.UUID(bytes=key.id),
                wrapped,
                held,
            )
            if is_new:
                return DataKey(name=name, material=material, holds_secrets=held is not None)
            if existing := await self._unwrapped(connection, tenant, [name]):
                return existing[0]
        raise DataLoss("KEY_DAMAGED", f"The data key `{name}` is damaged, or was just destroyed.")

    async def get(self, tenant: str, names: Sequence[str]) -> list[DataKey]:
        async with self._database.acquire() as connection:
            return await self._unwrapped(connection, tenant, data_key_names(names))

    async def _unwrapped(self, connection: Connection, tenant: str, names: list[str]) -> list[DataKey]:
        rows = await connection.fetch(
            f"SELECT name, version, ciphertext, held, {KEY_COLUMNS} FROM data_keys d"
            " JOIN tenant_keys k ON k.id = d.key_id WHERE d.tenant = $1 AND name = ANY($2)",
            tenant,
            names,
        )
        decrypt = Decryptor(self._keys, tenant)
        keys = []
        for row in rows:
            try:
                material = decrypt(Purpose.DATA_KEY, row)
            except DataLoss as error:  # It counts as lost, so that its data can still be deleted.
                log_failure("Unwrapping a data key", error)
            else:
                keys.append(DataKey(name=row["name"], material=material, holds_secrets=bool(row["held"])))
        return keys

    async def delete(self, tenant: str, names: Sequence[str]) -> None:
        # One by one, since locking several rows at once could deadlock with a rotation.
        async with self._database.acquire() as connection:
            for name in data_key_names(names):
                await connection.execute(
                    "DELETE FROM data_keys WHERE tenant = $1 AND name = $2", tenant, name
                )
