"""Slips that only the runner can see, since it has the values and can ask about the secrets."""

import json

import pytest

DATA = {"data": {"Name": "x", "note": None, "rows": [1], "n": 1}}
CODE = """return [
    "<api.data.name>",
    "<api.data.rows[3]>",
    "<api.data.note.text>",
    "<api.data.zzz>",
    "<api.data.note>", <api.data.optional>, "<api.data.rows.length>"]"""


@pytest.mark.parametrize("is_stored", [False, True])
def test_a_missing_field_that_is_put_into_text_is_named(server, is_stored):
    block = server.upload(json.dumps(DATA).encode()) if is_stored else DATA
    ran = server.run(CODE, "python", blocks={"api": block})
    assert ran.result == ["null"] * 5 + [None, "1"]
    assert [(each.reason, each.line, each.column) for each in ran.outcome.warnings] == [
        ("MISSING_FIELD", line, 6) for line in (2, 3, 4, 5)
    ]
    assert [each.message.partition('"null". ')[2] for each in ran.outcome.warnings] == [
        'There is no field "name". Did you mean "Name"?',
        '"3" is looked for in an array of length 1.',
        '"text" is looked for in null.',
        'There is no field "zzz". The fields are "Name", "note", "rows", "n".',
    ]


def test_a_mistyped_secret_gets_only_a_name_that_the_step_could_use(tenant):
    with tenant.secrets(API_KEY="plum-7731-x", OTHER="berry-222"):
        limited = tenant.using(
            tenant.call("CreateToken", scopes=["run"], secrets={"names": ["OTHER"]}).secret
        )
        assert "Did you mean {{API_KEY}}?" in tenant.run("return {{API_KYE}}").error.message
        assert "API_KEY" not in limited.run("return {{API_KYE}}").error.message
        scoped = tenant.run("return {{API_KYE}}", secret_access={"names": ["OTHER"]})
        assert "API_KEY" not in scoped.error.message
        in_text = tenant.run("echo '{{api_key}}'", "shell")
        assert in_text.stdout == "{{api_key}}\n"
        assert "Did you mean {{API_KEY}}?" in in_text.outcome.warnings[0].message
