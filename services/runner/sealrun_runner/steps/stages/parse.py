"""The first stage checks a step's blocks and inputs, and finds the stored values that they refer to."""

from sealrun_base.copies import rest_between_copies
from sealrun_runner.steps.stages.context import RunContext
from sealrun_runner.values.store import ValueStore
from sealrun_runner.values.tables import Tables
from sealrun_runner.values.transformer import Transformer
from sealrun_runner.values.tree import StepValues, resolve_values


class ParseStage:
    def __init__(self, store: ValueStore, tables: Tables, transformer: Transformer, max_depth: int) -> None:
        self._store = store
        self._tables = tables
        self._transformer = transformer
        self._max_depth = max_depth

    async def parse(self, context: RunContext) -> StepValues:
        await rest_between_copies(context.step.size_bytes)
        return await resolve_values(
            context.step.message,
            tenant=context.call.tenant,
            store=self._store,
            tables=self._tables,
            transformer=self._transformer,
            spools=context.spools,
            max_depth=self._max_depth,
        )
