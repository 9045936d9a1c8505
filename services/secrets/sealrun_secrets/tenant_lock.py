"""The lock under which a tenant's data is changed, and the error for a tenant that isn't there."""

from asyncpg import Record

from sealrun_base.database import Connection
from sealrun_base.errors import NotFound


def no_such_tenant(name: str) -> NotFound:
    return NotFound("TENANT_NOT_FOUND", f"There is no tenant `{name}`.")


async def lock_tenant(connection: Connection, tenant: str) -> Record:
    """Every change starts here. A tenant's changes take turns, so counts hold and nothing deadlocks."""
    row = await connection.fetchrow(
        "SELECT * FROM tenants WHERE name = $1 AND pending_purges IS NULL FOR NO KEY UPDATE", tenant
    )
    if row is None:
        raise no_such_tenant(tenant)
    return row
