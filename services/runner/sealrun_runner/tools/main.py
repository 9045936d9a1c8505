"""Wires saved tools together."""

import contextlib
from collections.abc import AsyncIterator

from sealrun_base.database import Database
from sealrun_base.peers import Peer
from sealrun_runner.llm.models import Models
from sealrun_runner.steps.pipeline import Pipeline
from sealrun_runner.tools.calling import Calls
from sealrun_runner.tools.checking import Checker
from sealrun_runner.tools.schemas import Schemas
from sealrun_runner.tools.servicer import ToolServicer
from sealrun_runner.tools.settings import ToolSettings
from sealrun_runner.tools.store import ToolStore


@contextlib.asynccontextmanager
async def open_tools(
    pipeline: Pipeline, database: Database, builder: Peer, models: Models
) -> AsyncIterator[ToolServicer]:
    settings = ToolSettings(data_dir=pipeline.settings.data_dir)
    schemas = Schemas(settings.schema_check_seconds)
    try:
        yield ToolServicer(
            store=ToolStore(database, settings.max_tools),
            checker=Checker(pipeline.programs, schemas, pipeline.settings),
            calls=Calls(pipeline, schemas, settings.max_model_text_bytes),
            models=models,
            builder=builder,
            tenants=pipeline.tenants,
        )
    finally:
        await schemas.close()
