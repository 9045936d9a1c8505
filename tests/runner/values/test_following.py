"""A secret follows its data: a step that is given stored data masks what that may hold."""

import asyncio
import json

import pytest

from sealrun.runner.v1.value_pb2 import Value
from sealrun_base.errors import FailedPrecondition
from sealrun_base.secret import Secret
from sealrun_runner.model.held_secrets import HeldSecret, to_remember
from tests.runner.values.harness import sql
from tests.support.server import step

FIRST, SECOND = "sk_live_Zq81mKv0Tn5WcXr73hYb2Ld9", "sk_live_p4Jd6Gs0Ue8NaB1fRw5tCy7M"
PRINT_VALUE = "console.log(JSON.stringify(params.v).slice(0, 99))"
PRINT_FILE = "console.log(await sim.files.readText(params.v))"


@pytest.fixture
def tenant(tenant):
    tenant.call("PutSecret", name="KEY", value=FIRST)
    return tenant


def file_of(ran):
    assert ran.status == "succeeded", ran.stderr
    return ran.outcome.files[0].value


def limited(tenant, *secrets):
    return tenant.using(tenant.call("CreateToken", scopes=["run"], secrets={"names": secrets}).secret)


def test_every_kind_of_data_remembers_after_rotation_and_deletion(tenant):
    large = step("return [{{KEY}}, 'x'.repeat(2e6)]")
    files = [
        file_of(tenant.run('echo "{{KEY}}" >"$STEP_OUT/a"', "shell")),
        tenant.run("return {{KEY}}", output_path="a.txt").outcome.result,
    ]
    values = [
        tenant.run("return {{KEY}}", store_result=True).outcome.result,
        tenant.run("return [{key: {{KEY}}}]", output_table="keys").outcome.result,
        tenant.call("Run", step=large, request_id="large").outcome.result,
    ]
    for number in range(11):  # More than the vault keeps.
        tenant.call("PutSecret", name="KEY", value=f"{SECOND}{number}")
    tenant.call("DeleteSecret", name="KEY")
    values.append(tenant.call("Run", step=large, request_id="large").outcome.result)
    nested = Value(json="[0]", nested={"/0": values[1]})
    for code, given in ((PRINT_FILE, files), (PRINT_VALUE, [*values, nested])):
        for value in given:
            printed = limited(tenant).run(code, inputs={"v": value}, secret_access={}).stdout
            assert "{{KEY}}" in printed and FIRST not in printed


def test_it_follows_a_chain_that_hides_it_on_the_way(tenant):
    packed = file_of(tenant.run('echo "{{KEY}}" | gzip >"$STEP_OUT/a.gz"', "shell"))
    tenant.call("PutSecret", name="KEY", value=SECOND)
    code = '{ cat "$INPUT_V"; echo "{{KEY}}" | gzip; } >"$STEP_OUT/b.gz"'
    both = file_of(tenant.run(code, "shell", inputs={"v": packed}))
    tenant.call("DeleteValue", id=packed.file.id)
    copied = file_of(tenant.run('cp "$INPUT_V" "$STEP_OUT/c.gz"', "shell", "script", inputs={"v": both}))
    code = "import gzip\ntext = gzip.open(params['v']['path'], 'rt').read()\nprint(text, end='')\nreturn text"
    ran = tenant.run(code, "python", inputs={"v": copied})
    assert ran.stdout == json.loads(ran.masked_text) == "{{KEY}}\n{{KEY}}\n"
    assert (ran.result, ran.outcome.secrets_in_result) == (f"{FIRST}\n{SECOND}\n", ["KEY"])


def test_a_plain_result_is_masked_by_name_after_a_rotation(tenant):
    ran = tenant.run("return {{KEY}}")
    tenant.call("PutSecret", name="KEY", value=SECOND)
    given = {"inputs": {"v": ran.result}, "mask_secrets": ran.outcome.secrets_in_result}
    assert tenant.run("console.log(params.v, {{KEY}})", **given).stdout == "{{KEY}} {{KEY}}\n"


