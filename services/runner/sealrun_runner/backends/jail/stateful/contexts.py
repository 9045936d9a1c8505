"""A stateful session's contexts. Each starts its interpreter with its first step, and anew if that ends."""

import secrets
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from sealrun_base.errors import NotFound, ResourceExhausted
from sealrun_guest.jail.stateful import orders
from sealrun_runner.backends.jail.stateful.interpreter import Interpreter
from sealrun_runner.backends.jail.stateful.keeper import Keeper
from sealrun_runner.model.job import Diagnostic
from sealrun_runner.model.runtimes import Runtime

_MAX_CONTEXTS = 32
_DEFAULT_IDS = {Runtime.PYTHON: "python", Runtime.NODE: "javascript", Runtime.SHELL: "shell"}
_RESTARTED = Diagnostic("CONTEXT_RESTARTED", "The step's context was restarted or deleted.")


@dataclass(eq=False, slots=True)
class Context:
    id: str
    runtime: Runtime
    directory: str
    is_typescript: bool = False  # Whether it was made for TypeScript, which shares JavaScript's runtime.
    interpreter: Interpreter | None = None
    execution_count: int = 0  # Its steps since it was last reset.

    def count_step(self) -> int:
        self.execution_count += 1
        return self.execution_count


class Contexts:
    def __init__(self, keeper: Keeper, directory: str, environment: Mapping[str, str]) -> None:
        self._keeper = keeper
        self._directory = directory
        self._environment = environment
        self._by_id: dict[str, Context] = {}

    def __iter__(self) -> Iterator[Context]:
        return iter(self._by_id.values())

    def create(self, runtime: Runtime, directory: str) -> Context:
        if sum(id not in _DEFAULT_IDS.values() for id in self._by_id) >= _MAX_CONTEXTS:
            message = f"A session can have {_MAX_CONTEXTS} contexts. Delete one first."
            raise ResourceExhausted("TOO_MANY_CONTEXTS", message)
        context = Context(secrets.token_hex(16), runtime, directory)
        self._by_id[context.id] = context
        return context

    def default(self, runtime: Runtime) -> Context:
        id = _DEFAULT_IDS[runtime]
        return self._by_id.setdefault(id, Context(id, runtime, self._directory))

    def get(self, id: str) -> Context:
        for runtime, default_id in _DEFAULT_IDS.items():
            if id == default_id:
                return self.default(runtime)
        if id not in self._by_id:
            raise NotFound("CONTEXT_NOT_FOUND", "The session has no such context.")
        return self._by_id[id]

    async def start(self, context: Context) -> Interpreter:
        order = orders.Interpret(
            kind="interpret",
            runtime=context.runtime,
            directory=context.directory,
            environment=dict(self._environment),
        )
        interpreter = await Interpreter.start(self._keeper, order)
        context.interpreter = interpreter
        if self._by_id.get(context.id) is not context:  # It was deleted while its step waited.
            self.reset(context)
            raise NotFound("CONTEXT_NOT_FOUND", "The step's context was deleted.")
        return interpreter

    def reset(self, context: Context) -> None:
        """Kill its interpreter and all that this started."""
        interpreter = context.interpreter
        context.interpreter = None
        context.execution_count = 0
        if interpreter is not None:
            self._keeper.kill_tree(interpreter.child, _RESTARTED)
            if not interpreter.is_running_a_job:  # Otherwise the step closes it, once it has read the rest.
                interpreter.close()

    def delete(self, context: Context) -> None:
        self.reset(context)
        del self._by_id[context.id]

    def close(self) -> None:
        for context in self:
            self.reset(context)
