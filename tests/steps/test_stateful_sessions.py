"""The sandbox of a stateful session: its contexts, limits, files, processes and network."""

import grpc
import pytest

from sealrun.runner.v1.session_service_pb2 import SessionFile
from tests.support.registry import open_registry
from tests.support.server import Caller, Process, Ran, eventually, refused, start_server
from tests.support.web import Api, listening

KEY = "plum-7731-quince"
MIB = 1 << 20


class Sandbox:
    """Calls in one open session."""

    def __init__(self, caller, **fields):
        self.caller = caller
        self.id = caller.call("OpenSession", stateful=True, **fields).session

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.call("CloseSession")

    def call(self, method, **fields):
        return self.caller.call(method, session=self.id, **fields)

    def run(self, code, language="python", **fields):
        return self.caller.run(code, language, session=self.id, **fields)

    def started(self, code, **fields):
        """The events so far and the stream of a step that has printed something."""
        stream = self.caller.stream(code, "python", session=self.id, **fields)
        events = [next(stream)]
        while not events[-1].stdout:
            events.append(next(stream))
        return events, stream

    def read(self, path):
        return b"".join(each.data for each in self.call("ReadSessionFile", path=path))

    def start(self, script, **fields):
        return self.call("StartProcess", command=["bash", "-c", script], **fields).pid

    def output(self, pid, **fields):
        events = list(self.call("WatchProcess", pid=pid, **fields))
        stdout, stderr = (b"".join(getattr(each, name) for each in events) for name in ("stdout", "stderr"))
        return stdout, stderr, events[-1].exit.exit_code


@pytest.fixture
def sandbox(server):
    with Sandbox(server) as opened:
        yield opened


def test_state_lasts_through_an_error_a_timeout_and_a_cancellation(server, sandbox):
    assert sandbox.run("x = 41").outcome.execution_count == 1
    failed = sandbox.run("1 / 0")
    assert (failed.error.type, failed.outcome.state_lost) == ("ZeroDivisionError", False)

    late = sandbox.run("import time\ntime.sleep(60)", limits={"timeout": {"nanos": 200_000_000}})
    assert (late.status, late.error.line, late.outcome.state_lost) == ("timed_out", 2, False)

    waiting = (
        "import os\nopen(os.environ['STEP_OUT'] + '/a', 'w').close()\nprint(1, flush=True)\ntime.sleep(60)"
    )
    events, stream = sandbox.started(waiting)
    server.call("CancelRun", run_id=events[0].started.run_id)
    cancelled = Ran.of([*events, *stream])
    assert (cancelled.status, cancelled.outcome.state_lost) == ("cancelled", False)

    sandbox.started(waiting)[1].cancel()
    last = sandbox.run("x + 1")
    assert (last.result, last.stdout, list(last.outcome.files)) == (42, "", [])
    assert last.outcome.execution_count == 6


def test_the_outcome_says_when_the_state_is_gone(server):
    with Sandbox(server, limits={"memory_bytes": 64 * MIB, "disk_bytes": 4 * MIB}) as sandbox:
        sandbox.run("open('kept', 'w').write('yes')")
        deaf = "import signal\nsignal.pthread_sigmask(signal.SIG_BLOCK, [2])\nimport time\ntime.sleep(60)"
        endings = [
            ("import os\nos._exit(3)", {}, "NONZERO_EXIT"),
            (deaf, {"limits": {"timeout": {"nanos": 500_000_000}}}, "TIMED_OUT"),
            ("import time\nbig = b'x' * (200 << 20)\ntime.sleep(60)", {}, "OUT_OF_MEMORY"),
            (
                "import time\nfor n in 'abc': open(n, 'w').write('x' * (3 << 20))\ntime.sleep(60)",
                {},
                "DISK_LIMIT",
            ),
        ]
        for code, fields, reason in endings:
            sandbox.run("x = 1")
            ended = sandbox.run(code, **fields)
            assert (ended.error.reason, ended.outcome.state_lost) == (reason, True)
            after = sandbox.run("['x' in globals(), open('kept').read()]")
            assert (after.result, after.outcome.state_lost) == ([False, "yes"], False)

        with refused("RESOURCE_EXHAUSTED", "DISK_LIMIT"):
            sandbox.call("WriteSessionFile", path="more", data=b"x")
        with refused("INVALID_ARGUMENT"):
            sandbox.run("1", limits={"memory_bytes": 128 * MIB})

        pid = sandbox.run("import os\nos.getpid()").result
        sandbox.output(sandbox.start(f"kill -9 {pid}; while kill -0 {pid}; do :; done"))
        after = sandbox.run("1")
        assert (after.result, after.outcome.state_lost, after.warnings) == (1, True, ["STATE_LOST"])


