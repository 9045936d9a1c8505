"""Steps on conda-forge's real Pythons and Nodes, with real packages. `make test-runtimes` runs this."""

import json

import pytest

from sealrun_base.runtime_versions import NODE_VERSIONS, PYTHON_VERSIONS

PYTHON = """
import multiprocessing, sqlite3, ssl, subprocess, sys, zoneinfo
import markupsafe._speedups
print("once")
def double(n):
    return 2 * n
with multiprocessing.Pool(2) as pool:
    doubled = pool.map(double, [1, 2])
zoneinfo.ZoneInfo("Europe/Oslo")
child = subprocess.check_output(["python", "-V"], text=True).split()[1]
subprocess.run(["pip", "--version"], check=True, capture_output=True)
return ["%d.%d" % sys.version_info[:2], child == sys.version.split()[0], doubled]
"""
NEWER_SYNTAX = """
type Row[T = str] = dict[str, T]
def first[T](row: Row[T]) -> T:
    try:
        return row["missing"]
    except KeyError, IndexError:
        return f"{row["a"]} {{text}}"
template = t"<{<up.n>}> {{text}}"
return [first({"a": 1}), template.strings, template.values]
"""


@pytest.mark.parametrize("version", PYTHON_VERSIONS)
def test_each_python_with_a_compiled_package(server, version):
    ran = server.run(PYTHON, "python", runtime_version=version, dependencies=["markupsafe"])
    assert (ran.result, ran.stdout) == ([version, True, [2, 4]], "once\n")
    assert server.run("python3 -V", "shell", runtime_version=version).stdout.startswith(f"Python {version}.")


@pytest.mark.parametrize("version", NODE_VERSIONS)
def test_each_node_with_a_package(server, version):
    code = "return [process.versions.node.split('.')[0], require('ms')('1s')]"
    assert server.run(code, runtime_version=version).result == [version, 1000]
    script = "node --version && npm --version"
    assert server.run(script, "shell", runtime_version=version).stdout.startswith(f"v{version}.")


def test_newer_syntax_binds_values_and_is_refused_by_an_older_python(server):
    text = "{x}'\""
    given = {"inputs": {"text": text}, "blocks": {"up": {"n": 7}}}
    ran = server.run(NEWER_SYNTAX, "python", runtime_version="3.14", **given)
    assert ran.result == [f"1 {text}", ["<", f"> {text}"], [7]]
    error = server.run(NEWER_SYNTAX, "python", runtime_version="3.11", **given).error
    assert (error.reason, error.line) == ("SYNTAX_ERROR", 2)
    assert "runtime_version" in error.message


def test_a_sandbox_is_installed_again_for_a_steps_version(tenant):
    tenant.call("CreateSandbox", name="py", language="LANGUAGE_PYTHON", dependencies=["markupsafe==3.0.2"])
    fields = {"sandbox": "py", "wait_for_sandbox": True, "runtime_version": "3.13"}
    assert tenant.run(PYTHON, "python", **fields).result[0] == "3.13"

    tenant.call("CreateSandbox", name="js", dependencies=["ms@2.1.2"])
    code = "return [process.versions.node.split('.')[0], require('ms/package.json').version]"
    ran = tenant.run(code, sandbox="js", wait_for_sandbox=True, runtime_version="24")
    assert ran.result == ["24", "2.1.2"]


def test_a_tool_and_a_session_keep_their_version(tenant):
    code = "return [process.versions.node.split('.')[0], typeof require('debug')]"
    schema = json.dumps({"type": "object", "properties": {}})
    tool = tenant.call("PutTool", name="which", schema_json=schema, code=code, runtime_version="24")
    assert "node_modules/ms" in json.loads(tool.npm_lock)["packages"]
    assert json.loads(tenant.call("CallTool", name="which").outcome.result.json) == ["24", "function"]

    with tenant.session(language="LANGUAGE_PYTHON", runtime_version="3.13") as session:
        assert tenant.run("import sys\nreturn sys.version_info[1]", "python", session=session).result == 13
