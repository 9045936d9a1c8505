"""`make chaos`: a fleet under load loses each service, then its database, and is then restarted in turns."""

import contextlib
import signal
import time
from collections import Counter

import pytest

from sealrun.runner.v1.run_service_pb2 import RunRecord
from sealrun_base.database import embedded_postgres
from tests.chaos.fleet import REPLICAS, Fleet
from tests.chaos.load import SECRET, Load, execute, insisting, new_mark, witnessed
from tests.support.processes import running_with
from tests.support.registry import open_registry
from tests.support.s3 import running_s3
from tests.support.server import SERVICES, Ran, eventually, refused, step
from tests.support.steps import long_sleep, until_output
from tests.support.web import Api, listening

# The errors that each fault may cause a client that retries as it should. All else must succeed.
_BROKEN_OFF = {"UNAVAILABLE", "OUTCOME_UNKNOWN", "SESSION_LOST"}
_OUTAGE = {"PEER_UNAVAILABLE"}
ALLOWED = {
    "kill both compilers": _OUTAGE,
    "kill both secrets services": _OUTAGE,
    "kill each builder": set(),
    "kill each runner": _BROKEN_OFF,
    "restart the database": {"DATABASE_UNAVAILABLE", "OUTCOME_UNKNOWN"},
    "crash the database for long": {"DATABASE_UNAVAILABLE", "OUTCOME_UNKNOWN", *_OUTAGE},
    "rolling restart": set(),
}
_RECORD_DELAY = 2  # Generous: records are written every 0.2 s.


@pytest.fixture
async def parts(tmp_path):
    async with embedded_postgres(tmp_path / "database") as url:
        with running_s3(tmp_path / "s3") as s3, open_registry() as registry, listening(Api) as witness:
            fleet = Fleet(
                *(tmp_path / "fleet", tmp_path / "database"),
                **(s3.new_bucket() | registry.settings),
                database_url=url.reveal(),
                database_pool_size=4,
                egress_hosts=f"witness.test:80=127.0.0.1:{witness.port}",
                build_lease=8,
                drain_seconds=60,
                max_sessions=100,
                env={"no_proxy": "127.0.0.1"},
            )
            with contextlib.closing(fleet):
                fleet.start_all()
                fleet.callers[0].call("PutSecret", name="K", value=SECRET)
                yield fleet, registry, witness


