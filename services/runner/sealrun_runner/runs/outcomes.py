"""The events of ended runs, kept encrypted for retries. They count against their tenant's storage."""

from collections.abc import AsyncIterator
from datetime import timedelta

from sealrun_base.database import Database
from sealrun_base.errors import FailedPrecondition
from sealrun_base.settings import MIB
from sealrun_runner.buffers.spool import Spool
from sealrun_runner.clients.secrets import SecretsClient
from sealrun_runner.clients.tenants import Tenants
from sealrun_runner.runs.claims import HELD_BY_RUNNER, RequestKey
from sealrun_runner.settings import RunnerSettings
from sealrun_runner.values.store import ValueStore

PART_BYTES = MIB


def _context(key: RequestKey, number: int) -> str:
    return f"request v1 {number} {key.request_id}"


class KeptOutcomes:
    def __init__(
        self,
        database: Database,
        runner_id: str,
        secrets: SecretsClient,
        tenants: Tenants,
        store: ValueStore,
        settings: RunnerSettings,
    ) -> None:
        self._database = database
        self._runner_id = runner_id
        self._secrets = secrets
        self._tenants = tenants
        self._store = store
        self._default_quota = settings.max_storage_bytes
        self._retention = timedelta(seconds=settings.request_retention_seconds)

    async def reserve(self, key: RequestKey, size: int) -> bool:
        """Count `size` bytes against the tenant's storage, if they fit."""
        quota = (await self._tenants.settings(key.tenant)).max_storage_bytes or self._default_quota
        if not quota:
            return True
        # Counting a large one that can't fit, even briefly, would fail the tenant's uploads meanwhile.
        if size > PART_BYTES and size + await self._store.size_of_all(key.tenant) > quota:
            return False
        # The bytes are counted before the check, so that runs which end side by side see each other.
        query = f"UPDATE requests SET size_bytes = $4 WHERE {HELD_BY_RUNNER}"
        await self._database.execute(query, *key, self._runner_id, size)
        return await self._store.size_of_all(key.tenant) <= quota

    async def mark_unkept(self, key: RequestKey, run_id: str) -> None:
        """The claim stays, so that a retry is told of the run and doesn't repeat it."""
        await self._database.execute(
            "UPDATE requests SET size_bytes = 0, unkept_run_id = $4, expire_time = now() + $5"
            f" WHERE {HELD_BY_RUNNER}",
            *key,
            self._runner_id,
            run_id,
            self._retention,
        )

    async def keep(self, key: RequestKey, events: Spool) -> None:
        count = 0
        for count, part in enumerate(events.chunks(size=PART_BYTES), 1):
            ciphertext = await self._secrets.encrypt(key.tenant, part, context=_context(key, count))
            await self._database.execute(
                f"INSERT INTO request_parts SELECT tenant, id, $4, $5 FROM requests WHERE {HELD_BY_RUNNER}"
                " ON CONFLICT DO NOTHING",
                *key,
                self._runner_id,
                count,
                ciphertext,
            )
        await self._database.execute(
            "UPDATE requests SET part_count = $4, size_bytes = $5, expire_time = now() + $6"
            f" WHERE {HELD_BY_RUNNER}",
            *key,
            self._runner_id,
            count,
            events.size,
            self._retention,
        )

    async def read(self, key: RequestKey, part_count: int) -> AsyncIterator[bytes]:
        """Each part is fetched only when its reader asks for it."""
        query = "SELECT ciphertext FROM request_parts WHERE tenant = $1 AND request_id = $2 AND number = $3"
        for number in range(1, part_count + 1):
            if (ciphertext := await self._database.fetchval(query, *key, number)) is None:
                raise FailedPrecondition(
                    "REQUEST_EXPIRED", "This request's outcome expired as it was being read."
                )
            yield await self._secrets.decrypt(key.tenant, ciphertext, context=_context(key, number))