async def test_a_plain_result_is_masked_by_name_after_a_deletion(server, tenant):
    ran = tenant.run("return {{KEY}}")
    given = {"inputs": {"v": ran.result}, "mask_secrets": ran.outcome.secrets_in_result}
    tenant.call("DeleteSecret", name="KEY")
    assert tenant.run("console.log(params.v)", **given).stdout == "{{KEY}}\n"
    tenant.call("PutSecret", name="KEY", value=SECOND)
    assert tenant.run("console.log(params.v, {{KEY}})", **given).stdout == "{{KEY}} {{KEY}}\n"
    # A token that may not use the secret has no guess confirmed, and nor has anyone once the copy expires.
    assert limited(tenant).run("console.log(params.v)", **given).stdout == f"{FIRST}\n"
    await sql(server, "UPDATE secrets.run_secrets SET expire_time = now() WHERE tenant = $1", tenant.tenant)
    assert tenant.run("console.log(params.v)", **given).stdout == f"{FIRST}\n"


def test_it_goes_through_a_session_with_a_connections_values(tenant):
    tenant.call("PutConnection", name="db", values={"password": SECOND})
    given = tenant.run("return {{KEY}}", output_path="a.txt").outcome.result
    script = {"language": "shell", "dialect": "script"}
    with tenant.session() as session:
        code = '{ cat "$INPUT_V"; echo " $DB_PASSWORD"; } >kept'
        tenant.run(code, **script, session=session, inputs={"v": given}, connections={"db": "db"})
        ran = tenant.run('cat kept >&2; cp kept "$STEP_OUT"', **script, session=session)
    tenant.call("DeleteConnection", name="db")
    assert ran.stderr == "*** ***\n"
    assert tenant.run(PRINT_FILE, inputs={"v": file_of(ran)}).stdout == "{{KEY}} ***\n\n"


def test_what_is_masked_is_not_handed_to_the_code_and_is_audited(tenant):
    harmless = file_of(tenant.run('echo hello >"$STEP_OUT/a"', "shell"))  # Bash reaches every secret.
    ran = limited(tenant).run('{ env; echo "{{KEY}}"; } >"$STEP_OUT/all"', "shell", inputs={"v": harmless})
    assert FIRST.encode() not in tenant.download(file_of(ran))
    (event,) = tenant.call("ListAuditEvents", subject=ran.outcome.run_id).events
    assert (event.action, event.masked_secrets) == ("bind.recall", ["KEY"])


def test_masking_confirms_no_guess_at_a_part_of_a_forbidden_secret(tenant):
    harmless = file_of(tenant.run('echo hello >"$STEP_OUT/a"', "shell"))
    inputs = {"v": harmless, "right": FIRST[:20], "wrong": FIRST[:8] + "#" * 12}
    code = 'for guess in "$INPUT_RIGHT" "$INPUT_WRONG"; do echo "$guess"; done'
    assert limited(tenant).run(code, "shell", inputs=inputs).stdout.split() == [
        inputs["right"],
        inputs["wrong"],
    ]


def test_an_upload_and_a_step_without_secrets_remember_none(tenant):
    for value in (tenant.upload(b"1"), tenant.run("return 1", store_result=True).outcome.result):
        ran = tenant.run(PRINT_VALUE, inputs={"v": value})
        assert ran.stdout == "1\n" and not tenant.call("ListAuditEvents", subject=ran.outcome.run_id).events


async def test_copies_are_shared_and_go_with_the_last_of_their_data(server, tenant):
    values = [tenant.run("return {{KEY}}", output_path="a.txt").outcome.result for _ in range(2)]
    copies = "SELECT FROM secrets.held_secrets WHERE tenant = $1"
    assert len(await sql(server, copies, tenant.tenant)) == 1
    await sql(server, "UPDATE secrets.run_secrets SET expire_time = now() WHERE tenant = $1", tenant.tenant)
    tenant.call("DeleteValue", id=values[0].file.id)
    assert tenant.run(PRINT_FILE, inputs={"v": values[1]}).stdout == "{{KEY}}\n"
    tenant.call("DeleteValue", id=values[1].file.id)
    async with asyncio.timeout(60):
        while await sql(server, copies, tenant.tenant):
            await asyncio.sleep(0.05)


def test_what_is_remembered_is_bounded():
    rotated = [HeldSecret("A", version, Secret(f"value-{version}")) for version in range(1500, 0, -1)]
    kept = to_remember([*rotated, HeldSecret("B", 1, Secret("old but current"))]).secrets
    assert [(each.name, each.version) for each in kept] == [*(("A", n) for n in range(500, 1501)), ("B", 1)]
    with pytest.raises(FailedPrecondition, match="secret_access"):
        to_remember([HeldSecret(f"K{number}", 1, Secret("x" * 65_536)) for number in range(250)])
