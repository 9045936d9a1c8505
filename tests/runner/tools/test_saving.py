import json

import pytest

from sealrun import errors
from tests.runner.tools.harness import schema
from tests.support.server import refused

STRING = {"type": "string"}
PARAMETERS = {"type": "object", "properties": {"city": STRING}}


def faults(tools, *arguments, **options):
    with pytest.raises(errors.InvalidArgument) as caught:
        tools.put(*arguments, **options)
    return dict(caught.value.violations)


def test_the_contracts_fields_are_enough(user):
    given = {"schema_json": json.dumps(schema("add")), "code": "return a + b", "title": "Adder"}
    for _ in range(2):
        user.raw.call("PutTool", language="LANGUAGE_JAVASCRIPT", dialect="DIALECT_TOOL", **given)
    assert user.raw.call("CallTool", name="add", arguments_json='{"a":1,"b":2}').outcome.result.json == "3"
    actions = [each.action for each in user.raw.call("ListAuditEvents").events]
    assert actions.count("tool.put") == 2


def test_every_usual_form_gives_the_same_tool(tools):
    about = {"name": "weather", "description": "Tells it."}
    wanted = {"type": "function", "function": {**about, "parameters": PARAMETERS}}
    for given, options in [
        (wanted, {}),
        ({"type": "function", **about, "parameters": PARAMETERS}, {}),
        ({**about, "input_schema": PARAMETERS}, {}),
        ({**about, "inputSchema": PARAMETERS}, {}),
        (PARAMETERS, about),
        ("\ufeff" + json.dumps(wanted), {}),
    ]:
        assert json.loads(tools.put(given, "return 1", **options).schema_json) == wanted
    empty = json.loads(tools.put({"function": {"name": "now"}}, "return 1").schema_json)
    assert empty["function"]["parameters"] == {"type": "object", "properties": {}}


def test_each_fault_has_its_place(tools):
    bad = schema("no spaces", city={"type": "strng"}, days={"minimum": "1"})
    found = faults(tools, bad, "const a = 1;\nreturn a +* 2", timeout=1e6, allow_hosts=["a b"])
    inside = "schema_json.function.parameters.properties"
    assert found.keys() == {
        *("schema_json.function.name", f"{inside}.city.type", f"{inside}.days.minimum"),
        *("code", "limits.timeout", "network.allow_hosts[0]"),
    }
    assert found["code"].startswith("line 2, column ") and '"string"' in found[f"{inside}.city.type"]
    assert list(tools.list()) == []


def test_bad_schemas_are_refused(tools, registry):
    outside = {"$ref": registry.add_file("schema.json", b"{}")}
    for given, problem in [
        ('{\n "type": }', "line 2, column 10"),
        ("[]", "JSON object"),
        ('{"minimum": 1e999}', "finite"),
        ('{"title": "\\ud800"}', "surrogate"),
        ("[" * 5000, "nested"),
        (schema("x" * 65), "1 to 64"),
        (schema("é"), "1 to 64"),
        (PARAMETERS, "is required"),
        ({"name": "a", "parameters": {"type": "array"}}, 'must be "object"'),
        ({"function": {"name": "a", "properties": {}}}, "misplaced"),
        ({"name": "a", "parameters": {"city": STRING}}, "one tool's schema"),
        ({"tools": [schema()], "tool_choice": "auto"}, "one tool's schema"),
        (schema(a={"pattern": "("}), "regex"),
        (schema(a={"$ref": "#/$defs/none"}), "does not exist"),
        (schema(a=outside), "outside the schema"),
        (schema(description="x" * 70_000), "over the limit"),
    ]:
        assert problem in " ".join(faults(tools, given, "return 1").values()), given
    assert "/files/schema.json" not in registry.requests
    assert "dialect" in faults(tools, schema(), "1", language="python", dialect="script")


def test_a_placeholder_must_be_in_scope(tools):
    code = "return [{{KEY}}, {{city}}]"
    tools.put(schema(city=STRING), code)
    tools.put(schema(city=STRING), code, secrets=["KEY"])
    assert "KEY" in faults(tools, schema(city=STRING), code, secrets=[])["code"]
    (warning,) = tools.put(schema(), 'return "{{KEY}}"', secrets=[]).warnings
    assert (warning.line, warning.column) == (1, 9)


def test_an_etag_guards_changes(tools):
    first = tools.put(schema(), "return 1", create_only=True)
    second = tools.put(schema(), "return 2", etag=first.etag)
    assert second.create_time == first.create_time
    with pytest.raises(errors.Aborted):
        tools.put(schema(), "return 3", etag=first.etag)
    with pytest.raises(errors.Aborted):
        tools.delete("tool", etag=first.etag)
    with pytest.raises(errors.AlreadyExists):
        tools.put(schema(), "return 4", create_only=True)
    tools.put(schema(), "return 5", validate_only=True)
    assert tools.get("tool").code == "return 2"
    tools.delete("tool", etag=second.etag)
    for missing in (tools.get, tools.delete, tools.call):
        for name in ("tool", "\0"):
            with pytest.raises(errors.NotFound):
                missing(name)


