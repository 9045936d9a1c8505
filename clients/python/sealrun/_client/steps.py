"""Running steps."""

import asyncio
import contextlib
from collections.abc import AsyncGenerator, Callable
from datetime import timedelta
from typing import Unpack

from sealrun._client.arguments import invalid
from sealrun._client.modes import Mode, returning, yielding
from sealrun._client.outcome import Event, Outcome
from sealrun._client.runs import Runs
from sealrun._client.section import Section
from sealrun._client.step import StepOptions, build_step
from sealrun._client.transcript import Transcript
from sealrun._client.values import Values
from sealrun.errors import SealrunError, Unavailable
from sealrun.runner.v1 import runner_pb2 as pb
from sealrun.runner.v1.step_pb2 import Step
from sealrun.runner.v1.value_pb2 import Value

_SERVICE = "sealrun.runner.v1.RunnerService"
_INLINE_BYTES = 8 * 1024 * 1024  # Half of a server's default limit on a request.
_SPILLED_TTL = timedelta(days=1)


class Steps(Section[Mode]):
    _service = _SERVICE
    _session = ""

    @returning
    async def run(
        self, code: str, *, on_event: Callable[[Event], object] | None = None, **options: Unpack[StepOptions]
    ) -> Outcome:
        """Run a step to its end. A step that fails is an outcome too; see `Outcome.raise_for_status`."""
        async with contextlib.aclosing(self._events(code, options)) as events:
            async for event in events:
                if on_event:
                    on_event(event)
        assert isinstance(event, Outcome)
        return event

    @yielding
    def stream(self, code: str, **options: Unpack[StepOptions]) -> AsyncGenerator[Event, None]:
        """Run a step and give its events, the outcome last. Closing the stream early cancels the step."""
        return self._events(code, options)

    async def _events(self, code: str, options: StepOptions) -> AsyncGenerator[Event, None]:
        request = pb.ExecuteRequest(step=build_step(code, options), request_id=options.get("request_id", ""))
        request.step.session = self._session or request.step.session
        if options.get("detach") and not request.request_id:
            raise invalid("detach", "needs a `request_id`")
        spilled = await self._spill(request.step)
        outcome = None
        try:
            async with contextlib.aclosing(self._follow(request)) as events:
                async for event in events:
                    if isinstance(event, Outcome):
                        outcome = event
                    else:
                        yield event
        except (GeneratorExit, asyncio.CancelledError, KeyboardInterrupt):
            # To the server, a caller that stops looks like one that was lost, whose run must go on.
            if request.request_id and not options.get("detach"):
                await self._transport.uninterrupted(Runs(self._transport)._stop(request.request_id))
            raise
        assert outcome is not None
        for id in spilled:
            with contextlib.suppress(SealrunError):  # It expires anyway.
                await Values(self._transport)._delete(id)
        yield outcome

    async def _follow(self, request: pb.ExecuteRequest) -> AsyncGenerator[Event, None]:
        """Give a run's events once each, over as many attempts as it takes."""
        # A step may have side effects: only under a request id does the server make a retry safe.
        retries = self._transport.retries(bool(request.request_id))
        transcript = Transcript()
        outcome = None
        while outcome is None:
            replies = self._transport.stream(self._path("Execute"), request, pb.ExecuteResponse)
            try:
                async with contextlib.aclosing(replies):
                    async for reply in replies:
                        event = transcript.add(reply)
                        if isinstance(event, Outcome):
                            outcome = event
                        elif event:
                            yield event
                if outcome is None:
                    raise Unavailable("The run's stream ended before its outcome.", reason="STREAM_CUT")
            except SealrunError as error:
                if outcome is None:
                    await retries.wait_or_raise(error)
                    transcript.restart()
        yield outcome

    async def _spill(self, step: Step) -> list[str]:
        """Upload the largest values until the rest fit in a request, and return their ids."""
        ids: list[str] = []
        if (size := step.ByteSize()) <= _INLINE_BYTES:
            return ids
        values = [*step.blocks.values(), *step.inputs.values()]
        values += [inner for value in values for inner in value.nested.values()]
        for value in sorted(values, key=Value.ByteSize, reverse=True):
            if size > _INLINE_BYTES and value.HasField("json") and not value.nested:
                text = value.json.encode()
                value.CopyFrom(await Values(self._transport)._upload(text, None, _SPILLED_TTL, None))
                size -= len(text)
                ids.append(value.stored.id)
        return ids
