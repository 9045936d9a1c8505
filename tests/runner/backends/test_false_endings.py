"""What `Backend.run` guarantees of a step that says it has ended, and hasn't."""

import secrets

import pytest

from sealrun_runner.backends.jail import run as jail_run
from sealrun_runner.model.job import Stop
from tests.runner.backends.steps import PYTHON, eventually, run
from tests.support.processes import running_with

CLAIMS_TO_HAVE_ENDED = """
import os, stat, subprocess, sys
child = subprocess.Popen(["sleep", "{seconds}"])
{before}
sockets = [fd for fd in range(3, 64) if os.path.exists(f"/proc/self/fd/{{fd}}")]
(channel,) = [fd for fd in sockets if stat.S_ISSOCK(os.fstat(fd).st_mode)]
print("claiming", flush=True)
os.write(channel, b"D\\0\\0\\0\\2{{}}")
child.wait()
"""


@pytest.fixture
def seconds(monkeypatch):
    """A unique argument for `sleep`. However slow the machine is, the step counts as short."""
    monkeypatch.setattr(jail_run, "_SHORT_SECONDS", 600)
    return f"600.{secrets.randbelow(10**12)}"


async def test_a_step_that_leaves_nothing_is_believed_and_killed(local_backend, seconds):
    seen = await run(local_backend, PYTHON, CLAIMS_TO_HAVE_ENDED.format(seconds=seconds, before=""))
    assert seen.succeeded and seen.out == b"claiming\n"
    await eventually(lambda: not running_with(seconds))


@pytest.mark.parametrize(
    ("before", "fields"), [("open('left', 'w').close()", {}), ("", {"session": "false-ending"})]
)
async def test_a_step_with_files_is_not_believed(local_backend, seconds, before, fields):
    source = CLAIMS_TO_HAVE_ENDED.format(seconds=seconds, before=before)
    seen = await run(local_backend, PYTHON, source, {"timeout": 1.5}, **fields)
    assert (seen.ending.stop, seen.out) == (Stop.TIMED_OUT, b"claiming\n")
    assert not running_with(seconds)
    await local_backend.end_session("false-ending")