def test_contexts_have_their_own_variables_and_can_be_restarted(sandbox):
    context = sandbox.call("CreateContext", working_directory="/tmp").id
    sandbox.run("x = 'default'")
    sandbox.run("import os, subprocess\nx = os.getcwd()", context=context)
    assert [sandbox.run("x").result, sandbox.run("x", context=context).result] == ["default", "/tmp"]
    assert [each.id for each in sandbox.call("ListContexts").contexts] == [context, "python"]
    with refused("INVALID_ARGUMENT"):
        sandbox.run("true", "shell", context=context)

    child = sandbox.run("subprocess.Popen(['sleep', '60']).pid", context=context).result
    events, stream = sandbox.started("print(1, flush=True)\nwhile True: pass", context=context)
    sandbox.call("RestartContext", context=context)
    stopped = Ran.of([*events, *stream])
    assert (stopped.error.reason, stopped.outcome.state_lost) == ("CONTEXT_RESTARTED", True)
    assert sandbox.run("x", context=context).error.type == "NameError"
    eventually(lambda: not sandbox.run(f"import os\nos.path.exists('/proc/{child}')").result)

    sandbox.call("DeleteContext", context=context)
    with refused("NOT_FOUND", "CONTEXT_NOT_FOUND"):
        sandbox.run("1", context=context)
    assert sandbox.run("x").result == "default"


def test_each_step_has_its_own_inputs_and_outputs(server, sandbox):
    copy = "import os, shutil\nshutil.copy(params['f']['path'], os.environ['STEP_OUT'] + '/copy')\nNone"
    for content in (b"one", b"two" * MIB):
        (file,) = sandbox.run(copy, inputs={"f": server.upload(content, "f.txt")}).outcome.files
        assert (file.name, server.download(file.value)) == ("copy", content)
    assert not sandbox.run("1").outcome.files
    many = sandbox.run("for n in range(21): open(os.environ['STEP_OUT'] + f'/{n}', 'w').close()")
    assert many.error.reason == "TOO_MANY_OUTPUT_FILES"
    assert sandbox.run("os.listdir(os.environ['STEP_OUT'])").result == []


def test_a_secret_once_bound_stays_masked_everywhere(tenant):
    with tenant.secrets(KEY=KEY), Sandbox(tenant) as sandbox:
        watching = sandbox.call(
            "WatchProcess", pid=sandbox.start("until [ -s key ]; do sleep 0.02; done; cat key")
        )
        next(watching)
        sandbox.run("key = {{KEY}}\nopen('key', 'w').write(key)\nopen(key, 'w').close()")
        assert b"".join(each.stdout for each in watching) == b"***"

        background = "until [ -e go ]; do sleep 0.02; done; cat key; touch done"
        sandbox.run(f"import subprocess\nchild = subprocess.Popen(['bash', '-c', '{background}'])")
        sandbox.output(sandbox.start("touch go; until [ -e done ]; do sleep 0.02; done"))
        shown = sandbox.run("display(key)")
        assert shown.stdout == "{{KEY}}"
        assert "{{KEY}}" in str(shown.outcome.displays)
        assert KEY not in str(shown.outcome) + str(sandbox.call("ListSessionFiles"))

        with Sandbox(tenant, no_secrets=True) as without:
            assert without.run("dict(environmentVariables)").result == {}
            assert without.run("x = {{KEY}}").status == "failed"


def test_files_can_be_written_read_listed_moved_and_removed(server, tmp_path):
    with Sandbox(server, working_directory="/home/user") as sandbox:
        content = bytes(range(256)) * 8192
        sandbox.call("WriteSessionFile", path="a/b.bin", data=content)
        file = sandbox.call("WriteSessionFile", path="~/a/b.bin", data=b"end", offset=len(content))
        assert (file.path, file.size_bytes) == ("/home/user/a/b.bin", len(content) + 3)
        assert sandbox.read("/home/user/a/b.bin") == content + b"end"
        assert sandbox.run("import os\n[os.getcwd(), os.listdir('a')]").result == ["/home/user", ["b.bin"]]

        assert sandbox.call("MakeSessionFolder", path="a/c/d").kind == SessionFile.KIND_FOLDER
        sandbox.call("MoveSessionFile", path="a", new_path="/tmp/x/a")
        listed = sandbox.call("ListSessionFiles", path="/tmp/x", depth=2).files
        assert [each.path for each in listed] == ["/tmp/x/a", "/tmp/x/a/b.bin", "/tmp/x/a/c"]

        outside = tmp_path / "outside"
        outside.write_text("the host's")
        sandbox.run(f"os.symlink({str(outside)!r}, 'link')\nos.mkfifo('pipe')")
        for method, fields, code in [
            ("ReadSessionFile", {"path": "link"}, "NOT_FOUND"),
            ("ReadSessionFile", {"path": f"../../..{outside}"}, "NOT_FOUND"),
            ("ReadSessionFile", {"path": "pipe"}, "INVALID_ARGUMENT"),
            ("ReadSessionFile", {"path": "/tmp"}, "INVALID_ARGUMENT"),
            ("WriteSessionFile", {"path": "link"}, "NOT_FOUND"),
            ("WriteSessionFile", {"path": "/usr/x"}, "PERMISSION_DENIED"),
            ("WriteSessionFile", {"path": "new", "offset": 1}, "OUT_OF_RANGE"),
            ("MakeSessionFolder", {"path": "/tmp/x"}, "ALREADY_EXISTS"),
            ("RemoveSessionFile", {"path": "/tmp"}, "PERMISSION_DENIED"),
            ("StatSessionFile", {"path": "a\0"}, "INVALID_ARGUMENT"),
        ]:
            with refused(code):
                reply = sandbox.call(method, **fields)
                list(reply)
        assert sandbox.call("StatSessionFile", path="link").link_target == str(outside)
        for path in ("link", "/tmp/x", "/tmp/x"):
            sandbox.call("RemoveSessionFile", path=path)
        assert not sandbox.call("ListSessionFiles", path="/tmp").files
        assert outside.read_text() == "the host's"


