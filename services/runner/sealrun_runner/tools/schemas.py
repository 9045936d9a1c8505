"""Checks schemas, and arguments against them, in other processes.

A tenant writes the schema, and a few lines of nested `$ref` can take hours or overflow a native stack.
"""

import asyncio
import contextlib
import json
import re
import sys
from asyncio.subprocess import DEVNULL, PIPE, Process
from collections.abc import Mapping, Sequence

from sealrun_base.errors import Unavailable, Violation
from sealrun_base.settings import MIB
from sealrun_runner.tenancy.admission import Admission
from sealrun_runner.tools import schema_worker

_WORKERS = 4
_WORKERS_FOR_A_TENANT = 2
_WAIT_SECONDS = 60
_INHERITED = ("PYTHONPATH", "HOME")  # A worker may need these to find its libraries.
_PLAIN_KEY = re.compile(r"[\w$-]+")
_TOO_COSTLY = "takes too long or too much memory to check; the schema must be simpler or the value smaller"


def field_path(root: str, path: Sequence[str | int]) -> str:
    """Spell a path in the form `items[0].name`."""
    parts = (
        f".{each}" if isinstance(each, str) and _PLAIN_KEY.fullmatch(each) else f"[{json.dumps(each)}]"
        for each in path
    )
    return (root + "".join(parts)).removeprefix(".")


async def _end(worker: Process) -> None:
    with contextlib.suppress(ProcessLookupError):
        worker.kill()
    await worker.wait()


class Schemas:
    def __init__(self, cpu_seconds: float, environment: Mapping[str, str]) -> None:
        self._worker_environment = {name: environment[name] for name in _INHERITED if name in environment}
        self._cpu_seconds = cpu_seconds
        self._admission = Admission(max_running=_WORKERS, max_queued=0, max_wait=_WAIT_SECONDS)
        self._idle: list[Process] = []

    async def check_schema(self, tenant: str, schema: str, field: str) -> list[Violation]:
        faults = await self._ask(tenant, schema.encode(), b"")
        return [Violation(field_path(field, path), problem) for path, problem in faults]

    async def check_arguments(self, tenant: str, schema: str, arguments: bytes) -> list[Violation]:
        faults = await self._ask(tenant, schema.encode(), arguments)
        return [Violation(field_path("", path) or "arguments_json", problem) for path, problem in faults]

    async def _take_worker(self) -> Process:
        while self._idle:
            if (worker := self._idle.pop()).returncode is None:
                return worker
        return await asyncio.create_subprocess_exec(
            sys.executable,
            "-P",
            schema_worker.__file__,
            str(self._cpu_seconds),
            env=self._worker_environment,
            stdin=PIPE,
            stdout=PIPE,
            stderr=DEVNULL,
            limit=16 * MIB,
            start_new_session=True,  # Ctrl-C is for the server, which drains first.
        )

    async def _ask(self, tenant: str, schema: bytes, arguments: bytes) -> list[schema_worker.Fault]:
        async with self._admission.run_slot(tenant, _WORKERS_FOR_A_TENANT):
            worker = await self._take_worker()
            line = b""
            assert worker.stdin and worker.stdout
            try:
                worker.stdin.write(schema_worker.SIZES.pack(len(schema), len(arguments)) + schema + arguments)
                async with asyncio.timeout(_WAIT_SECONDS + self._cpu_seconds):
                    line = await worker.stdout.readline()
            except TimeoutError:
                raise Unavailable("SCHEMA_CHECK_STALLED", "Checking stalled; nothing was run.") from None
            finally:
                if line.endswith(b"\n"):
                    self._idle.append(worker)
                else:
                    await _end(worker)
        return json.loads(line) if line.endswith(b"\n") else [([], _TOO_COSTLY)]

    async def close(self) -> None:
        while self._idle:
            await _end(self._idle.pop())
