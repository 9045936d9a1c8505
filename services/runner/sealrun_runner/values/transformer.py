"""Runs transforms where they cost the runner little: a large text never enters its memory."""

import asyncio
import json
import sys
from collections.abc import Sequence

from sealrun_common.errors import ServiceError
from sealrun_common.settings import GIB, MIB
from sealrun_runner.spool import Spool, disk_full, off_loop_if_large
from sealrun_runner.values import transforms
from sealrun_runner.values.formats import WrongShape
from sealrun_runner.values.transforms import TooLarge, Transform

_IN_PROCESS_BYTES = 2 * MIB
_PROCESSES = 2
_PROCESS_MEMORY_BYTES = 4 * GIB
_PROCESS_SECONDS = 600


class Transformer:
    def __init__(self) -> None:
        self._turns = asyncio.Semaphore(_PROCESSES)

    async def apply(self, source: Spool, wanted: Sequence[Transform], target: Spool, limit: int) -> list[int]:
        """Fill the empty `target`, and return where each output ends. Raises WrongShape or TooLarge."""
        if source.size <= _IN_PROCESS_BYTES:
            return await off_loop_if_large(
                source.size, lambda: transforms.apply(source.read(), wanted, target.write, limit)
            )
        fds = {"source": source.file().fileno(), "target": target.file().fileno()}
        order = {**fds, "transforms": wanted, "limit": limit, "memory": _PROCESS_MEMORY_BYTES}
        async with self._turns:
            answer = json.loads(await self._in_process(json.dumps(order).encode(), list(fds.values())))
        if "wrong_shape" in answer:
            raise WrongShape(answer["wrong_shape"])
        if "too_large" in answer:
            raise TooLarge
        if "disk_full" in answer:
            raise disk_full()
        ends: list[int] = answer["ends"]
        target.size = ends[-1]
        return ends

    @staticmethod
    async def _in_process(order: bytes, fds: list[int]) -> bytes:
        process = await asyncio.create_subprocess_exec(
            *(sys.executable, "-P", "-m", transforms.__name__),
            stdin=asyncio.subprocess.PIPE,
            stdout=asyncio.subprocess.PIPE,
            stderr=asyncio.subprocess.DEVNULL,  # A traceback could quote the value.
            pass_fds=fds,
        )
        try:
            async with asyncio.timeout(_PROCESS_SECONDS):
                answer, _ = await process.communicate(order)
        finally:
            if process.returncode is None:
                process.kill()
                await process.wait()
        if process.returncode:
            raise ServiceError("INTERNAL", f"Reading a large value ended with status {process.returncode}.")
        return answer
