"""Sessions on one runner."""

import asyncio
import time
from concurrent.futures import ThreadPoolExecutor

from tests.support.database import run_sql
from tests.support.processes import running_with
from tests.support.server import Ran, eventually, refused, start_server
from tests.support.steps import long_sleep, until_output


def test_only_files_persist_and_only_in_that_session(server):
    with server.session() as session, server.session() as other:
        code, mark = long_sleep()
        server.run(f'export A=1; echo hi > note; touch "$STEP_OUT/x"; ({code}) &', "shell", session=session)
        ran = server.run("return [open('note').read(), os.getenv('A')]", "python", session=session)
        assert ran.result == ["hi\n", None] and not ran.outcome.files and not running_with(mark)
        assert server.run("return 1", session=session).result == 1
        for elsewhere in (other, ""):
            assert server.run("ls", "shell", session=elsewhere).stdout == ""


def test_steps_run_one_at_a_time(server):
    code = "mkdir lock || exit; sleep 0.1; rmdir lock"
    with server.session() as session, ThreadPoolExecutor(4) as pool:
        runs = pool.map(lambda _: server.run(code, "shell", session=session).status, range(4))
        assert list(runs) == ["succeeded"] * 4


def test_closing_cancels_the_step_and_deletes_the_files(server):
    session = server.call("OpenSession").session
    stream = server.stream(long_sleep()[0], "shell", session=session)
    first = until_output(stream)
    assert list(server.data_dir.glob(f"scratch/*/*/session-{session}"))
    for _ in range(2):
        server.call("CloseSession", session=session)
    assert Ran.of([*first, *stream]).status == "cancelled"
    assert not list(server.data_dir.glob(f"scratch/*/*/session-{session}"))
    with refused("FAILED_PRECONDITION", "SESSION_CLOSED"):
        server.run("true", "shell", session=session)


def test_a_session_is_its_tenants_and_keeps_its_image(server, tenant):
    with server.session() as session:
        with refused("NOT_FOUND"):
            tenant.run("true", "shell", session=session)
        with refused("NOT_FOUND"):
            tenant.call("CloseSession", session=session)
        with refused("INVALID_ARGUMENT"):
            server.run("1", "python", session=session, dependencies=["six"])


def test_callers_past_the_cap_wait_in_order(tmp_path, database_url):
    def waiting_callers():
        query = "SELECT id FROM runner.sessions WHERE state = 'waiting'"
        with asyncio.Runner(loop_factory=asyncio.new_event_loop) as runner:
            return len(runner.run(run_sql(database_url, query)))

    with start_server(tmp_path / "data", database_url=database_url.reveal(), max_sessions=1) as server:
        stub, request = server.stub("OpenSession")

        def join_the_line():
            ahead = waiting_callers()
            call = stub.future(request(), metadata=server.metadata, timeout=60)
            eventually(lambda: waiting_callers() == ahead + 1)
            return call

        first = server.call("OpenSession").session
        gives_up, second, third = join_the_line(), join_the_line(), join_the_line()
        gives_up.cancel()
        eventually(lambda: waiting_callers() == 2)
        server.call("CloseSession", session=first)
        opened = second.result().session
        assert not third.done()
        server.call("CloseSession", session=opened)
        assert third.result().session


def test_sessions_and_values_expire(tmp_path):
    settings = {"session_run_seconds": 1, "session_idle_seconds": 3, "session_wait_seconds": 0.1}
    with start_server(tmp_path / "data", max_sessions=2, sweep_seconds=0.2, **settings) as server:
        idle, busy = (server.call("OpenSession").session for _ in range(2))
        with refused("RESOURCE_EXHAUSTED", "TOO_MANY_SESSIONS"):
            server.call("OpenSession")
        server.upload(b"brief", "a.txt", ttl={"seconds": 1})
        assert server.run("sleep 30", "shell", session=busy).status == "timed_out"
        time.sleep(3)  # The idle time itself must pass, and any call on the session would restart it.
        for session in (busy, idle):
            with refused("FAILED_PRECONDITION", "SESSION_EXPIRED"):
                server.run("true", "shell", session=session)
        eventually(lambda: not list(server.data_dir.glob("scratch/*/*/session-*")))
        eventually(lambda: not list(server.data_dir.glob("blobs/values/v2/*/*")))
