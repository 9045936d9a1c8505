"""Where stored data lies in the blob store, and who may move it."""

from sealrun_base.database import Connection


def encrypted_blob(tenant: str, id: str) -> str:
    return f"values/v2/{tenant}/{id}"


def plain_blob(tenant: str, id: str) -> str:
    """Where version 0.1.0 stored it."""
    return f"values/v1/{tenant}/{id}"


async def claim_plain_blob(connection: Connection, tenant: str, id: str) -> bool:
    """Whether this transaction is the one that may encrypt or remove it. A claim dies with its runner."""
    query = "SELECT pg_try_advisory_xact_lock(hashtextextended($1, 0))"
    return bool(await connection.fetchval(query, f"plain blob {tenant} {id}"))
