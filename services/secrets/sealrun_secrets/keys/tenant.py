"""Tenant keys. Unwrapping takes microseconds, so none is cached, and a destroyed one is gone at once."""

import os
import uuid

from asyncpg import Record

from sealrun_base.database import Connection
from sealrun_base.errors import DataLoss
from sealrun_secrets.keys.envelope import KEY_BYTES, Key, Place, Purpose, Undecryptable
from sealrun_secrets.keys.root import RootKeys
from sealrun_secrets.tenant_lock import no_such_tenant

# What `unwrap` reads, for a query in which `tenant_keys` is `k`.
KEY_COLUMNS = "k.id AS key_id, k.root_key_id, k.wrapped"


def _place(tenant: str, key_id: uuid.UUID) -> Place:
    return Purpose.TENANT_KEY, tenant, key_id.hex, 0


class TenantKeys:
    def __init__(self, roots: RootKeys) -> None:
        self._roots = roots

    async def create(self, connection: Connection, tenant: str) -> None:
        root = await self._roots.current(connection)
        key_id = uuid.uuid4()
        await connection.execute(
            "INSERT INTO tenant_keys (id, tenant, root_key_id, wrapped) VALUES ($1, $2, $3, $4)",
            key_id,
            tenant,
            root.id.hex(),
            root.encrypt(os.urandom(KEY_BYTES), _place(tenant, key_id)),
        )

    def _material(self, tenant: str, row: Record) -> bytes:
        try:
            return self._roots.get(row["root_key_id"]).decrypt(row["wrapped"], _place(tenant, row["key_id"]))
        except Undecryptable:
            raise DataLoss("KEY_DAMAGED", f"A key of the tenant `{tenant}` is damaged.") from None

    def unwrap(self, tenant: str, row: Record) -> Key:
        return Key(row["key_id"].bytes, self._material(tenant, row))

    def rewrap(self, tenant: str, row: Record, root: Key) -> bytes:
        return root.encrypt(self._material(tenant, row), _place(tenant, row["key_id"]))

    async def current(self, connection: Connection, tenant: str, *, pin: bool = False) -> Key:
        """`pin` holds off the tenant's deletion until the transaction ends, without taking turns."""
        query = f"SELECT {KEY_COLUMNS} FROM tenant_keys k WHERE tenant = $1 AND retire_time IS NULL"
        row = await connection.fetchrow(f"{query} FOR KEY SHARE" if pin else query, tenant)
        if row is None:
            raise no_such_tenant(tenant)
        return self.unwrap(tenant, row)


class Decryptor:
    """Decrypts one tenant's rows during one call, unwrapping each key once."""

    def __init__(self, keys: TenantKeys, tenant: str) -> None:
        self._keys = keys
        self._tenant = tenant
        self._unwrapped: dict[uuid.UUID, Key] = {}

    def __call__(self, purpose: Purpose, row: Record) -> bytes:
        """For a row with `name`, `version`, `ciphertext` and `KEY_COLUMNS`."""
        if (key := self._unwrapped.get(row["key_id"])) is None:
            key = self._unwrapped[row["key_id"]] = self._keys.unwrap(self._tenant, row)
        try:
            return key.decrypt(row["ciphertext"], (purpose, self._tenant, row["name"], row["version"]))
        except Undecryptable:
            message = f"The stored {purpose} `{row['name']}` is damaged."
            if purpose in (Purpose.SECRET, Purpose.CONNECTION):
                message += " Put its value again."
            raise DataLoss("VALUE_DAMAGED", message) from None
