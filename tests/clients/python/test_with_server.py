"""Both clients against a real server."""

import asyncio
import datetime
import random
import uuid
from concurrent.futures import ThreadPoolExecutor

import pytest

from sealrun import AsyncClient, Client, Started, StoredValue, Table, errors
from sealrun.runner.v1.outcome_pb2 import STATUS_CANCELLED
from tests.clients.python.either import done, inside, listed

KEY = "sk-live-4f9a1c77d2e0"


@pytest.fixture(params=[Client, AsyncClient])
async def client(request, server, tenant):
    async with inside(request.param(server.address, token=tenant.token)) as opened:
        yield opened


async def test_a_secret_in_a_result_stays_masked_in_the_next_step(client):
    await done(client.secrets.put("KEY", KEY))
    first = await done(client.run("return {key: {{KEY}}, id: 2n ** 70n + 1n}"))
    assert (first.result, first.masked_result["key"]) == ({"key": KEY, "id": 2**70 + 1}, "{{KEY}}")
    code = "print(<first.key>)\nreturn <first.id> + 1"
    second = await done(client.run(code, language="python", blocks={"first": first}, secrets=[]))
    assert (second.stdout, second.result) == ("{{KEY}}\n", 2**70 + 2)


async def test_a_failing_step_is_an_outcome_and_a_bad_request_an_error(client):
    failed = await done(client.run("x = 1\nx / 0", language="python"))
    assert (failed.status, failed.error.type, failed.error.line) == ("failed", "ZeroDivisionError", 2)
    assert (await done(client.run("for (;;);", timeout=0.05))).status == "timed_out"
    with pytest.raises(errors.InvalidArgument, match="time_zone"):
        await done(client.run("", time_zone="Mars/Olympus"))


async def test_values_past_the_message_limits_go_in_and_come_out(client):
    big = "é" * 9_000_000
    outcome = await done(client.run("return params['s'][:3_000_000]", language="python", inputs={"s": big}))
    assert outcome.raise_for_status().result == big[:3_000_000]
    assert (await done(client.runs.usage())).stored_bytes == 0


async def test_a_large_value_goes_in_with_a_file_beside_it(client):
    file = await done(client.values.upload_file(b"hi", name="a.txt"))
    block = {"r": {"a/b": ["é" * 9000] * 1000, "file": file}}
    code = "return <api.r['a/b'].length>, <api.r['a/b'][999].length>, open(<api.r.file.path>).read()"
    outcome = await done(client.run(code, language="python", blocks={"api": block}))
    assert outcome.raise_for_status().result == [1000, 9000, "hi"]
    assert (await done(client.runs.usage())).stored_bytes == 2


async def test_a_file_goes_through_a_session_and_comes_back(client, tmp_path):
    content = random.Random(1).randbytes(2_500_000)
    (tmp_path / "in.bin").write_bytes(content)
    file = await done(client.values.upload_file(tmp_path / "in.bin"))
    async with inside(client.session()) as session:
        code = "import shutil\nshutil.copy(params['all'][0]['path'], 'kept')\nreturn params['all'][0]['name']"
        assert (await done(session.run(code, language="python", inputs={"all": [file]}))).result == "in.bin"
        outcome = await done(session.run('cp kept "$STEP_OUT/out.bin"', language="bash"))
    made = outcome.files["out.bin"]
    assert (await done(client.values.download(made, tmp_path / "out.bin"))).read_bytes() == content
    assert await done(client.values.read(made, offset=10, length=5)) == content[10:15]
    with pytest.raises(errors.SealrunError, match=r"(?i)session"):
        await done(session.run("true", language="bash"))


async def test_stored_values_and_tables_are_handles_to_pass_on(client):
    rows = [{"id": 2**64 + n} for n in range(1500)]
    stored = await done(client.values.put(rows))
    made = await done(
        client.run("return <rows>", language="python", blocks={"rows": stored}, output_table="t")
    )
    assert isinstance(made.result, Table) and await listed(client.tables.rows("t")) == rows
    last = await done(client.run("return <t>[-1]", language="python", blocks={"t": made}, store_result=True))
    assert isinstance(last.result, StoredValue) and await done(client.values.load(last.result)) == rows[-1]


async def test_a_request_id_runs_once_and_a_run_can_be_cancelled(client):
    code, id = "console.log('hi'); return crypto.randomUUID()", str(uuid.uuid4())
    first, again = [await done(client.run(code, request_id=id)) for _ in range(2)]
    assert (again.result, again.stdout, again.run_id) == (first.result, "hi\n", first.run_id)
    events = client.stream("sleep 100", language="bash")
    started = await (anext(events) if isinstance(client, AsyncClient) else done(next(events)))
    assert isinstance(started, Started)
    await done(client.runs.cancel(started.run_id))
    assert (await listed(events))[-1].status == "cancelled"


async def test_a_secrets_update_changes_only_what_is_given(client):
    later = datetime.datetime.now(datetime.UTC) + datetime.timedelta(days=1)
    await done(client.secrets.put("K", KEY, allowed_hosts="api.example.com", expire_time=later))
    kept = await done(client.secrets.update("K", description="d"))
    assert (kept.allowed_hosts, kept.expire_time.ToDatetime(datetime.UTC)) == (["api.example.com"], later)
    opened = await done(client.secrets.update("K", allowed_hosts=[], expire_time=None))
    assert (opened.allowed_hosts, opened.HasField("expire_time"), opened.description) == ([], False, "d")
    with pytest.raises(errors.InvalidArgument) as caught:
        await done(client.secrets.put("K", KEY + "\ud800"))
    assert KEY not in str(caught.value)


async def test_the_compiler_lists_what_code_uses(client):
    found = await done(client.compiler.compile("return <a.b> + {{K}}", secret_names=["K"], block_names=["a"]))
    assert (found.secrets, found.references[0].path, found.diagnostics) == (["K"], ["b"], [])


def test_a_platform_acts_for_a_tenant_and_threads_share_a_client(server):
    name = f"t{uuid.uuid4().hex}"
    with Client(data_dir=server.data_dir, platform=True) as platform:
        platform.tenants.create(name, max_sessions=3, allow_hosts=[])
        assert platform.tenants.update(name, scripts_disabled=True).settings.network.restricted
        token = platform.for_tenant(name).tokens.create("run", ttl=600).secret
    with Client(server.address, token=token) as client, ThreadPoolExecutor(3) as threads:
        assert list(threads.map(lambda n: client.run(f"return {n}").result, range(6))) == list(range(6))
        with pytest.raises(errors.PermissionDenied):
            client.secrets.put("K", "v")


async def test_cancelling_the_task_cancels_the_step(server, tenant):
    async with AsyncClient(server.address, token=tenant.token) as client:
        events = asyncio.Queue()
        task = asyncio.create_task(client.run("echo; sleep 100", language="bash", on_event=events.put_nowait))
        run_id = (await events.get()).run_id
        await events.get()
        task.cancel()
        async with asyncio.timeout(60):
            while not (record := await client.runs.get(run_id)).HasField("outcome"):
                await asyncio.sleep(0.05)
        assert record.outcome.status == STATUS_CANCELLED
