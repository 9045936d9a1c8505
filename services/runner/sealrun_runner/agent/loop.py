"""The agent's turns: ask the model, run its commands, and show it what came of them."""

import asyncio
import contextlib
import time
from collections.abc import Awaitable, Callable, Iterable

from sealrun.runner.v1 import outcome_pb2 as pb
from sealrun.runner.v1.agent_service_pb2 import AgentOutcome, AgentStarted, ExecuteAgentResponse
from sealrun_base.errors import ServiceError
from sealrun_runner.agent import instructions
from sealrun_runner.agent.budget import Budget
from sealrun_runner.agent.excerpt import Excerpt
from sealrun_runner.agent.settings import AgentSettings
from sealrun_runner.agent.workspace import Workspace
from sealrun_runner.llm.chat import Chat, Reply, ToolCall, ToolResult
from sealrun_runner.output.collector import MAX_WARNINGS
from sealrun_runner.tools.function import dumps

EmitAgent = Callable[[ExecuteAgentResponse], Awaitable[None]]

_MAX_CALLS_IN_A_TURN = 16
_LEAST_REPLY_TOKENS = 16


class _Stopped(Exception):
    """The agent ends without having reached its goal."""

    def __init__(self, reason: str, message: str, status: pb.Status.ValueType = pb.STATUS_FAILED) -> None:
        self.status = status
        self.error = pb.StepError(reason=reason, message=message)


class Agent:
    def __init__(
        self, chat: Chat, workspace: Workspace, budget: Budget, settings: AgentSettings, emit: EmitAgent
    ) -> None:
        self._chat = chat
        self._workspace = workspace
        self._budget = budget
        self._settings = settings
        self._emit = emit
        self._outcome = AgentOutcome(status=pb.STATUS_SUCCEEDED)

    async def run(self, goal: str) -> None:
        outcome = self._outcome
        started = time.monotonic()
        await self._emit(ExecuteAgentResponse(started=AgentStarted(session=self._workspace.session)))
        self._chat.tell(goal)
        if stop := await self._work():
            outcome.status = stop.status
            outcome.error.CopyFrom(stop.error)
            with contextlib.suppress(ServiceError, TimeoutError):  # The workspace may be why it stopped.
                self._keep_files((await self._workspace.collect()).outcome)
        del outcome.warnings[MAX_WARNINGS:]
        outcome.duration.FromMicroseconds(round((time.monotonic() - started) * 1e6))
        await self._emit(ExecuteAgentResponse(outcome=outcome))

    async def _work(self) -> _Stopped | None:
        try:
            async with asyncio.timeout(self._budget.seconds):
                while not await self._turn():
                    pass
        except _Stopped as stop:
            return stop
        except TimeoutError:
            message = f"The agent hadn't finished in its {self._budget.seconds:g} s."
            return _Stopped("TIMED_OUT", message, pb.STATUS_TIMED_OUT)
        except ServiceError as error:  # Commands have run, so this is no error that a client may retry.
            if error.reason == "CLIENT_STALLED":
                raise
            closed = error.reason in ("SESSION_CLOSED", "DRAINING")
            return _Stopped(error.reason, error.message, pb.STATUS_CANCELLED if closed else pb.STATUS_FAILED)
        return None

    def _tokens_left(self, needed: int) -> int:
        left = self._budget.tokens - self._outcome.input_tokens - self._outcome.output_tokens
        if left < needed:
            raise _Stopped("TOKEN_LIMIT", f"The agent can't finish in its {self._budget.tokens:,} tokens.")
        return left

    async def _ask(self) -> Reply:
        outcome = self._outcome
        input_tokens = self._chat.next_input_tokens
        if outcome.turns >= self._budget.turns:
            raise _Stopped("TURN_LIMIT", f"The agent hadn't finished in its {self._budget.turns} turns.")
        room = self._tokens_left(input_tokens + _LEAST_REPLY_TOKENS) - input_tokens
        reply = await self._chat.ask(min(room, self._settings.model_reply_tokens))
        outcome.turns += 1
        outcome.input_tokens += reply.input_tokens
        outcome.output_tokens += reply.output_tokens
        return reply

    async def _turn(self) -> bool:
        """Take one turn, and return whether the agent has finished."""
        reply = await self._ask()
        if reply.declined:
            raise _Stopped("MODEL_REFUSED", f"The model declined the goal. {reply.text[:2000]}".strip())
        if reply.calls:
            self._tokens_left(needed=0)  # An agent that has overspent runs no further command.
            if reply.text.strip():
                await self._emit(ExecuteAgentResponse(remark=reply.text))
            self._chat.answer([await self._run_call(index, each) for index, each in enumerate(reply.calls)])
            return False
        if reply.cut_off:
            self._chat.tell(instructions.CUT_OFF)
            return False
        return await self._finish(reply.text.strip())

    async def _run_call(self, index: int, call: ToolCall) -> ToolResult:
        command = (call.arguments or {}).get("command")
        if call.name != instructions.RUN_COMMAND.name:
            return ToolResult(call.id, instructions.UNKNOWN_TOOL, is_error=True)
        if not (isinstance(command, str) and command.strip()):
            return ToolResult(call.id, instructions.BAD_ARGUMENTS, is_error=True)
        if index >= _MAX_CALLS_IN_A_TURN:
            return ToolResult(
                call.id, instructions.TOO_MANY_CALLS.format(most=_MAX_CALLS_IN_A_TURN), is_error=True
            )
        seen = Excerpt(self._settings.agent_output_bytes)

        async def on_log(stream: str, text: str) -> None:
            seen.add(text)
            await self._emit(ExecuteAgentResponse(**{stream: text}))  # type: ignore[arg-type]

        await self._emit(ExecuteAgentResponse(command=command))
        ended = await self._workspace.command(command, on_log)
        await self._emit(ExecuteAgentResponse(command_outcome=ended))
        if ended.status == pb.STATUS_CANCELLED:
            raise _Stopped(ended.error.reason, ended.error.message, pb.STATUS_CANCELLED)
        self._warn(each for each in ended.warnings if each.reason == "SHORT_SECRET")
        notes = [f"[{each.host} was refused: {each.refusal}]" for each in ended.hosts if each.refusal][:5]
        if ended.state_lost:
            notes.append("[The shell ended. The next command gets a new one, with only the files.]")
        notes.append(f"[{ended.error.message[:1000] or f'exit code {ended.exit_code}'}]")
        text = "\n".join([str(seen).removesuffix("\n"), *notes]).removeprefix("\n")
        return ToolResult(call.id, text, is_error=ended.HasField("error") or bool(ended.exit_code))

    async def _finish(self, answer: str) -> bool:
        self._outcome.answer = answer
        left = (await self._workspace.collect()).outcome
        if left.HasField("error"):
            self._chat.tell(instructions.BAD_OUTPUT.format(problem=left.error.message[:2000]))
            return False
        if not (answer or left.HasField("result")):
            self._chat.tell(instructions.EMPTY)
            return False
        self._keep_files(left)
        if left.HasField("result"):
            self._outcome.result.CopyFrom(left.result)
        else:
            self._outcome.result.json = dumps(answer)
        return True

    def _keep_files(self, left: pb.Outcome) -> None:
        self._outcome.files.extend(left.files)
        self._warn(left.warnings)

    def _warn(self, warnings: Iterable[pb.StepWarning]) -> None:
        for each in warnings:
            if each not in self._outcome.warnings:
                self._outcome.warnings.append(each)
