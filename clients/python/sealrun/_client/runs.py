"""The history of runs, and usage."""

from collections.abc import AsyncGenerator

from google.protobuf.empty_pb2 import Empty

from sealrun._client.arguments import invalid
from sealrun._client.modes import Mode, returning, yielding
from sealrun._client.outcome import Status
from sealrun._client.section import Section
from sealrun.errors import NotFound, SealrunError, Unavailable
from sealrun.runner.v1 import outcome_pb2
from sealrun.runner.v1 import run_service_pb2 as pb

_STOP_DELAYS = (0, 0.1, 0.2, 0.4, 0.8)  # Seconds before each attempt.
_STOP_SECONDS = 5.0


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
    async def cancel(self, run_id: str = "", *, request_id: str = "") -> None:
        """Stop the run that has one of these ids."""
        await self._call("CancelRun", pb.CancelRunRequest(run_id=run_id, request_id=request_id), Empty)

    async def _stop(self, request_id: str) -> None:
        """Cancel a run for a caller that is leaving, and so can't wait long or be told of a failure."""
        request = pb.CancelRunRequest(request_id=request_id)
        for delay in _STOP_DELAYS:
            await self._transport.sleep(delay)
            try:
                await self._transport.call(self._path("CancelRun"), request, Empty, _STOP_SECONDS)
            except (NotFound, Unavailable):
                continue  # The step's own request may still be on its way.
            except SealrunError:
                pass
            return

    @returning
    async def usage(self, month: str = "") -> pb.MonthlyUsage:
        """`month` is such as `2026-03`; by default the present one."""
        return await self._call("GetUsage", pb.GetUsageRequest(month=month), pb.MonthlyUsage)
