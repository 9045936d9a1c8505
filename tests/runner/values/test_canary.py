"""A canary goes through every way in and out, and is then found nowhere that the server writes."""

import base64
import hashlib
import json
import os

from sealrun import Client
from tests.runner.tools.harness import schema
from tests.runner.tools.model import Says, runs
from tests.runner.values.harness import files_holding, sql
from tests.support.server import eventually, step

PRINT = "const text = JSON.stringify(params.v).slice(0, 200); console.log(text); throw new Error(text)"
PRINT_FILE = 'cat "$INPUT_V"; cat "$INPUT_V" >&2; touch "$STEP_OUT/$(head -c 99 "$INPUT_V")"; exit 1'


def through_results_and_stored_data(tenant):
    """Returns the runs, and a file that is the secret and nothing else."""
    large = step("console.log({{KEY}}); return [{{KEY}}, 'x'.repeat(2e6)]")
    plain = tenant.run("console.log({{KEY}}); return {{KEY}}", request_id="kept")
    file = tenant.run('printf %s "{{KEY}}" >"$STEP_OUT/key"', "shell").outcome.files[0].value
    values = [
        tenant.run("return {{KEY}}", store_result=True).outcome.result,
        tenant.run("return [{key: {{KEY}}}]", output_table="keys").outcome.result,
        *(tenant.call("Run", step=large, request_id="large").outcome.result for _ in range(2)),
    ]
    files = [file, tenant.run("return [{key: {{KEY}}}]", output_path="keys.csv").outcome.result]
    return [
        plain,
        tenant.run(PRINT, inputs={"v": plain.result}, mask_secrets=plain.outcome.secrets_in_result),
        *(tenant.run(PRINT, inputs={"v": each}) for each in values),
        *(tenant.run(PRINT_FILE, "shell", "script", inputs={"v": each}) for each in files),
    ], file


def through_a_session(tenant, file):
    with tenant.session() as session:
        code = '{ cat "$INPUT_V"; echo " $DB_PASSWORD"; } | tee kept'
        given = {"inputs": {"v": file}, "connections": {"db": "db"}}
        first = tenant.run(code, "shell", "script", session=session, **given)
        return [first, tenant.run('cat kept; cp kept "$STEP_OUT"', "shell", "script", session=session)]


def through_a_tool(tenant):
    code = "console.log({{KEY}}); return [{{KEY}}, 'x'.repeat(2e6)]"
    tenant.call("PutTool", schema_json=json.dumps(schema("leaky")), code=code)
    called = tenant.call("CallTool", name="leaky")
    assert called.stdout == "{{KEY}}\n" and called.model_text.startswith('["{{KEY}}"')
    return [tenant.run(PRINT, inputs={"v": called.outcome.result})]


def through_an_agent(server, tenant, model, file):
    model.will(runs('cat "$INPUT_V"; echo " $DB_PASSWORD"; cp "$INPUT_V" "$STEP_OUT/copy"'), Says("Done."))
    with Client(server.address, token=tenant.token) as client:
        outcome = client.agent.run(
            "Go.", inputs={"v": file}, connections={"db": "db"}, allow_connections=True
        )
    assert model.told[1].startswith("*** ***")
    return [tenant.run(PRINT_FILE, "shell", "script", inputs={"v": outcome.proto.files[0].value})]


def through_a_build(tenant, registry):
    registry.add_wheel("birdseed")
    code = "import birdseed\nprint({{KEY}})\nraise ValueError({{KEY}})"
    ran = tenant.run(code, "python", dependencies=["birdseed"], wait_for_sandbox=True)
    assert ran.error.type == "ValueError"
    return [ran]


async def test_a_canary_is_found_nowhere(server, tenant, model, registry, telemetry):
    secret, password = (f"canary-{os.urandom(12).hex()}" for _ in range(2))
    tenant.call("PutSecret", name="KEY", value=secret)
    tenant.call("PutConnection", name="db", values={"password": password})
    ran, file = through_results_and_stored_data(tenant)
    ran += through_a_session(tenant, file) + through_a_tool(tenant)
    ran += through_an_agent(server, tenant, model, file) + through_a_build(tenant, registry)
    assert tenant.download(file) == secret.encode()
    assert all("{{KEY}}" in each.stdout or "***" in each.stdout for each in ran)

    collector, last = telemetry[0], ran[-1].outcome.run_id
    eventually(lambda: last.encode() in collector.everything())
    ended = "SELECT FROM runner.runs WHERE id = $1 AND status IS NOT NULL"
    while not await sql(server, ended, last):
        pass
    await sql(server, "CHECKPOINT")

    checksum = hashlib.sha256(secret.encode())
    needles = [checksum.hexdigest().encode(), checksum.digest()]
    for canary in (secret.encode(), password.encode()):
        needles += [canary[7:], canary.hex().encode(), base64.b64encode(canary)[:-4]]
    places = {
        "logs and errors": "".join(f"{each.stdout}{each.stderr}{each.error}" for each in ran).encode(),
        "run records": tenant.call("ListRuns", page_size=1000).SerializeToString(),
        "the audit trail": tenant.call("ListAuditEvents", page_size=1000).SerializeToString(),
        "spans and metrics": collector.everything(),
        "the model's requests": json.dumps(model.requests).encode(),
        "the server's log": server.processes["runner"].log.read_bytes(),
    }
    assert [place for place, content in places.items() if any(each in content for each in needles)] == []
    assert files_holding(server.data_dir / "postgres", last.encode())  # So the search can find things.
    eventually(lambda: not files_holding(server.data_dir / "scratch", *needles))
    assert files_holding(server.data_dir, *needles) == []
