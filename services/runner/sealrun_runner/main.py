"""Wires the runner together."""

import asyncio
import contextlib
import functools
import time
from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass
from pathlib import Path

from sealrun.runner.v1.step_pb2 import Limits
from sealrun_base import telemetry
from sealrun_base.blobs import BlobStore
from sealrun_base.database import open_database
from sealrun_base.errors import ServiceError
from sealrun_base.ledger import Ledger
from sealrun_base.peers import Peer
from sealrun_base.rpc.servicer import Servicer
from sealrun_base.secret import Secret
from sealrun_base.tasks import every, in_background
from sealrun_base.telemetry import metrics
from sealrun_runner.agent.settings import AgentSettings
from sealrun_runner.agent.workspace import Workspaces
from sealrun_runner.api.agent_service import AgentServicer
from sealrun_runner.api.capabilities import Capabilities
from sealrun_runner.api.run_service import RunServicer
from sealrun_runner.api.runner_service import RunnerServicer
from sealrun_runner.api.tool_service import ToolServicer
from sealrun_runner.api.value_service import ValueServicer
from sealrun_runner.backends.jail.backend import LocalSettings
from sealrun_runner.backends.local import LocalBackends, open_local_backends
from sealrun_runner.backends.remote.main import RemoteSettings, open_remote_backend
from sealrun_runner.backends.routing import Backends
from sealrun_runner.clients.builder import BuilderClient
from sealrun_runner.clients.compiler import CompilerClient
from sealrun_runner.clients.runner import Dial
from sealrun_runner.clients.secrets import SecretsClient
from sealrun_runner.clients.tenants import Tenants
from sealrun_runner.cluster.membership import HEARTBEAT_SECONDS, Cluster
from sealrun_runner.egress.main import EgressSettings, open_egress
from sealrun_runner.llm.models import Models
from sealrun_runner.model.job import SandboxExtras
from sealrun_runner.model.step import limits_of
from sealrun_runner.output.delivery import Delivery
from sealrun_runner.runs.active import ActiveRuns
from sealrun_runner.runs.claims import Claims
from sealrun_runner.runs.history import History
from sealrun_runner.runs.outcomes import KeptOutcomes
from sealrun_runner.settings import RunnerSettings
from sealrun_runner.steps.admitted import AdmittedSteps
from sealrun_runner.steps.forwarding import ForwardingSteps
from sealrun_runner.steps.idempotency import IdempotentRuns
from sealrun_runner.steps.images import Images
from sealrun_runner.steps.pipeline import Pipeline
from sealrun_runner.steps.secrets import Vault
from sealrun_runner.steps.sessions import Sessions
from sealrun_runner.steps.unary import UnaryReplies
from sealrun_runner.tenancy import purging
from sealrun_runner.tenancy.admission.main import open_admission
from sealrun_runner.tenancy.allowances import Allowances
from sealrun_runner.tenancy.caps.main import open_caps
from sealrun_runner.tools.calling import ToolCaller
from sealrun_runner.tools.checking import Checker
from sealrun_runner.tools.schemas import Schemas
from sealrun_runner.tools.settings import ToolSettings
from sealrun_runner.tools.store import ToolStore
from sealrun_runner.values.keys import DataKeys
from sealrun_runner.values.plain_blobs import PlainBlobs
from sealrun_runner.values.store import ValueStore
from sealrun_runner.values.tables import Tables
from sealrun_runner.values.transformer import Transformer
from sealrun_sandbox.images.cache import ImageCache, ImageCacheSettings, open_image_cache
from sealrun_sandbox.scratch import own_folder

__all__ = ["RunnerPeers", "RunnerSettings", "open_runner", "open_sandboxes"]

_MIGRATIONS = Path(__file__).with_name("migrations")
_STOP_SECONDS = 5  # For cancelled steps to report, and for their outcomes to be kept.


@dataclass(frozen=True, slots=True)
class RunnerPeers:
    compiler: Peer
    builder: Peer
    secrets: Peer
    access: Peer
    dial: Dial


@dataclass(frozen=True, slots=True)
class Runner:
    servicers: list[Servicer]
    pipeline: Pipeline
    cluster: Cluster
    requests: IdempotentRuns

    async def drain(self, grace: float) -> None:
        """Refuse new steps, give the others `grace` seconds, and then cancel them."""
        deadline = time.monotonic() + grace
        if not await self.pipeline.admission.drain(grace):
            self.pipeline.runs.cancel_all("The server shut down before the step had ended.")
            await self.pipeline.admission.drain(_STOP_SECONDS)
        await self.requests.close(max(_STOP_SECONDS, deadline - time.monotonic()))


def open_sandboxes(
    settings: RunnerSettings,
    folder: Path,
    furnishing: SandboxExtras | None = None,
    images: ImageCache | None = None,
) -> AbstractAsyncContextManager[LocalBackends]:
    process, isolate = (limits_of(Limits(), settings, in_isolate=each) for each in (False, True))
    return open_local_backends(
        LocalSettings(data_dir=settings.data_dir), folder, process, isolate, furnishing, images
    )


def _observing(pipeline: Pipeline) -> contextlib.AbstractContextManager[object]:
    admission = pipeline.admission
    return telemetry.observing(
        {
            metrics.STEPS_RUNNING: lambda: admission.running,
            metrics.STEPS_QUEUED: lambda: admission.queued + pipeline.allowances.waiting,
            metrics.STEPS_HELD: lambda: admission.held,
            metrics.STEPS_CAPACITY: lambda: pipeline.settings.max_running_steps,
            metrics.SESSIONS_OPEN: pipeline.sessions.count,
        }
    )


