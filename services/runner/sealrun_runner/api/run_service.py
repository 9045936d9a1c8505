"""RunService: the records of runs, cancelling them, and monthly usage."""

from google.protobuf.empty_pb2 import Empty

from sealrun.runner.v1 import run_service_pb2 as pb
from sealrun_base.identity import Call, Scope
from sealrun_base.rpc.servicer import Servicer, requires
from sealrun_runner.clients.tenants import Tenants
from sealrun_runner.cluster.membership import Cluster
from sealrun_runner.runs.active import ActiveRuns
from sealrun_runner.runs.history import History
from sealrun_runner.tenancy.allowances import Allowances
from sealrun_runner.values.store import ValueStore


class RunServicer(Servicer):
    descriptor = pb.DESCRIPTOR.services_by_name["RunService"]

    def __init__(
        self,
        history: History,
        active: ActiveRuns,
        cluster: Cluster,
        tenants: Tenants,
        allowances: Allowances,
        store: ValueStore,
    ) -> None:
        self._history = history
        self._active = active
        self._cluster = cluster
        self._tenants = tenants
        self._allowances = allowances
        self._store = store

    @requires(Scope.READ)
    async def GetRun(self, request: pb.GetRunRequest, call: Call) -> pb.RunRecord:
        record, _runner_id = await self._history.get(call.tenant, request.run_id)
        return record

    @requires(Scope.READ)
    async def ListRuns(self, request: pb.ListRunsRequest, call: Call) -> pb.ListRunsResponse:
        runs, token = await self._history.page(call.tenant, request)
        return pb.ListRunsResponse(runs=runs, next_page_token=token)

    @requires(Scope.RUN)
    async def CancelRun(self, request: pb.CancelRunRequest, call: Call) -> Empty:
        if run := self._active.find(call.tenant, request.run_id):
            run.cancel("It was cancelled on request.")
            return Empty()
        record, runner_id = await self._history.get(call.tenant, request.run_id)
        if record.state == pb.RunRecord.STATE_RUNNING:
            holder = await self._cluster.other_runner(runner_id, call)
            if holder is not None:
                await holder.cancel_run(call, request.run_id)
        return Empty()

    @requires(Scope.READ)
    async def GetUsage(self, request: pb.GetUsageRequest, call: Call) -> pb.MonthlyUsage:
        settings = await self._tenants.settings(call.tenant)
        usage = await self._history.usage(call.tenant, request.month)
        usage.stored_bytes = await self._store.size_of_all(call.tenant)
        if seconds := self._allowances.monthly_seconds(settings):
            usage.allowance.seconds = seconds
        return usage
