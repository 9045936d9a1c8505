"""The parts of Python's guest that depend on where it runs: a late import, and the deadline's signal."""

from sealrun_runner.model.job import Stop
from tests.runner.backends.steps import PYTHON, run


async def test_a_top_level_await_times_out_on_its_line(backend):
    seen = await run(backend, PYTHON, "import asyncio\nawait asyncio.sleep(99)", {"timeout": 2})
    assert (seen.ending.stop, seen.ending.place.line) == (Stop.TIMED_OUT, 2)
