"""Masking many warnings leaves the event loop to other steps."""

import asyncio

from sealrun_base.secret import Secret
from sealrun_runner.masking.masker import MaskedValue, Masker
from sealrun_runner.model.job import Diagnostic
from sealrun_runner.output.errors import ErrorFormatter


async def test_other_tasks_run_between_warnings_that_are_full_of_secrets():
    formatter = ErrorFormatter(Masker([MaskedValue("KEY", "{{KEY}}", Secret("zq81kv"))]))
    faults = [Diagnostic("WARNING", f"{number} " + "zq81kv %7aq81kv " * 250) for number in range(20)]
    started = []
    most_in_one_turn = 0

    def counted():
        for fault in faults:
            started.append(fault)
            yield fault

    masking = asyncio.create_task(formatter.warnings(counted()))
    while not masking.done():
        started.clear()
        await asyncio.sleep(0)
        most_in_one_turn = max(most_in_one_turn, len(started))

    assert 0 < most_in_one_turn <= 5
    assert [each.message.split()[0] for each in masking.result()] == [str(number) for number in range(20)]
    assert all("{{KEY}}" in each.message and "q81kv" not in each.message for each in masking.result())
