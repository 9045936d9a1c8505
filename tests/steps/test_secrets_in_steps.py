"""Which secrets a run gets, and where they are masked."""

import json

import pytest

from tests.support.server import refused

KEY = "plum-7731-quince"


def test_a_change_holds_for_the_very_next_run(tenant):
    code = 'return "{{K}}"'
    assert tenant.run(code).result == "{{K}}"
    for value in ("first-value", "second-value"):
        tenant.call("PutSecret", name="K", value=value)
        assert tenant.run(code).result == value
    tenant.call("DeleteSecret", name="K")
    ran = tenant.run(code)
    assert (ran.result, ran.warnings) == ("{{K}}", ["UNKNOWN_PLACEHOLDER"])


def test_only_what_the_code_can_reach_is_bound(tenant):
    with tenant.secrets(A=KEY, B="another-value"):
        tenant.run("return 1")
        tenant.run("return {{A}}")
        tenant.run("true", "shell")
        tenant.run("true", "shell", secret_access={"names": ["B"]})
        tenant.run("true", "shell", secret_access={})
        tenant.run("true", "shell", "script")
    binds = [sorted(each.secrets) for each in tenant.call("ListAuditEvents").events if each.secrets]
    assert sorted(binds) == [["A"], ["A", "B"], ["B"]]


def test_a_secret_wins_over_an_input_and_tenants_are_apart(server, tenant):
    tenant.call("PutSecret", name="K", value=KEY)
    assert tenant.run("return {{K}}", inputs={"K": 1}).result == KEY
    assert server.new_tenant().run("return {{K}}", inputs={"K": [1, 2]}).result == "[1,2]"


def test_a_secret_stays_masked_in_the_next_step(tenant):
    tenant.call("PutSecret", name="K", value=KEY)
    first = tenant.run("return {auth: {{K}}}").outcome
    assert list(first.secrets_in_result) == ["K"]
    second = tenant.run(
        "print(<first.auth>, environmentVariables)\nreturn <first>",
        "python",
        blocks={"first": first.result},
        mask_secrets=first.secrets_in_result,
        secret_access={},
    )
    assert (second.stdout, second.masked_text) == ("{{K}} {}\n", '{"auth":"{{K}}"}')


def test_no_secret_reaches_a_record_or_the_log(server, tenant):
    tenant.call("PutSecret", name="K", value=KEY)
    ran = tenant.run('echo "$K"; echo "$K" >&2; touch "$STEP_OUT/$K"; "$K"', "shell")
    record = tenant.call("GetRun", run_id=ran.outcome.run_id)
    assert record.stdout_tail == "{{K}}\n" and "{{K}}" in record.outcome.error.message
    assert KEY not in str(record) + str(ran.events)
    assert not any(KEY in each.log.read_text() for each in server.processes.values())


@pytest.fixture
def connected(tenant):
    settings = {"host": "db.test", "portNumber": "5432"}
    tenant.call("PutConnection", name="main", values={"apiKey": KEY}, settings=settings)
    return tenant


def test_a_connection_is_variables_shown_as_stars(connected):
    code = """
import os
print(os.environ["MY_DB_API_KEY"], open(os.environ["STEP_INPUT"]).read())
{name: [value, len(value)] for name, value in os.environ.items() if name.startswith("MY_DB")}"""
    ran = connected.run(code, "python", "script", connections={"myDb": "main"})
    assert ran.stdout == "*** {}\n" and not ran.outcome.HasField("masked_result")
    assert ran.result == {
        "MY_DB_API_KEY": ["***", len(KEY)],
        "MY_DB_HOST": ["db.test", 7],
        "MY_DB_PORT_NUMBER": ["5432", 4],
    }


@pytest.mark.parametrize("aliases", [["ld"], ["step"], ["input"], ["db", "DB"], ["9lives"]])
def test_an_alias_may_not_clash_or_steer(connected, aliases):
    with refused("INVALID_ARGUMENT"):
        connected.run("true", "shell", "script", connections=dict.fromkeys(aliases, "main"))


def test_an_unknown_connection_is_refused_by_name(tenant):
    with refused("NOT_FOUND") as caught:
        tenant.run("true", "shell", "script", connections={"db": "missing"}, test_run=True)
    assert "missing" in caught.value.details()


def test_a_secret_stays_masked_for_its_whole_session(connected):
    with connected.session() as session:
        connected.run(
            'echo "$DB_API_KEY" > key', "shell", "script", connections={"db": "main"}, session=session
        )
        ran = connected.run("cat key; echo __SIM_RESULT__=$(<key)", "shell", session=session)
    assert (ran.stdout, json.loads(ran.masked_text)) == ("***\n", "***")


def test_json_parse_doesnt_quote_the_start_of_a_secret(tenant):
    tenant.call("PutSecret", name="K", value=KEY * 3)
    error = tenant.run("JSON.parse({{K}})").error
    assert '"{{K}}"' in error.message and KEY[:6] not in str(error)
