"""MCP's `run_code` and `sealrun repl`, which both work in a stateful session."""

import base64
import os
import subprocess

from tests.runner.tools.test_mcp import over_stdio, said
from tests.support.server import COMMAND


async def test_run_code_keeps_state_takes_files_and_returns_images(user):
    async with over_stdio(user, "--run-code") as client:
        files = [{"path": "n.txt", "text": "41"}, {"path": "a.png", "base64": "iVBORw0KGgo="}]
        code = "x = int(open('n.txt').read())"
        text, _ = await said(client, "run_code", code=code, language="python", session="new", files=files)
        again = {"language": "python", "session": text.rpartition("session:\n")[2]}
        reply = await client.call_tool("run_code", {"code": "!cp a.png $STEP_OUT\nx + 1", **again})
        assert reply.content[0].text.startswith("result:\n42")
        assert base64.b64decode(reply.content[1].data) == b"\x89PNG\r\n\x1a\n"
        text, failed = await said(client, "run_code", code="", files=[{"path": "a", "base64": "?"}])
        assert failed and "isn't valid base64" in text
        with user.client.session(stateful=True) as other:
            text, failed = await said(client, "run_code", code="1", session=other.id)
        assert failed and "didn't start that session" in text


def test_the_repl_keeps_state_past_an_error(user):
    typed = "x = 41\n1 / 0\ndef f():\n    return x + 1\n\nf()\n!echo hi\n"
    ended = subprocess.run(
        [COMMAND, "repl"], input=typed, capture_output=True, text=True, env=os.environ | user.environment
    )
    assert (ended.stdout, ended.returncode) == ("42\nhi\n", 1)
    assert "ZeroDivisionError" in ended.stderr