async def _last_flush(history: History) -> None:
    with contextlib.suppress(ServiceError, TimeoutError):
        await asyncio.wait_for(history.flush(), _STOP_SECONDS)


@contextlib.asynccontextmanager
async def open_runner(
    settings: RunnerSettings,
    egress_settings: EgressSettings,
    database_url: Secret,
    blobs: BlobStore,
    peers: RunnerPeers,
    ledger: Ledger,
) -> AsyncIterator[Runner]:
    async with contextlib.AsyncExitStack() as stack:
        enter = stack.enter_async_context
        folder = stack.enter_context(own_folder(settings.data_dir.absolute() / "scratch"))
        database = await enter(open_database(database_url, "runner", _MIGRATIONS))
        egress = await enter(open_egress(egress_settings, folder))
        cache_settings = ImageCacheSettings(data_dir=settings.data_dir)
        cache_settings = cache_settings.model_copy(
            update={"image_cache_bytes": cache_settings.image_cache_bytes // ledger.workers}
        )  # Each worker process unpacks images for itself.
        cache = await enter(open_image_cache(cache_settings, blobs))
        local = await enter(open_sandboxes(settings, folder, egress.furnishing, cache))

        cluster, tenants = Cluster(database, peers.dial), Tenants(peers.access)
        stack.push_async_callback(cluster.leave)
        remote = RemoteSettings(data_dir=settings.data_dir)
        backends = Backends(
            local, settings.backend, lambda name: open_remote_backend(name, remote, cluster.runner_id)
        )
        stack.push_async_callback(backends.close)
        await backends.open(settings.backend)
        history = History(database, cluster.runner_id, settings.run_retention_seconds)
        stack.push_async_callback(_last_flush, history)
        runs, images, transformer = ActiveRuns(history), Images(BuilderClient(peers.builder)), Transformer()
        data_keys = DataKeys(SecretsClient(peers.secrets))
        store = ValueStore(database, blobs, data_keys, tenants, settings)
        caps = await enter(open_caps(database, cluster, settings))
        tables, allowances = Tables(database, store), Allowances(history.usage, caps, settings)
        admission = open_admission(settings, local.steps, ledger)
        compiler = CompilerClient(peers.compiler)
        secrets = SecretsClient(peers.secrets)
        sessions = Sessions(database, cluster, tenants, backends, images, runs, admission, settings)
        stack.push_async_callback(sessions.end_all)
        pipeline = Pipeline(
            settings=settings,
            folder=folder,
            tenants=tenants,
            allowances=allowances,
            admission=admission,
            runs=runs,
            sessions=sessions,
            programs=compiler,
            vault=Vault(secrets),
            images=images,
            backends=backends,
            egress=egress,
            store=store,
            tables=tables,
            transformer=transformer,
            delivery=Delivery(transformer, settings),
        )
        stack.enter_context(_observing(pipeline))
        claims = Claims(database, cluster.runner_id, secrets)
        outcomes = KeptOutcomes(database, cluster.runner_id, secrets, tenants, store, settings)
        admitted = AdmittedSteps(pipeline, tenants, allowances, admission)
        requests = IdempotentRuns(admitted, admission, cluster, claims, outcomes, folder)
        steps = ForwardingSteps(requests, sessions, admission)
        replies = UnaryReplies(store, folder)
        stack.push_async_callback(requests.close, 0)
        agent_settings = AgentSettings(data_dir=settings.data_dir)
        models = Models(agent_settings)
        stack.push_async_callback(models.close)
        tool_settings = ToolSettings(data_dir=settings.data_dir)
        schemas = Schemas(tool_settings.schema_check_seconds)
        stack.push_async_callback(schemas.close)
        tools = ToolServicer(
            store=ToolStore(database, tool_settings.max_tools),
            checker=Checker(compiler, schemas, settings),
            caller=ToolCaller(
                steps=steps,
                replies=replies,
                allowances=allowances,
                schemas=schemas,
                store=store,
                settings=settings,
                max_text_bytes=tool_settings.max_model_text_bytes,
            ),
            models=models,
            builder=BuilderClient(peers.builder),
            tenants=tenants,
        )

        stops: list[purging.Purge] = [runs.stop_tenant, sessions.end_all, allowances.forget]
        purges: list[purging.Purge] = [
            claims.purge,
            sessions.purge,
            history.purge,
            store.purge,
            tools.store.purge,
        ]
        await enter(in_background(history.keep_writing()))
        await enter(in_background(every(HEARTBEAT_SECONDS, cluster.heartbeat)))
        await enter(in_background(every(1, sessions.expire)))
        purge = functools.partial(purging.purge_deleted_tenants, tenants, stops, purges)
        await enter(in_background(every(purging.POLL_SECONDS, purge)))
        for sweep in (store.sweep, claims.sweep, sessions.sweep, history.sweep):
            await enter(in_background(every(settings.sweep_seconds, sweep)))
        plain_blobs = PlainBlobs(database, blobs, data_keys)
        await enter(in_background(every(settings.sweep_seconds, plain_blobs.encrypt_all)))
        await enter(in_background(every(3600, blobs.remove_abandoned_uploads)))

        servicers = [
            RunnerServicer(steps, replies, sessions, Capabilities(tenants, backends, settings), settings),
            ValueServicer(store, tables, settings),
            RunServicer(history, runs, cluster, tenants, allowances, store),
            tools,
            AgentServicer(Workspaces(steps, replies, sessions, settings), models, agent_settings, settings),
        ]
        yield Runner(servicers, pipeline, cluster, requests)
