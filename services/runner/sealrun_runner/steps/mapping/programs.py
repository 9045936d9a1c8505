"""Does once for a map what is the same for all its items: compiling, and finding secrets and an image.

What `{{NAME}}` and `<a.b>` mean depends on the names of a step's inputs and blocks. So items with the same
names share a program, and an item with other names gets the program that Run would give it.
"""

import asyncio
from collections.abc import Sequence
from contextlib import AsyncExitStack
from dataclasses import dataclass, replace

from cachetools import LRUCache

from sealrun.compiler.v1.compiler_pb2 import Binding, CompileResponse
from sealrun.runner.v1 import outcome_pb2, step_pb2
from sealrun_runner.model.job import BoundValue, Image, StepFailed
from sealrun_runner.output.errors import ErrorFormatter
from sealrun_runner.steps.secrets import BindReplies
from sealrun_runner.steps.stages.bind import BindStage
from sealrun_runner.steps.stages.compile import CompiledStep, CompileStage
from sealrun_runner.steps.stages.context import RunContext
from sealrun_runner.steps.stages.place import Placement, PlaceStage
from sealrun_runner.values.tree import StepValues

_MAX_PROGRAMS = 32
_MAX_BIND_REPLIES = 4

_Names = tuple[tuple[str, ...], tuple[str, ...]]  # Of an item's own blocks and inputs.


@dataclass(frozen=True, slots=True)
class SharedValues:
    """The references into the step's own blocks, which may be large, followed once for all items."""

    values: Sequence[BoundValue] = ()
    warnings: Sequence[outcome_pb2.StepWarning] = ()


@dataclass(frozen=True, slots=True, repr=False)
class Runnable:
    compiled: CompiledStep
    placement: Placement
    shared: SharedValues
    left_to_bind: CompileResponse  # The program with only the bindings that aren't in `shared`.


@dataclass(frozen=True, slots=True, repr=False)
class SharedProgram:
    context: RunContext  # An item's own starts as a copy of this: its step, masker and outcome so far.
    runnable: Runnable | None  # None if the code has an error, which the outcome then has.


def _with_bindings(response: CompileResponse, bindings: Sequence[Binding]) -> CompileResponse:
    copy = CompileResponse()
    copy.CopyFrom(response)
    del copy.program.bindings[:]
    copy.program.bindings.extend(bindings)
    return copy


def _without_values(step: step_pb2.Step) -> bytes:
    bare = step_pb2.Step()
    bare.CopyFrom(step)
    for value in (*bare.blocks.values(), *bare.inputs.values()):
        value.Clear()
    return bare.SerializeToString()


class Programs:
    """One map's programs. `context` is the map's, and holds their images until it ends."""

    def __init__(
        self,
        context: RunContext,
        values: StepValues,
        compile_stage: CompileStage,
        place_stage: PlaceStage,
        bind_stage: BindStage,
    ) -> None:
        self._context = context
        self._values = values
        self._compile_stage = compile_stage
        self._place_stage = place_stage
        self._bind_stage = bind_stage
        self._bare_step = _without_values(context.step.message)
        self._programs: LRUCache[_Names, SharedProgram] = LRUCache(_MAX_PROGRAMS)
        self._bind_replies: BindReplies = LRUCache(_MAX_BIND_REPLIES)
        self._placements: dict[tuple[str, ...], Placement] = {}
        self._shared: dict[tuple[bytes, ...], SharedValues | None] = {}
        self._making = asyncio.Lock()

    def find(self, own: StepValues) -> SharedProgram | None:
        return self._programs.get((tuple(own.blocks), tuple(own.inputs)))

    def step_for(self, own: StepValues) -> step_pb2.Step:
        """The step with all of this item's names, and none of the values, which travel beside it."""
        step = step_pb2.Step.FromString(self._bare_step)
        for name in own.blocks:
            step.blocks.get_or_create(name)
        for name in own.inputs:
            step.inputs.get_or_create(name)
        return step

    async def make(self, own: StepValues, context: RunContext) -> SharedProgram:
        """`context` is a new one, whose step came from `step_for`."""
        async with self._making:
            if (made := self.find(own)) is None:
                made = SharedProgram(context, await self._prepare(own, context))
                self._programs[tuple(own.blocks), tuple(own.inputs)] = made
            return made

    async def _prepare(self, own: StepValues, context: RunContext) -> Runnable | None:
        try:
            async with context.cleanup:  # This closes the network; each item opens its own.
                compiled = await self._compile_stage.compile(context, self._values, self._bind_replies)
        except StepFailed as failure:
            context.fail(outcome_pb2.STATUS_FAILED, ErrorFormatter(context.masker).error(failure.fault))
            return None
        needs = (compiled.runtime, str(compiled.response.uses), *compiled.response.imports)
        if needs not in self._placements:
            try:
                self._placements[needs] = await self._place_stage.place(self._context, compiled)
            except StepFailed as failure:
                context.fail(outcome_pb2.STATUS_FAILED, ErrorFormatter(context.masker).error(failure.fault))
                return None
        placement = self._placements[needs]
        common: list[Binding] = []
        others: list[Binding] = []
        for each in compiled.response.program.bindings:
            is_common = each.HasField("reference") and each.reference.block not in own.blocks
            (common if is_common else others).append(each)
        key = tuple(each.SerializeToString() for each in common)
        if common and key not in self._shared and len(self._shared) < _MAX_PROGRAMS:
            self._shared[key] = await self._bind_shared(context, compiled, common, placement.image)
        if (shared := self._shared.get(key)) is None:
            return Runnable(compiled, placement, SharedValues(), compiled.response)
        return Runnable(compiled, placement, shared, _with_bindings(compiled.response, others))

    async def _bind_shared(
        self, context: RunContext, compiled: CompiledStep, bindings: list[Binding], image: Image
    ) -> SharedValues | None:
        """None if each item must bind these itself: to report an error, or to be given a file."""
        trial = replace(context, outcome=outcome_pb2.Outcome(), cleanup=AsyncExitStack())
        narrowed = replace(compiled, response=_with_bindings(compiled.response, bindings))
        try:
            job = await self._bind_stage.bind(trial, narrowed, replace(self._values, inputs={}), image)
        except StepFailed:
            return None
        return None if job.files else SharedValues(job.values, trial.outcome.warnings)
