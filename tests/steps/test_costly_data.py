"""Data that is costly for its size takes other ways through the runner, and comes out the same."""

import json

from sealrun.runner.v1.value_pb2 import Value


def test_references_into_json_of_very_many_members(tenant):
    rows = Value(json=json.dumps({"xs": list(range(400_000)), "name": "é"}))
    code = 'return [<a.xs[399999]>, <a.xs.length>, "<a.name> <a.nome>", "<a.xs>".length]'
    outcome = tenant.run(code, blocks={"a": rows}).outcome
    compact = json.dumps(list(range(400_000)), separators=(",", ":"))
    assert json.loads(outcome.result.json) == [399_999, 400_000, "é null", len(compact)]
    assert 'Did you mean "name"' in outcome.warnings[0].message


def test_a_nested_value_among_very_many_members(tenant):
    value = Value(json=json.dumps([0] * 100_000), nested={"/5": tenant.upload(b"7")})
    code = "return [params.xs.length, params.xs[5], <a>[5]]"
    assert tenant.run(code, inputs={"xs": value}, blocks={"a": value}).outcome.result.json == "[100000,7,7]"


def test_a_flood_of_matches_and_a_huge_error_are_masked(tenant):
    tenant.call("PutSecret", name="PIN", value="000000")
    ran = tenant.run('console.log("0".repeat(300_000)); throw new Error(`${{{PIN}}} `.repeat(50_000));')
    assert ran.stdout == "{{PIN}}\n"
    assert ran.outcome.error.message.startswith("{{PIN}} {{PIN}}") and "0" not in ran.outcome.error.message
