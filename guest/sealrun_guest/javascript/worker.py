"""A jailed process that runs one step after another, each in a fresh isolate that it made ahead of time.

It has no time limit of its own: the runner asks where the code is, and kills it.
DONE is `{cpu_seconds, out_of_memory?}`.
"""

import ctypes
import functools
import importlib.util
import json
import os
import signal
import time
import traceback
from collections.abc import Callable
from pathlib import Path
from types import FrameType
from typing import Any, BinaryIO, NoReturn

from .. import deadline, wire
from . import code_cache, v8
from .engine import ON_REJECTION, RUN, Context, Factory, follow_time_zone
from .host import Host, Inbox
from .v8 import api

# In the snapshot, which every isolate unpacks. Other files are loaded when a step first needs them.
PRELOADED = [
    "shared/builtins.js",
    "shared/wire.js",
    "shared/json.js",
    "shared/work.js",
    "shared/errors.js",
    "shared/inputs.js",
    "shared/result.js",
    "shared/step.js",
    "shared/console.js",
    "isolate/host.js",
    "isolate/loop.js",
    "isolate/globals.js",
    "isolate/main.js",
]
_USUAL_MEMORY_BYTES = 128 << 20
_IDLE_SECONDS, _REPLY_SECONDS = 0.01, 0.004
_SAMPLE = {
    "dialect": "tool",
    "source": "console.log('a', 1); await new Promise((r) => setTimeout(r)); return [{ n, v }, 'a'];",
    "values": [{"identifier": "v", "written": "v", "line": 1, "is_json": True}],
    "secrets": {"K": "k"},
    "result_bytes": 100,
    "json_depth": 9,
}

_SignalHandler = ctypes.CFUNCTYPE(None, ctypes.c_int)

_factory: Factory | None = None


def warm(folder: Path | None = None) -> Factory:
    """Start V8, from mini-racer's package folder. This starts no thread, so the process may still fork."""
    global _factory
    if _factory is None:
        v8.load(folder or _find_mini_racer())
        _factory = Factory(PRELOADED, _rehearse)
        context = _factory.open(_USUAL_MEMORY_BYTES)
        code_cache.fill(context, PRELOADED)
        _factory.close(context)
    return _factory


def _find_mini_racer() -> Path:
    spec = importlib.util.find_spec("py_mini_racer")
    if not spec or not spec.origin:
        raise RuntimeError("The package mini-racer is not installed.")
    return Path(spec.origin).parent


def _rehearse(context: Context) -> None:
    quiet, unused = os.pipe()
    with open(quiet, "rb"), open(unused, "wb"), open(os.devnull, "wb") as nowhere:
        host = Host(context, Inbox(quiet), nowhere.fileno(), lambda _: False)
        callback = v8.FunctionCallback(lambda _: host.serve())
        context.connect(callback)
        host.give([json.dumps(_SAMPLE).encode(), b'{"n":1}', b"[]"])
        if not context.call(context.take(RUN)):
            raise RuntimeError("The isolate's runtime failed to run its sample.")


class Worker:
    _context: Context
    _host: Host

    def __init__(self, factory: Factory, inbox: Inbox, report_fd: int) -> None:
        self._factory, self._inbox, self._report_fd = factory, inbox, report_fd
        self._memory_bytes = _USUAL_MEMORY_BYTES
        self._time_zone = ""
        self._cpu_at_start = 0.0
        self._on_call = v8.FunctionCallback(self._guarded(lambda _: self._host.serve()))
        self._on_rejection = v8.RejectionCallback(self._guarded(lambda event: self._host.note(event)))
        self._on_out_of_memory = v8.OutOfMemoryCallback(lambda *_: self._die_of_memory())
        self._on_signal = _SignalHandler(self._at_deadline)
        self._on_interrupt = v8.InterruptCallback(lambda *_: self._report_whereabouts())

    def serve(self) -> NoReturn:
        self._prepare()
        self._set_time_zone("UTC")
        # A handler of Python's own would wait for V8 to return, which a busy loop never does.
        ctypes.CDLL(None).signal(deadline.SIGNALS["isolate"], self._on_signal)
        while True:
            was_idle = not self._inbox.wait(_IDLE_SECONDS)
            self._run(wire.read_job(self._inbox.stream))
            if was_idle:  # Then there is time to leave the processor to the reply.
                self._inbox.wait(_REPLY_SECONDS)
            self._factory.close(self._context)
            self._prepare()

    def _prepare(self) -> None:
        self._context = context = self._factory.open(self._memory_bytes)
        self._host = Host(context, self._inbox, self._report_fd, self._factory.run_tasks)
        api.on_out_of_memory(context.isolate, self._on_out_of_memory)
        api.on_rejection(context.isolate, self._on_rejection)
        context.connect(self._on_call)

    def _run(self, job: wire.GuestJob) -> None:
        self._cpu_at_start = time.process_time()
        header = job.header
        if header["memory_bytes"] != self._memory_bytes:  # A heap's size is fixed when it is made.
            self._memory_bytes = header["memory_bytes"]
            self._factory.close(self._context)
            self._prepare()
        if header["time_zone"] != self._time_zone:
            self._set_time_zone(header["time_zone"])
        needed = {key: value for key, value in header.items() if key in _SAMPLE}
        self._host.give([json.dumps(needed).encode(), job.inputs, *job.values])
        job.inputs, job.values = b"", []  # Each is freed as soon as the isolate has it.
        if not self._context.call(self._context.take(RUN)):
            raise RuntimeError("The isolate's runtime failed.")
        self._finish()

    def _set_time_zone(self, name: str) -> None:
        self._time_zone = os.environ["TZ"] = name
        time.tzset()
        follow_time_zone(self._context)

    def _finish(self, **more: bool) -> None:
        done = {"cpu_seconds": time.process_time() - self._cpu_at_start, **more}
        self._host.flush(wire.frame(wire.DONE, json.dumps(done).encode()))

    def _at_deadline(self, number: int) -> None:
        """Arrange for the report. V8 can't run in a signal handler, which lacks its memory keys."""
        api.interrupt(self._context.isolate, self._on_interrupt, None)
        # A step that waits runs no code to interrupt. The signal comes again as this handler returns.
        signal.signal(number, self._report_if_waiting)
        signal.raise_signal(number)

    def _report_if_waiting(self, _number: int, frame: FrameType | None) -> None:
        if frame and frame.f_code is Inbox.wait.__code__:
            self._report_whereabouts()

    def _report_whereabouts(self) -> NoReturn:
        try:
            self._context.call(self._context.take(ON_REJECTION))
        finally:
            os._exit(1)

    def _die_of_memory(self) -> NoReturn:
        try:
            self._finish(out_of_memory=True)
        finally:
            os._exit(1)

    def _guarded(self, callback: Callable[[Any], None]) -> Callable[[Any], None]:
        """An exception can't pass through V8's frames, and to go on after one would be a guess."""

        @functools.wraps(callback)
        def guarded(argument: Any) -> None:
            try:
                callback(argument)
            except MemoryError:
                self._die_of_memory()
            except (EOFError, ConnectionError):
                os._exit(0)
            except BaseException as error:
                traceback.print_tb(error.__traceback__)  # Not its message, which may quote a step's data.
                os._exit(1)

        return guarded


def serve(jobs: BinaryIO, report_fd: int) -> None:
    """Run jobs until the runner goes. Nothing may have been read from `jobs` yet."""
    try:
        Worker(warm(), Inbox(jobs.fileno()), report_fd).serve()
    except (EOFError, ConnectionError):
        return