def test_search_and_pages(user, tools):
    tools.put(schema("get_weather", "Rain or shine"), "return 1", title="Straße")
    tools.put(schema("bmi", "100% of\0weight"), "return 1")
    for number in range(6):
        tools.put(schema(f"t{number}"), "return 1")
    for query, names in [
        ("WEATHER", ["get_weather"]),
        ("strasse shine", ["get_weather"]),
        ("%", ["bmi"]),
        ("_", ["get_weather"]),
        ("rain weight", []),
    ]:
        assert [each.name for each in tools.list(query)] == names
    pages, token = [], ""
    while token or not pages:
        page = user.raw.call("ListTools", page_size=3, page_token=token, query="thing")
        pages.append([each.name for each in page.tools])
        token = page.next_page_token
    assert pages == [["t0", "t1", "t2"], ["t3", "t4", "t5"]]
    with pytest.raises(errors.ResourceExhausted):
        tools.put(schema("ninth"), "return 1")
    with refused("INVALID_ARGUMENT"):
        user.raw.call("ListTools", page_token="\0")


def test_export(user, tools):
    assert tools.export() == {}
    user.raw.call("PutSecret", name="KEY", value="never-exported")
    tools.put({"name": "b", "description": "B.", "parameters": PARAMETERS}, "return 1", secrets=["KEY"])
    tools.put(schema("a"), "return 1")
    about = {"name": "b", "description": "B.\n\nSecrets that this tool can use: KEY."}
    assert tools.export("openai", names=["b"], mode="force") == {
        "tools": [{"type": "function", "function": {**about, "parameters": PARAMETERS}}],
        "tool_choice": {"type": "function", "function": {"name": "b"}},
    }
    assert tools.export("anthropic", names=["b"], mode="force") == {
        "tools": [{**about, "input_schema": PARAMETERS}],
        "tool_choice": {"type": "tool", "name": "b"},
    }
    responses = tools.export("openai_responses", mode="force", forced_name="b")
    assert responses["tools"][1] == {"type": "function", "strict": False, **about, "parameters": PARAMETERS}
    assert responses["tool_choice"] == {"type": "function", "name": "b"}
    modes = ("auto", "force", "none")
    assert [tools.export(mode=each)["tool_choice"] for each in modes] == ["auto", "required", "none"]
    choices = [tools.export("anthropic", mode=each)["tool_choice"] for each in modes]
    assert choices == [{"type": "auto"}, {"type": "any"}, {"type": "none"}]
    with pytest.raises(errors.NotFound):
        tools.export(names=["a", "c"])


def test_versions_are_locked_at_saving(tools, registry):
    registry.add_npm("inner", "1.0.0")
    registry.add_npm("inner", "2.0.0")
    registry.add_npm("outer", "1.0.0", dependencies={"inner": "1.0.0"})
    registry.add_wheel("leaf", "1.0")
    registry.add_wheel("trunk", "1.0", requires=["leaf"])
    code = "return [require('outer'), require('inner')]"
    node = tools.put(schema("node"), code, dependencies={"outer": "^1"})
    python = "import leaf, trunk\nreturn [trunk.VERSION, leaf.VERSION]"
    pip = tools.put(schema("pip"), python, language="python", dependencies=["trunk>=1"])
    assert node.locked_dependencies == ["inner@2.0.0", "outer@1.0.0"]
    assert pip.locked_dependencies == ["trunk==1.0", "leaf==1.0"]
    registry.add_npm("inner", "3.0.0")
    registry.add_npm("outer", "1.1.0")
    registry.add_wheel("leaf", "2.0")
    registry.requests.clear()
    assert tools.call("node").result == ["1.0.0", "2.0.0"]
    assert tools.call("pip").result == ["1.0", "1.0"]
    assert registry.requests == []
    with pytest.raises(errors.FailedPrecondition, match="no-such-package"):
        tools.put(schema("node"), "return require('no-such-package')")
    assert tools.get("node").etag == node.etag


def test_the_commands(user, tmp_path):
    (tmp_path / "s.json").write_text(json.dumps(PARAMETERS))
    (tmp_path / "t.py").write_text("print('log')\nreturn [params['city'], params['n'], {{KEY}}]")
    user.raw.call("PutSecret", name="KEY", value="the-key-itself")
    user.command("tools", "put", tmp_path / "s.json", tmp_path / "t.py", "--name", "echo", "--secret", "KEY")
    assert user.command("tools", "list", "ECHO").stdout.startswith("echo\t")
    assert "return [params" in user.command("tools", "get", "echo").stdout
    called = user.command("tools", "call", "echo", "city=Oslo", f"n={2**70}")
    assert (json.loads(called.stdout), called.stderr) == (["Oslo", 2**70, "{{KEY}}"], "log\n")
    assert "city: must be of type string" in user.command("tools", "call", "echo", "city=1", code=1).stderr
    exported = json.loads(user.command("tools", "export", "--format", "anthropic", "--force", "echo").stdout)
    assert exported["tool_choice"] == {"type": "tool", "name": "echo"}
    user.command("tools", "delete", "echo")
    assert list(user.client.tools.list()) == []
