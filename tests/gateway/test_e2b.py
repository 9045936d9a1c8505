"""E2B's Python SDK against the gateway. `e2b_sdks.py` has what needs packages, and the JavaScript SDK."""

import io
import os
import random
from datetime import UTC, datetime, timedelta

import e2b
import httpx
import pytest
from e2b_code_interpreter import Sandbox

from tests.gateway.e2b_support import owner, sandbox  # noqa: F401
from tests.support.server import eventually, refused

# ruff: noqa: F811


def printed(execution):
    assert execution.error is None
    return "".join(execution.logs.stdout)


def send(method, path, headers, **options):
    return httpx.request(method, os.environ["E2B_API_URL"] + path, headers=headers, timeout=60, **options)


def test_a_sandbox_is_found_prolonged_and_killed(owner):
    metadata = {"user id": "a&b=c% é"}
    made = Sandbox.create(metadata=metadata, timeout=100, memory_mb=256)
    with owner.session() as other:
        assert [each.sandbox_id for each in Sandbox.list(e2b.SandboxQuery(metadata)).next_items()] == [
            made.sandbox_id
        ]
        assert other not in [each.sandbox_id for each in Sandbox.list().next_items()]
        assert Sandbox.kill(other) is False

    made.set_timeout(1000)
    again = Sandbox.connect(made.sandbox_id, timeout=10)
    info = again.get_info()
    assert (info.metadata, info.template_id, info.memory_mb) == (metadata, "code-interpreter-v1", 256)
    assert info.end_at > datetime.now(UTC) + timedelta(seconds=900)

    assert again.is_running()
    assert (made.kill(), made.kill(), again.is_running()) == (True, False, False)
    for use in (
        lambda: again.run_code("1"),
        lambda: again.files.exists("a"),
        lambda: again.commands.run("true"),
    ):
        with pytest.raises(e2b.TimeoutException, match="was not found"):
            use()
    with pytest.raises(e2b.NotFoundException):
        Sandbox.connect(made.sandbox_id)


def test_code_keeps_its_state_and_gives_results(sandbox):
    assert printed(sandbox.run_code("x = 41; print('a\\u2028b')")) == "a\u2028b\n"
    failed = sandbox.run_code("1 / 0")
    assert (failed.error.name, failed.error.value) == ("ZeroDivisionError", "division by zero")
    assert sandbox.run_code("not python!").error.name == "SyntaxError"
    shown = sandbox.run_code("display('first'); {'n': x + 1, 'big': 2**70, 'nan': float('nan')}")
    assert [(each.is_main_result, each.json) for each in shown.results] == [
        (False, None),
        (True, {"n": 42, "big": 2**70, "nan": None}),
    ]
    assert (shown.results[0].text, shown.execution_count) == ("first", failed.execution_count + 2)
    assert (
        printed(sandbox.run_code("echo $GREETING $WHO", language="bash", envs={"WHO": "you"}))
        == "hello you\n"
    )


def test_a_large_result_comes_whole_and_is_not_kept(owner, sandbox):
    html = sandbox.run_code("from IPython.display import HTML; HTML('é' * 2**20)").results[0].html
    assert html == "é" * 2**20
    assert owner.call("GetUsage").stored_bytes == 0


def test_hanging_up_interrupts_the_code_and_keeps_the_state(sandbox):
    def hang_up(message):
        raise InterruptedError

    with pytest.raises(InterruptedError):
        sandbox.run_code("import time; kept = 7; print('asleep'); time.sleep(600)", on_stdout=hang_up)
    assert sandbox.run_code("kept", timeout=60).text == "7"


def test_code_runs_verbatim_and_gets_no_secret(owner, sandbox):
    with owner.secrets(KEY="plum-7731"):
        assert printed(sandbox.run_code("print('{{KEY}} <a.b>')")) == "{{KEY}} <a.b>\n"
        code = "const KEY = 1; if (KEY) {{KEY}}; console.log('{{KEY}}', process.env.KEY)"
        assert printed(sandbox.run_code(code, language="js")) == "{{KEY}} undefined\n"
        assert printed(sandbox.run_code("echo {{KEY}} $KEY", language="bash")) == "{{KEY}}\n"
        assert "plum" not in sandbox.commands.run("env").stdout


def test_contexts_have_their_own_variables(sandbox):
    context = sandbox.create_code_context(language="bash", cwd="/tmp")
    listed = sandbox.list_code_contexts()
    assert [each.language for each in listed[:2]] == ["python", "javascript"]
    assert listed[-1] == context
    sandbox.run_code("own=1", context=context)
    assert printed(sandbox.run_code("echo $own $PWD", context=context)) == "1 /tmp\n"
    sandbox.restart_code_context(context)
    assert printed(sandbox.run_code("echo $own $PWD", context=context)) == "/tmp\n"
    sandbox.remove_code_context(context)
    with pytest.raises(e2b.NotFoundException):
        sandbox.run_code("true", context=context)


def test_a_context_for_typescript_takes_types(sandbox):
    context = sandbox.create_code_context(language="ts")
    assert sandbox.run_code("const n: number = 41; n + 1", context=context).text == "42"