def test_processes_can_be_started_watched_fed_and_killed(server):
    with Sandbox(server, environment={"A": "session", "B": "session"}) as sandbox:
        pid = sandbox.start("echo $A $B $PWD; echo oh >&2; exit 3", environment={"B": "own"})
        assert sandbox.output(pid) == (b"session own /work\n", b"oh\n", 3)
        assert sandbox.output(sandbox.start("head -c 3000000 /dev/zero"))[0] == bytes(3_000_000)
        assert sandbox.output(sandbox.start("sleep 60 & echo left"))[0] == b"left\n"

        counting = sandbox.start("wc -c", stdin=True, tag="count")
        sleeping = sandbox.start("sleep 60; true")
        listed = sandbox.call("ListProcesses").processes
        assert [(each.pid, each.tag) for each in listed] == [(counting, "count"), (sleeping, "")]
        sandbox.call("FeedProcess", pid=counting, data=bytes(MIB), close=True)
        assert sandbox.output(counting) == (b"1048576\n", b"", 0)
        with refused("FAILED_PRECONDITION", "STDIN_CLOSED"):
            sandbox.call("FeedProcess", pid=sleeping, data=b"x")
        sandbox.call("KillProcess", pid=sleeping, signal="SIGTERM")
        assert sandbox.output(sleeping)[2] == 143
        with refused("NOT_FOUND", "PROCESS_NOT_FOUND"):
            sandbox.call("KillProcess", pid=sleeping)
        with refused("INVALID_ARGUMENT", "START_FAILED"):
            sandbox.call("StartProcess", command=["no-such-program"])


def test_sessions_are_described_listed_and_end_with_their_lifetime(tenant):
    with tenant.session(metadata={"user": "a"}) as plain, Sandbox(tenant, metadata={"user": "b"}) as sandbox:
        first = tenant.call("ListSessions", page_size=1)
        second = tenant.call("ListSessions", page_token=first.next_page_token)
        assert [each.id for each in (*first.sessions, *second.sessions)] == [plain, sandbox.id]
        (found,) = tenant.call("ListSessions", metadata={"user": "b"}).sessions
        assert (found.id, found.stateful, found.limits.cpus) == (sandbox.id, True, 2)
        with refused("FAILED_PRECONDITION", "SESSION_NOT_STATEFUL"):
            tenant.call("ListContexts", session=plain)
        with refused("INVALID_ARGUMENT"):
            tenant.run("1", "python", session=plain, context="python")
        with refused("INVALID_ARGUMENT"):
            tenant.call("OpenSession", environment={"A": "b"})

        events, stream = sandbox.started("import time\nprint(1, flush=True)\ntime.sleep(60)")
        sandbox.call("SetSessionLifetime", lifetime={"seconds": 1})
        assert Ran.of([*events, *stream]).status == "cancelled"
        with refused("FAILED_PRECONDITION", "SESSION_EXPIRED"):
            sandbox.call("GetSession")


@pytest.fixture(scope="module")
def api():
    with listening(Api) as listener:
        yield listener


@pytest.fixture(scope="module")
def registry():
    with open_registry() as registry:
        registry.add_wheel("pyjwt", "2.0", module="jwt")
        registry.add_wheel("pyjwt", "1.0", module="jwt")
        registry.add_npm("left-pad", "1.3.0")
        yield registry


@pytest.fixture(scope="module")
async def own_database(new_database):
    async with new_database() as url:
        yield url.reveal()


