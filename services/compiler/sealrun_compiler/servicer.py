"""CompilerService."""

from sealrun.compiler.v1 import compiler_pb2 as pb
from sealrun_base.identity import Call, Scope
from sealrun_base.rpc.servicer import Servicer, requires
from sealrun_base.settings import CodeLimits
from sealrun_compiler.compile import validate
from sealrun_compiler.pool import WorkerPool


class CompilerServicer(Servicer):
    descriptor = pb.DESCRIPTOR.services_by_name["CompilerService"]

    def __init__(self, pool: WorkerPool, limits: CodeLimits) -> None:
        self._pool = pool
        self._limits = limits

    # It reads and keeps nothing of any tenant's, so a call need not name one.
    @requires(Scope.RUN, Scope.READ, Scope.RUNNER, needs_tenant=False)
    async def Compile(self, request: pb.CompileRequest, call: Call) -> pb.CompileResponse:
        validate(request, self._limits)
        return await self._pool.compile(request)