def test_files_go_in_and_out(sandbox):
    files = sandbox.files
    large = random.Random(1).randbytes(2**21 + 5)
    for name, data, gzip in (
        ("form", large, False),
        ("stream", io.BytesIO(large), False),
        ("gzip", large, True),
    ):
        assert files.write(f"in/{name}", data, gzip=gzip).path == f"/home/user/in/{name}"
        assert files.read(f"in/{name}", format="bytes") == large
    files.write_files([{"path": "two/é; a.txt", "data": "1"}, {"path": "two/empty", "data": ""}])
    assert [(each.name, each.size) for each in files.list("two")] == [("empty", 0), ("é; a.txt", 1)]
    assert (files.make_dir("made"), files.make_dir("made")) == (True, False)
    assert files.rename("two", "made/two").type is e2b.FileType.DIR
    assert files.read("made/two/empty") == ""
    files.remove("made")
    assert not files.exists("made")
    with pytest.raises(e2b.FileNotFoundException):
        files.read("made/two/empty")


def test_a_broken_upload_leaves_the_file_as_it_was(sandbox):
    sandbox.files.write("kept", "old")
    token = {"x-access-token": sandbox.traffic_access_token}
    cut_form = b'--b\r\nContent-Disposition: form-data; name="file"; filename="kept"\r\n\r\nnew'
    for headers, body in (
        ({"content-type": "multipart/form-data; boundary=b"}, cut_form),
        ({"content-type": "application/octet-stream", "content-encoding": "gzip"}, b"no gzip"),
    ):
        assert send("POST", "/files?path=kept", token | headers, content=body).status_code == 400
    assert sandbox.files.read("kept") == "old"


def test_commands_run_and_are_fed_and_killed(sandbox):
    commands = sandbox.commands
    ran = commands.run("echo $GREETING $A $PWD; echo oops >&2", envs={"A": "a"}, cwd="/tmp")
    assert (ran.stdout, ran.stderr) == ("hello a /tmp\n", "oops\n")
    with pytest.raises(e2b.CommandExitException) as failed:
        commands.run("exit 3")
    assert failed.value.exit_code == 3

    cat = commands.run("cat", background=True, stdin=True)
    cat.send_stdin("one ")
    commands.stream_input(cat.pid, ["two ", b"three"])
    cat.close_stdin()
    assert cat.wait().stdout == "one two three"

    sleeper = commands.run("sleep 600", background=True)
    sleeper.disconnect()
    assert [each.pid for each in commands.list()] == [sleeper.pid]
    watcher = commands.connect(sleeper.pid)
    assert commands.kill(sleeper.pid)
    with pytest.raises(e2b.CommandExitException):
        watcher.wait()
    assert not commands.kill(sleeper.pid)

    with pytest.raises(e2b.TimeoutException):
        commands.run("sleep 600", timeout=1)
    eventually(lambda: not commands.list())


def test_what_is_not_offered_says_so(sandbox):
    for ask in (
        lambda: sandbox.run_code("1", language="r"),
        lambda: sandbox.commands.run("true", user="root"),
        lambda: sandbox.files.read("a", user="root"),
        lambda: sandbox.files.watch_dir("."),
        lambda: sandbox.pty.create(e2b.PtySize(rows=24, cols=80)),
        sandbox.pause,
        sandbox.get_metrics,
        lambda: Sandbox.create(network={"deny_out": ["192.0.2.1"]}),
    ):
        with pytest.raises(e2b.SandboxException, match="sealrun doesn't offer"):
            ask()
    with pytest.raises(e2b.SandboxException, match="no-such-template"):
        Sandbox.create("no-such-template")


def test_only_its_own_token_and_tenant_reach_a_sandbox(server, sandbox):
    id = sandbox.sandbox_id
    with Sandbox.create() as other:
        for token, status in (("", 401), (id, 401), (other.traffic_access_token, 502)):
            for path in ("/contexts", "/files?path=kept", "/health"):
                assert (
                    send("GET", path, {"e2b-sandbox-id": id, "x-access-token": token}).status_code == status
                )
    assert send("GET", f"/sandboxes/{id}", {"x-api-key": server.new_tenant().token}).status_code == 404
    assert send("POST", "/sandboxes", {"x-api-key": sandbox.traffic_access_token}).status_code == 403
    respelled = os.environ["E2B_API_KEY"].replace("sealrun_", "e2b_")
    assert send("GET", f"/sandboxes/{id}", {"x-api-key": respelled}).status_code == 200


def test_a_session_token_reaches_nothing_beyond_its_session(owner):
    made = owner.call("CreateToken", scopes=["run"])
    file = owner.upload(b"private", "a.txt")
    with owner.session() as session, owner.session() as other, owner.secrets(KEY="plum-7731"):
        token = owner.using(made.secret).call("CreateSessionToken", session=session).secret
        holder = owner.using(token)
        assert holder.run("echo {{KEY}} $KEY", "shell", session=session).stdout == "{{KEY}}\n"
        for elsewhere in (other, ""):
            with refused("NOT_FOUND"):
                holder.run("true", "shell", session=elsewhere)
        for wider in ({"inputs": {"a": file}}, {"secret_access": {"names": ["KEY"]}}, {"request_id": "r"}):
            with refused("PERMISSION_DENIED"):
                holder.run("true", "shell", session=session, **wider)
        with refused("NOT_FOUND"):
            holder.download(file)
    for altered in (token[:-2], token.replace(owner.tenant, "default")):
        with refused("UNAUTHENTICATED", "TOKEN_INVALID"):
            owner.using(altered).call("GetIdentity")
    unused = owner.using(made.secret).call("CreateSessionToken", session=session).secret
    owner.call("RevokeToken", id=made.token.id)
    with refused("UNAUTHENTICATED", "TOKEN_REVOKED"):
        owner.using(unused).call("GetIdentity")
