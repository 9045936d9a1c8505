"""Stores what one run puts out, so that each piece remembers the secrets that it may hold."""

from collections.abc import AsyncIterable, Sequence

from sealrun.runner.v1.value_pb2 import File, Table
from sealrun_runner.model.held_secrets import HeldSecret
from sealrun_runner.steps.secrets import Vault
from sealrun_runner.values.store import Stored, ValueStore
from sealrun_runner.values.tables import Tables


class RunWriter:
    """A run that stores nothing makes no call."""

    def __init__(
        self,
        store: ValueStore,
        tables: Tables,
        vault: Vault,
        *,
        tenant: str,
        run_id: str,
        held: Sequence[HeldSecret],
    ) -> None:
        self._store, self._tables, self._vault = store, tables, vault
        self.tenant, self._run_id = tenant, run_id
        self._not_yet_remembered = held

    async def remember_secrets(self) -> None:
        """Needed only before data leaves that someone else may store under this run's id, as `Run` does."""
        if self._not_yet_remembered:
            await self._vault.remember(self.tenant, self._run_id, self._not_yet_remembered)
            self._not_yet_remembered = ()

    async def put(self, chunks: AsyncIterable[bytes], file: File | None = None) -> Stored:
        """Store a file, or else JSON text."""
        await self.remember_secrets()
        return await self._store.put(self.tenant, chunks, file, run_id=self._run_id)

    async def replace_table(self, name: str, rows: AsyncIterable[bytes]) -> Table:
        await self.remember_secrets()
        return await self._tables.replace(self.tenant, name, rows, run_id=self._run_id)
