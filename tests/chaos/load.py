"""Clients that keep a fleet busy, and note all that it acknowledges."""

import contextlib
import json
import random
import threading
import time
import traceback
import uuid
from dataclasses import dataclass, field

import grpc

from tests.support.server import Ran, details, step

CALL_SECONDS = 120  # A call that is still going then has hung.
SECRET = "plum-7731"
# Each tells the witness that it ran, takes a while, and returns its mark and a secret.
_STEPS = {
    "javascript": "await fetch('http://witness.test/MARK');"
    " await new Promise(go => setTimeout(go, PAUSE * 1000)); return ['MARK', {{K}}]",
    "python": "import time, urllib.request\nurllib.request.urlopen('http://witness.test/MARK').read()\n"
    "time.sleep(PAUSE)\nopen(os.environ['STEP_OUT'] + '/mark', 'w').write('MARK')\nreturn ['MARK', {{K}}]",
    "shell": "curl -sfo /dev/null http://witness.test/MARK && sleep PAUSE &&"
    """ echo "__SIM_RESULT__=[\\"MARK\\", \\"{{K}}\\"]" """,
}


def new_mark():
    return f"m{uuid.uuid4().hex[:16]}"


def witnessed(mark, language="shell", pause=0.0, **fields):
    return step(_STEPS[language].replace("MARK", mark).replace("PAUSE", f"{pause:.2f}"), language, **fields)


def reason_of(error):
    """The server's reason, or else gRPC's own code."""
    try:
        return details(error).reason
    except (AssertionError, AttributeError):
        return error.code().name


def execute(caller, fields, request_id=""):
    return caller.call("Execute", step=fields, request_id=request_id, timeout=CALL_SECONDS)


def insisting(callers, work):
    """Repeat `work` while it is UNAVAILABLE, on either runner."""
    deadline = time.monotonic() + CALL_SECONDS
    while True:
        try:
            return work(random.choice(callers))
        except grpc.RpcError as error:
            if error.code() != grpc.StatusCode.UNAVAILABLE or time.monotonic() > deadline:
                raise
        time.sleep(0.2)


@dataclass
class Task:
    kind: str
    mark: str
    began: float
    ended: float = 0.0
    verdict: str = "ok"  # Or an error's reason, or a traceback.


@dataclass
class Load:
    callers: list
    registry: object
    tasks: list = field(default_factory=list)
    # What was acknowledged, by mark.
    requests: dict = field(default_factory=dict)
    secrets: list = field(default_factory=list)
    files: dict = field(default_factory=dict)
    sandboxes: list = field(default_factory=list)
    runs: dict = field(default_factory=dict)  # When each run's outcome came.

    def _accept(self, mark, ran):
        assert ran.result == [mark, SECRET]
        self.runs[ran.outcome.run_id] = time.monotonic()
        if ran.outcome.files:
            self.files[mark] = ran.outcome.files[0].value

    def _run_without_id(self, mark, fields):
        """Only a step that never started may be sent again. A lost connection hides whether it did."""

        def once(caller):
            events = []
            try:
                events.extend(execute(caller, fields))
            except grpc.RpcError as error:
                unsent = reason_of(error) == "DRAINING" or "failed to connect" in error.details()
                if unsent and not events:
                    raise
                raise _GaveUp(reason_of(error)) from None
            return Ran.of(events)

        self._accept(mark, insisting(self.callers, once))

    def plain_step(self, mark):
        self._run_without_id(mark, witnessed(mark, random.choice(list(_STEPS)), random.random()))

    def retried_step(self, mark):
        fields = witnessed(mark, random.choice(list(_STEPS)), random.random())
        if random.random() < 0.5:  # A client that hangs up, and comes back to either runner.
            with contextlib.suppress(grpc.RpcError):
                next(stream := execute(random.choice(self.callers), fields, mark))
                stream.cancel()
        ran = insisting(self.callers, lambda caller: Ran.of(execute(caller, fields, mark)))
        self._accept(mark, ran)
        self.requests[mark] = (fields, ran.outcome)

    def session(self, mark):
        session = insisting(self.callers, lambda each: each.call("OpenSession", timeout=CALL_SECONDS)).session
        try:
            for count in (1, 2, 3):
                fields = step("echo >> lines; wc -l < lines", "shell", session=session)
                ran = insisting(self.callers, lambda each: Ran.of(execute(each, fields, f"{mark}-{count}")))  # noqa: B023
                assert ran.stdout == f"{count}\n", ran
        finally:
            insisting(
                self.callers, lambda each: each.call("CloseSession", session=session, timeout=CALL_SECONDS)
            )

    def writes(self, mark):
        insisting(
            self.callers, lambda each: each.call("PutSecret", name=mark, value=mark, timeout=CALL_SECONDS)
        )
        self.secrets.append(mark)
        self.files[mark] = insisting(self.callers, lambda each: each.upload(mark.encode(), "mark"))

    def build(self, mark):
        self.registry.add_wheel(mark)
        spec = {"name": mark, "language": "LANGUAGE_PYTHON", "dependencies": [mark], "timeout": CALL_SECONDS}
        try:
            insisting(self.callers, lambda each: each.call("CreateSandbox", **spec))
        except grpc.RpcError as error:
            if error.code() != grpc.StatusCode.ALREADY_EXISTS:  # The reply to an earlier try was lost.
                raise
        self.sandboxes.append(mark)
        fields = witnessed(mark, "python", sandbox=mark, wait_for_sandbox=True)
        self._run_without_id(mark, fields | {"code": f"import {mark}\n{fields['code']}"})

    def _repeat(self, work, pause, stop):
        while not stop.wait(pause):
            task = Task(work.__name__, new_mark(), time.monotonic())
            try:
                work(task.mark)
            except grpc.RpcError as error:
                task.verdict = reason_of(error)
            except _GaveUp as error:
                task.verdict = str(error)
            except Exception:
                task.verdict = traceback.format_exc()
            task.ended = time.monotonic()
            self.tasks.append(task)

    @contextlib.contextmanager
    def running(self):
        mix = [(self.retried_step, 0.05)] * 3 + [(self.plain_step, 0.05)] * 2
        mix += [(self.session, 0.3), (self.writes, 0.5), (self.build, 5)]
        stop = threading.Event()
        threads = [threading.Thread(target=self._repeat, args=(*each, stop)) for each in mix]
        for thread in threads:
            thread.start()
        try:
            yield
        finally:
            stop.set()
            for thread in threads:
                thread.join()

    def check_nothing_is_lost(self):
        caller = self.callers[0]
        for mark, (fields, outcome) in self.requests.items():
            assert Ran.of(execute(random.choice(self.callers), fields, mark)).outcome == outcome
        for mark, file in self.files.items():
            assert caller.download(file) == mark.encode()
        values = json.loads(caller.run("return environmentVariables").result_text)
        assert [values.get(mark) for mark in self.secrets] == self.secrets
        for mark in self.sandboxes:
            assert caller.run(
                f"import {mark}\nreturn 1", "python", sandbox=mark, wait_for_sandbox=True
            ).result


class _GaveUp(Exception):
    """A step with no `request_id` may have started, so it isn't sent again."""
