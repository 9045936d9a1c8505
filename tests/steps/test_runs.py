"""History, usage, cancelling, retries and tenants' limits."""

from concurrent.futures import ThreadPoolExecutor

import grpc
from google.rpc import error_details_pb2

from sealrun.runner.v1.run_service_pb2 import RunRecord
from tests.support.processes import running_with
from tests.support.server import Ran, details, eventually, refused, step
from tests.support.steps import long_sleep, until_output


def test_history_is_paged_newest_first_and_summed(server, tenant):
    outcomes = [tenant.run(code).outcome for code in ("return 'result'", "throw 1", "return 3")]
    first = tenant.call("ListRuns", page_size=2)
    rest = tenant.call("ListRuns", page_token=first.next_page_token)
    records = [*first.runs, *rest.runs]
    assert [each.run_id for each in records] == [each.run_id for each in reversed(outcomes)]
    assert not rest.next_page_token and not any(each.outcome.HasField("result") for each in records)
    assert [each.run_id for each in tenant.call("ListRuns", status="STATUS_FAILED").runs] == [
        outcomes[1].run_id
    ]
    usage = tenant.call("GetUsage")
    assert usage.run_count == 3
    assert usage.wall_time.ToMicroseconds() == sum(each.usage.wall_time.ToMicroseconds() for each in outcomes)
    with refused("NOT_FOUND"):
        server.call("GetRun", run_id=outcomes[0].run_id)


def test_a_run_is_cancelled_by_its_id(server, tenant):
    code, mark = long_sleep()
    stream = tenant.stream(code, "shell")
    first = until_output(stream)
    run_id = first[0].started.run_id
    assert tenant.call("GetRun", run_id=run_id).state == RunRecord.STATE_RUNNING
    with refused("NOT_FOUND"):
        server.call("CancelRun", run_id=run_id)
    for _ in range(2):
        tenant.call("CancelRun", run_id=run_id)
    ran = Ran.of([*first, *stream])
    assert (ran.status, ran.stdout) == ("cancelled", "began\n") and not running_with(mark)


def test_a_retry_attaches_to_the_run_that_its_lost_client_began(tenant):
    code = "echo began; sleep 1; echo __SIM_RESULT__=$SRANDOM"
    stream = tenant.stream(code, "shell", request_id="order-7")
    run_id = until_output(stream)[0].started.run_id
    stream.cancel()
    attached, replayed = (tenant.run(code, "shell", request_id="order-7") for _ in range(2))
    assert (attached.outcome.run_id, attached.stdout, attached.status) == (run_id, "began\n", "succeeded")
    unary = tenant.call("Run", step=step(code, "shell"), request_id="order-7")
    assert attached.outcome == replayed.outcome == unary.outcome
    with refused("INVALID_ARGUMENT", "REQUEST_ID_REUSED"):
        tenant.run("echo other", "shell", request_id="order-7")
    assert tenant.call("GetUsage").run_count == 1


def test_calls_at_once_run_once_and_a_large_result_is_kept(tenant):
    code = "return [Math.random(), 'x'.repeat(9e6)]"
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda _: tenant.run(code, request_id="big").result, range(4)))
    assert all(each == tenant.run(code, request_id="big").result for each in results)
    assert tenant.call("GetUsage").run_count == 1


def test_a_refused_request_leaves_its_id_free(tenant):
    fields = {"connections": {"db": "main"}, "request_id": "r"}
    with refused("NOT_FOUND"):
        tenant.run("echo 1", "shell", "script", **fields)
    tenant.call("PutConnection", name="main", values={"key": "a-long-value"})
    assert tenant.run("echo 1", "shell", "script", **fields).result == 1


def test_a_limited_token_cant_read_anothers_kept_result(tenant):
    tenant.call("PutSecret", name="K", value="plum-7731")
    tenant.run("return {{K}}", request_id="r")
    limited = tenant.using(tenant.call("CreateToken", scopes=["run"], secrets={}).secret)
    with refused("PERMISSION_DENIED"):
        limited.run("return {{K}}", request_id="r")


def test_a_tenants_rate_storage_and_switch_hold(server):
    tenant = server.new_tenant(max_steps_per_minute=2, max_storage_bytes=10, scripts_disabled=True)
    with refused("PERMISSION_DENIED", "SCRIPTS_DISABLED"):
        tenant.run("true", "shell", "script")
    assert [tenant.run("return 1").result for _ in range(2)] == [1, 1]
    with refused("RESOURCE_EXHAUSTED", "RATE_LIMITED") as caught:
        tenant.run("return 1")
    assert details(caught.value, error_details_pb2.RetryInfo).retry_delay.seconds > 0
    tenant.upload(b"123456", "a")
    with refused("RESOURCE_EXHAUSTED", "STORAGE_LIMIT"):
        tenant.upload(b"123456", "b")


def test_a_tenants_concurrency_and_monthly_allowance_hold(server):
    tenant = server.new_tenant(max_concurrent_steps=1, monthly_run_seconds=1)
    code = (
        "const began = Date.now(); await new Promise((r) => setTimeout(r, 600)); return [began, Date.now()]"
    )
    streams = [tenant.stream(code) for _ in range(2)]
    earlier, later = sorted(Ran.of(each).result for each in streams)
    assert earlier[1] <= later[0]

    def refusal():
        try:
            tenant.run("return 1")
        except grpc.RpcError as error:
            return details(error).reason

    assert eventually(refusal) == "MONTHLY_ALLOWANCE_USED"


def test_a_deleted_tenant_leaves_nothing(server, tenant):
    name, platform = tenant.tenant, server.platform
    tenant.run("return [{a: 1}]", output_table="t", request_id="r")
    code, mark = long_sleep()
    stream = tenant.stream(code, "shell", session=tenant.call("OpenSession").session)
    until_output(stream)
    platform.call("DeleteTenant", name=name)
    eventually(lambda: all(each.name != name for each in platform.call("ListTenants", deleting=True).tenants))
    assert not running_with(mark) and not list(server.data_dir.glob(f"blobs/values/v2/{name}/*"))
    platform.call("CreateTenant", name=name)
    again = platform.using(platform.token, name)
    assert not again.call("ListRuns").runs and not again.call("ListTables").tables
    assert again.call("GetUsage").run_count == 0