@pytest.fixture(scope="module")
def small(tmp_path_factory, own_database, api, registry):
    """It has a small memory budget, one host to reach and a registry on loopback."""
    arguments = [f"--egress-host=api.test:80=127.0.0.1:{api.port}"]
    settings = {"memory_budget_bytes": 300 * MIB, "max_queue_seconds": 0.3, **registry.settings}
    folder = tmp_path_factory.mktemp("small") / "data"
    with start_server(folder, *arguments, database_url=own_database, **settings) as server:
        server.call("PutSecret", name="KEY", value=KEY, allowed_hosts=["api.test"])
        yield server


def test_connections_and_seals_last_from_step_to_step(small, api):
    ask = "connection.request('GET', '/', headers=headers)\nconnection.getresponse().read().decode()"
    with Sandbox(small) as sandbox:
        sandbox.run("import http.client\nconnection = http.client.HTTPConnection('api.test')")
        first = sandbox.run("headers = {'X-Key': {{KEY}}}\n" + ask)
        assert [each.host for each in first.outcome.hosts] == ["api.test"]
        assert KEY not in sandbox.run(ask).result
        assert [each.headers["X-Key"] for each in api.seen] == [KEY, KEY]
        assert api.seen[0].client_port == api.seen[1].client_port

        assert sandbox.run(ask, secret_access={"names": []}).status == "succeeded"
        assert api.seen[2].headers["X-Key"].startswith("sealed_")
        assert sandbox.run(ask, network={"allow_hosts": []}).status == "failed"
        assert len(api.seen) == 3
    with Sandbox(small, network={"allow_hosts": ["other.test"]}) as closed:
        assert closed.output(closed.start("curl -sS http://api.test/"))[2] != 0
        assert len(api.seen) == 3


def test_an_idle_session_counts_against_the_memory_budget(small):
    reserving = {"limits": {"memory_bytes": 200 * MIB}}

    def is_refused():
        try:
            small.run("1", "python", **reserving)
        except grpc.RpcError as error:
            return error.code().name == "RESOURCE_EXHAUSTED"
        return False

    with Sandbox(small) as sandbox:
        sandbox.run("big = b'x' * (150 << 20)")
        eventually(is_refused)
        assert sandbox.run("len(big) >> 20").result == 150
    assert small.run("return 1", "python", **reserving).result == 1


def test_each_step_gets_its_imports_and_the_session_keeps_what_it_has(small):
    with Sandbox(small) as sandbox:
        sandbox.run("x = 41")
        assert sandbox.run("import jwt\n[jwt.VERSION, x]").result == ["2.0", 41]
        pinned = '# /// script\n# dependencies = ["PyJWT{}"]\n# ///\nimport jwt\njwt.VERSION'
        assert sandbox.run(pinned.format(">=1")).result == "2.0"
        with refused("FAILED_PRECONDITION", "SESSION_PACKAGE_FIXED"):
            sandbox.run(pinned.format("==1.0"))
        assert sandbox.run("require('left-pad')", "javascript").result == "1.3.0"
        script = "python -c 'import jwt; jwt.main()'; node -p 'require(\"left-pad\")'"
        assert sandbox.output(sandbox.start(script))[0] == b"2.0\n1.3.0\n"
        with refused("PERMISSION_DENIED"):
            sandbox.call("WriteSessionFile", path=sandbox.run("jwt.__file__").result, data=b"changed")

    with small.session() as session:
        own = (
            "mkdir -p node_modules/unpublished; echo 'module.exports = 7' > node_modules/unpublished/index.js"
        )
        small.run(f"{own}; echo 'VERSION = 1' > yaml.py", "shell", session=session)
        both = small.run("import jwt, yaml\nreturn [jwt.VERSION, yaml.VERSION]", "python", session=session)
        assert both.result == ["2.0", 1]
        both = small.run("return [require('left-pad'), require('unpublished')]", session=session)
        assert both.result == ["1.3.0", 7]


def test_another_runner_passes_every_call_on(small, own_database):
    peers = dict.fromkeys(("secrets_address", "compiler_address", "builder_address"), small.address)
    other = Process(small.data_dir, "runner", database_url=own_database, **peers)
    try:
        with Sandbox(small) as sandbox, grpc.insecure_channel(other.address) as channel:
            sandbox.run("x = 41")
            sandbox.caller = Caller({"runner": channel}, small.token)
            assert sandbox.run("x + 1").result == 42
            sandbox.call("WriteSessionFile", path="a", data=b"text")
            assert sandbox.read("a") == sandbox.output(sandbox.start("cat a"))[0] == b"text"
            assert [each.id for each in sandbox.caller.call("ListSessions").sessions] == [sandbox.id]
            with refused("NOT_FOUND", "FILE_NOT_FOUND"):
                sandbox.read("b")
            sandbox.caller = small
    finally:
        other.stop()
