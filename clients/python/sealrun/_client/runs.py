"""The history of runs, and usage."""

from collections.abc import AsyncGenerator

from google.protobuf.empty_pb2 import Empty

from sealrun._client.arguments import invalid
from sealrun._client.modes import Mode, returning, yielding
from sealrun._client.outcome import Status
from sealrun._client.section import Section
from sealrun.runner.v1 import outcome_pb2
from sealrun.runner.v1 import run_service_pb2 as pb


class Runs(Section[Mode]):
    _service = "sealrun.runner.v1.RunService"

    @returning
    async def get(self, run_id: str) -> pb.RunRecord:
        return await self._call("GetRun", pb.GetRunRequest(run_id=run_id), pb.RunRecord)

    @yielding
    def list(self, *, status: Status | None = None) -> AsyncGenerator[pb.RunRecord, None]:
        """Newest first."""
        try:
            number = outcome_pb2.Status.Value(f"STATUS_{(status or 'unspecified').upper()}")
        except ValueError:
            raise invalid("status", f"no run ends as {status!r}") from None
        return self._pages(
            "ListRuns", pb.ListRunsRequest(status=number), pb.ListRunsResponse, lambda p: p.runs
        )

    @returning
    async def cancel(self, run_id: str) -> None:
        await self._call("CancelRun", pb.CancelRunRequest(run_id=run_id), Empty)

    @returning
    async def usage(self, month: str = "") -> pb.MonthlyUsage:
        """`month` is such as `2026-03`; by default the present one."""
        return await self._call("GetUsage", pb.GetUsageRequest(month=month), pb.MonthlyUsage)