class Faults:
    def __init__(self, fleet, load, witness):
        self._fleet, self._load, self._witness, self._callers = fleet, load, witness, fleet.callers
        self.periods = []  # Each fault's name, start and end.
        self.runner_deaths = []

    @contextlib.contextmanager
    def during(self, name):
        began = time.monotonic()
        yield
        over = time.monotonic()
        self.periods.append((name, began, over))
        print(f"{name}: {over - began:.0f} s", flush=True)
        # The fleet has recovered once each kind of quick work, begun since, has been done.
        wanted = {"plain_step", "retried_step", "session", "writes"}
        eventually(
            lambda: wanted <= {t.kind for t in self._load.tasks if t.began > over and t.verdict == "ok"}
        )

    def _session_on(self, replica):
        caller = [self._callers[replica]]
        return insisting(caller, lambda each: each.call("OpenSession")).session

    def _started(self, replica, pause, request_id="", **fields):
        """A step whose code is running, and a function that checks its end."""
        mark = new_mark()
        stream = execute(self._callers[replica], witnessed(mark, pause=pause, **fields), request_id)
        eventually(lambda: any(each.target == f"/{mark}" for each in self._witness.seen))

        def check():
            assert Ran.of(stream).result == [mark, SECRET]

        return check

    def kill_both(self, service):
        members = [(service, each) for each in REPLICAS]
        check = self._started(0, 2, new_mark())
        self._fleet.kill(*members)
        self._fleet.start(*members)
        check()

    def kill_each_builder(self):
        """One of them is building, and one is telling a step about it."""
        mark, registry = new_mark(), self._load.registry
        registry.add_wheel(mark)
        with registry.holding(f"/simple/{mark}/"):
            waiting = execute(
                self._callers[0], step(f"import {mark}\nreturn 1", "python", dependencies=[mark])
            )
            eventually(lambda: f"/simple/{mark}/" in registry.requests)
            for replica in REPLICAS:
                self._fleet.kill(("builder", replica))
                self._fleet.start(("builder", replica))
                time.sleep(2)  # For the runners to reconnect.
        ran = Ran.of(waiting)
        assert ran.result == 1 and "Starting it again" in "".join(each.build_progress for each in ran.events)

    def kill_each_runner(self):
        for replica in REPLICAS:
            (code, mark), other = long_sleep(), [self._callers[1 - replica]]
            session = self._session_on(replica)
            stream = self._callers[replica].stream(code, "shell", request_id=mark)
            run_id = until_output(stream)[0].started.run_id
            self._callers[replica].call("GetRun", run_id=run_id)
            self.runner_deaths.append(time.monotonic())
            self._fleet.kill(("runner", replica))
            assert not running_with(mark)
            self._fleet.start(("runner", replica))
            with refused("FAILED_PRECONDITION", "OUTCOME_UNKNOWN"):
                insisting(other, lambda each: each.run(code, "shell", request_id=mark))  # noqa: B023
            with refused("FAILED_PRECONDITION", "SESSION_LOST"):
                other[0].run("true", "shell", session=session)
            assert other[0].call("GetRun", run_id=run_id).state == RunRecord.STATE_OUTCOME_UNKNOWN

    def stop_database(self, how, seconds):
        """A running step and a session outlast it, even if no runner's heartbeat was heard meanwhile."""
        sessions, check = [self._session_on(each) for each in REPLICAS], self._started(0, 1, new_mark())
        self._fleet.stop_database(how, seconds)
        for replica, session in enumerate(sessions):
            other = [self._callers[1 - replica]]
            assert insisting(other, lambda each: each.run("echo hi", "shell", session=session)).stdout  # noqa: B023
        check()

    def rolling_restart(self):
        """As Kubernetes does it: one replica of every service at once."""
        for replica in REPLICAS:
            members = [(service, replica) for service in SERVICES]
            own = self._started(replica, 2)
            # It outlasts the runner's own steps, and runs on the other one.
            forwarded = self._started(replica, 10, session=self._session_on(1 - replica))
            self._fleet.drain(*members)
            own(), forwarded()
            self._fleet.start(*members)
            time.sleep(2)

    def freeze_a_runner(self):
        stream = self._callers[0].stream(long_sleep()[0], "shell", session=self._session_on(1))
        until_output(stream)
        with self._fleet.frozen(("runner", 1)), refused("UNAVAILABLE", "RUNNER_UNREACHABLE"):
            list(stream)

    def excuses(self, task):
        names = [name for name, began, over in self.periods if task.began < over and task.ended > began]
        if "rolling restart" in names and task.kind == "session" and task.verdict == "SESSION_LOST":
            return True  # A session's files go with its runner.
        return any(task.verdict in ALLOWED[name] for name in names)


def recorded_runs(caller):
    token = ""
    while True:
        page = caller.call("ListRuns", page_size=200, page_token=token)
        yield from page.runs
        if not (token := page.next_page_token):
            return


@pytest.mark.timeout(1200)
def test_a_fleet_under_load_keeps_its_promises(parts):
    fleet, registry, witness = parts
    load = Load(fleet.callers, registry)
    faults = Faults(fleet, load, witness)
    with load.running():
        with faults.during("kill both compilers"):
            faults.kill_both("compiler")
        with faults.during("kill both secrets services"):
            faults.kill_both("secrets")
        with faults.during("kill each builder"):
            faults.kill_each_builder()
        with faults.during("kill each runner"):
            faults.kill_each_runner()
        with faults.during("restart the database"):
            faults.stop_database(signal.SIGINT, 0)
        with faults.during("crash the database for long"):
            faults.stop_database(signal.SIGQUIT, 16)
        with faults.during("rolling restart"):
            faults.rolling_restart()

    for (kind, verdict), count in sorted(Counter((each.kind, each.verdict) for each in load.tasks).items()):
        print(f"{count:5} {kind}: {verdict}")
    print(f"The longest task took {max(each.ended - each.began for each in load.tasks):.0f} s.")
    load.check_nothing_is_lost()
    assert [mark for mark, count in Counter(each.target for each in witness.seen).items() if count > 1] == []

    ended = {each.run_id for each in recorded_runs(fleet.callers[0]) if each.state == RunRecord.STATE_ENDED}
    unrecorded = [when for run_id, when in load.runs.items() if run_id not in ended]
    print(f"{len(unrecorded)} of {len(load.runs)} run records went with a killed runner.")
    assert all(
        any(abs(death - when) < _RECORD_DELAY for death in faults.runner_deaths) for when in unrecorded
    )

    faults.freeze_a_runner()
    assert [each for each in load.tasks if each.verdict != "ok" and not faults.excuses(each)] == [], (
        faults.periods
    )
    assert " failed with " not in fleet.logs() and "Traceback" not in fleet.logs()
