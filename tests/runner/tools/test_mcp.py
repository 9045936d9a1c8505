import asyncio
import contextlib
import json
import subprocess

import httpx2
import mcp
import pytest
from mcp.client.streamable_http import streamable_http_client

from tests.runner.tools.harness import schema
from tests.support.server import COMMAND

VALUE = "sk-live-93c1f0a7"


def over_stdio(user, *arguments, **options):
    return mcp.Client(
        mcp.StdioServerParameters(command=COMMAND, args=["mcp", *arguments], env=user.environment), **options
    )


@contextlib.asynccontextmanager
async def over_http(url, token, **options):
    async with (
        httpx2.AsyncClient(
            headers={"Authorization": f"Bearer {token}"}, timeout=120, trust_env=False
        ) as http,
        mcp.Client(streamable_http_client(url, http_client=http), **options) as client,
    ):
        yield client


@contextlib.contextmanager
def serving_http(user, *arguments):
    command = [COMMAND, "mcp", "--http", "--port", "0", *arguments]
    with subprocess.Popen(command, env=user.environment, stderr=subprocess.PIPE, text=True) as process:
        try:
            line = process.stderr.readline()
            assert line.startswith("Serving MCP on "), line + process.stderr.read()
            yield line.split()[-1]
        finally:
            process.terminate()


async def said(client, name, /, **arguments):
    result = await client.call_tool(name, arguments)
    assert VALUE not in result.model_dump_json()
    return result.content[0].text, result.is_error


async def test_a_client_calls_a_tool_with_a_package_and_a_secret(user, registry):
    registry.add_npm("greeter", files={"index.js": "module.exports = (who, key) => `Hello ${who}, ${key}`;"})
    user.raw.call("PutSecret", name="API_KEY", value=VALUE)
    code = "const k = {{API_KEY}}; console.log(k); return {said: require('greeter')(who, k), n: k.length}"
    definition = schema("greet", "Greets.", ["who"], who={"type": "string"}, anything=True)
    user.client.tools.put(definition, code, secrets=["API_KEY"], title="Greeter")
    async with over_stdio(user) as client:
        (tool,) = (await client.list_tools()).tools
        assert (tool.name, tool.title, tool.input_schema["required"]) == ("greet", "Greeter", ["who"])
        assert tool.description == "Greets.\n\nSecrets that this tool can use: API_KEY."
        text, failed = await said(client, "greet", who="Ada")
        assert (json.loads(text), failed) == ({"said": "Hello Ada, {{API_KEY}}", "n": len(VALUE)}, False)
        text, failed = await said(client, "greet", who=1)
        assert failed and text.endswith("- who: must be of type string, not a number")
        with pytest.raises(mcp.MCPError, match="no tool 'run_code'"):
            await client.call_tool("run_code", {"code": "return 1"})


async def test_run_code_has_no_secrets_by_default(user):
    user.raw.call("PutSecret", name="API_KEY", value=VALUE)
    async with over_stdio(user, "--run-code", mode="legacy") as client:
        assert [each.name for each in (await client.list_tools()).tools] == ["run_code"]
        assert await said(client, "run_code", code="return environmentVariables") == ("result:\n{}", False)
        python = {"language": "python", "inputs": {"n": 2**70}}
        text, _ = await said(client, "run_code", code="print('hi')\nreturn params['n'] + 1", **python)
        assert text == f"result:\n{2**70 + 1}\n\nstdout:\nhi"
        assert await said(client, "run_code", code="\nthrow new Error('no')") == (
            "error at line 2:\nError: no",
            True,
        )
        text, failed = await said(client, "run_code", code="return 1", secrets=["API_KEY"])
        assert failed and "was not run" in text
        text, failed = await said(client, "run_code", code="echo", language="shell")
        assert failed and text.endswith("language: must be one of javascript, typescript, python, bash")


async def test_over_http_each_request_has_its_own_tokens_rights(user):
    user.raw.call("PutSecret", name="API_KEY", value=VALUE)
    user.raw.call("PutSecret", name="OTHER", value="not-named-anywhere")
    for name in ("mine", "other"):
        user.client.tools.put(schema(name), "return {{API_KEY}}")
    with serving_http(user, "--run-code", "--secret", "API_KEY") as url:
        async with httpx2.AsyncClient(trust_env=False, timeout=120) as http:
            listing = {"jsonrpc": "2.0", "id": 1, "method": "tools/list"}
            for header in (None, "Bearer", "Bearer wrong", f"Basic {user.raw.token}"):
                reply = await http.post(
                    url, json=listing, headers={"Authorization": header} if header else {}
                )
                assert reply.status_code == 401 and "Bearer" in reply.headers["www-authenticate"]
            headers = {"Authorization": f"Bearer {user.raw.token}", "Origin": "https://elsewhere.invalid"}
            assert (await http.post(url, json=listing, headers=headers)).status_code == 403
        async with (
            over_http(url, user.token("tools.call", tools=["mine"]), mode="legacy") as narrow,
            over_http(url, user.raw.token) as wide,
        ):
            assert [each.name for each in (await narrow.list_tools()).tools] == ["mine", "run_code"]
            mine, other, code, allowed = await asyncio.gather(
                said(narrow, "mine"),
                said(narrow, "other"),
                said(narrow, "run_code", code="return 1"),
                said(wide, "run_code", code="console.log({{API_KEY}}); return environmentVariables"),
            )
    assert mine == ("{{API_KEY}}", False) and other[1] and code[1]
    assert allowed == ('result:\n{"API_KEY":"{{API_KEY}}"}\n\nstdout:\n{{API_KEY}}', False)


def test_it_refuses_plaintext_beyond_loopback(user):
    assert "--tls-cert-file" in user.command("mcp", "--http", "--host", "mcp.invalid", code=2).stderr


async def test_a_model_is_given_the_image_that_code_shows(user):
    code = "class Chart:\n    def _repr_png_(self): return b'\\x89PNG'\ndisplay(Chart())"
    async with over_stdio(user, "--run-code") as client:
        _, image = (await client.call_tool("run_code", {"code": code, "language": "python"})).content
    assert (image.mime_type, image.data) == ("image/png", "iVBORw==")
