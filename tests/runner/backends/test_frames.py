"""What a guest sends besides JSON and logs gets through a provider."""

from tests.runner.backends.steps import NODE, PYTHON, run


async def test_a_result_of_bytes_is_marked_as_such(backend):
    for step in ((PYTHON, "__sim_result__ = b'\\0\\xff'"), (NODE, "return Buffer.from([0, 255]);")):
        seen = await run(backend, *step)
        assert (seen.value, seen.is_bytes) == ("AP8=", True)
