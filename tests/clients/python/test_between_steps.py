"""What an engine does between steps: it saves outcomes and handles, and stops runs."""

import asyncio
import contextlib
import json

import pytest

from sealrun import AsyncClient, Client, Log, Outcome, errors, restore_handle, save_handle
from tests.support.server import eventually

KEY = "sk-live-4f9a1c77"
SLEEP = "echo began; sleep 600"


@pytest.fixture
def client(server, tenant):
    with Client(server.address, token=tenant.token) as client:
        yield client


def through_json(saved):
    return json.loads(json.dumps(saved))


def test_a_saved_outcome_keeps_its_digits_its_files_and_its_masks(client):
    client.secrets.put("KEY", KEY)
    code = (
        "open(os.environ['STEP_OUT'] + '/a.txt', 'w').write('text')\nreturn {'key': {{KEY}}, 'n': 2**70 + 1}"
    )
    original = client.run(code, language="python")
    first = Outcome.restore(through_json(original.save()))
    assert first.proto == original.proto
    saved_file = through_json(save_handle(first.files["a.txt"]))

    second = client.run(
        "console.log(<first.key>); return [<first.n>, await sim.files.readText(params.file), params.posing]",
        blocks={"first": first},
        inputs={"file": restore_handle(saved_file), "posing": saved_file},
        secrets=[],
    )
    assert (second.stdout, second.result) == ("{{KEY}}\n", [2**70 + 1, "text", saved_file])


@pytest.mark.parametrize("saved", [None, 1, KEY, [], {}, {"outcome": KEY}, {"json": "1"}, {"file": {}}])
@pytest.mark.parametrize("restore", [Outcome.restore, restore_handle])
def test_only_what_was_saved_is_restored(restore, saved):
    with pytest.raises(errors.InvalidArgument) as caught:
        restore(saved)
    assert KEY not in str(caught.value)


def leave_once_running(events):
    with contextlib.closing(events):
        next(event for event in events if isinstance(event, Log))


def test_closing_the_stream_stops_a_run_that_has_a_request_id(client):
    leave_once_running(client.stream(SLEEP, language="bash", request_id="once"))
    assert client.run(SLEEP, language="bash", request_id="once").status == "cancelled"


def test_a_detached_run_goes_on_until_it_is_cancelled_by_its_request_id(server, client):
    code = "echo began; sleep 0.5"
    leave_once_running(client.stream(code, language="bash", request_id="short", detach=True))
    assert client.run(code, language="bash", request_id="short").ok
    client.runs.cancel(request_id="short")  # It has ended, so this does nothing.

    leave_once_running(client.stream(SLEEP, language="bash", request_id="long", detach=True))
    with Client(server.address, token=server.token) as stranger:
        for request_id in ("long", "\0"):
            with pytest.raises(errors.NotFound):
                stranger.runs.cancel(request_id=request_id)
    client.runs.cancel(request_id="long")
    assert client.run(SLEEP, language="bash", request_id="long").status == "cancelled"


async def test_cancelling_a_task_twice_still_stops_its_run(server, tenant, client):
    async with AsyncClient(server.address, token=tenant.token) as other:
        began = asyncio.Event()
        run = other.run(SLEEP, language="bash", request_id="once", on_event=lambda _: began.set())
        task = asyncio.create_task(run)
        await began.wait()
        while task.cancel():  # As anyio's scopes do.
            await asyncio.sleep(0)
    eventually(lambda: list(client.runs.list(status="cancelled")))
