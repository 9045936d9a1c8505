"""Masks JSON text for tests that have no event loop."""

import asyncio

from sealrun_runner.masking.results import mask_json_in_turns


def masked_json(chunks, masker, found):
    async def gather():
        return b"".join([piece async for piece in mask_json_in_turns(chunks, masker, found)])

    # With a factory, the runner leaves the thread's current loop alone for the async tests.
    with asyncio.Runner(loop_factory=asyncio.new_event_loop) as runner:
        return runner.run(gather())
