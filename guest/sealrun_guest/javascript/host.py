"""What the runtime in an isolate may ask of its worker, during one step."""

import hashlib
import hmac
import os
import select
import time
from collections.abc import Callable
from typing import BinaryIO, cast

from .. import wire
from . import code_cache
from .cloning import clone
from .engine import ARGUMENT, ON_REJECTION, OPERATION, REPLY, Context, Handle
from .peeking import peek
from .v8 import Rejection, api

STEP_FILE = b"step.js"
_LONGEST_WAIT = 3600.0  # Seconds; the runtime asks again.


class Inbox:
    """The runner's frames. Unlike a buffered file, it can tell whether more has come."""

    def __init__(self, fd: int) -> None:
        self._fd = fd
        self._buffer, self._offset = b"", 0
        self._poll = select.poll()
        self._poll.register(self._fd, select.POLLIN)

    @property
    def stream(self) -> BinaryIO:
        return cast(BinaryIO, self)  # `wire` only reads.

    def wait(self, seconds: float) -> bool:
        return self._offset < len(self._buffer) or bool(self._poll.poll(seconds * 1000))

    def read(self, size: int) -> bytes:
        parts = []
        while size:
            if self._offset == len(self._buffer):
                self._buffer, self._offset = os.read(self._fd, 1 << 16), 0
                if not self._buffer:
                    raise EOFError("the runner has gone")
            parts.append(self._buffer[self._offset : self._offset + size])
            self._offset += len(parts[-1])
            size -= len(parts[-1])
        return b"".join(parts)


class Host:
    """Each operation takes one JavaScript value and may return one. `isolate/host.js` is the other side."""

    def __init__(self, context: Context, inbox: Inbox, report_fd: int, run_tasks: Callable[[Context], bool]):
        self._context, self._inbox, self._report_fd, self._run_tasks = context, inbox, report_fd, run_tasks
        self._texts: list[bytes] = []
        self._body = b""
        self._unsent = bytearray()
        self._operations: tuple[Callable[[Handle], Handle | None], ...] = (
            self._next_text,
            self._compile,
            self._load,
            self._run_microtasks,
            self._send,
            self._wait,
            self._take_body,
            self._idle,
            self._random,
            self._digest,
            self._decode,
            self._encode,
            self._decode_latin1,
            self._clone,
            self._is_proxy,
            self._clock,
            lambda request: peek(context, request),
        )

    def give(self, texts: list[bytes]) -> None:
        """The job's header, inputs and values, which the runtime takes one by one."""
        self._texts = texts[::-1]

    def serve(self) -> None:
        context = self._context
        reply = self._operations[int(api.number(context.take(OPERATION)))](context.take(ARGUMENT))
        if reply:
            context.put(context.mailbox, REPLY, reply)

    def note(self, rejection: Rejection) -> None:
        if rejection.event <= Rejection.HANDLED_LATER:
            context = self._context
            reason = (rejection.value,) if rejection.event == Rejection.UNHANDLED else ()
            with context.catching():
                context.call(context.take(ON_REJECTION), rejection.promise, *reason)

    def flush(self, last: bytes = b"") -> None:
        self._unsent += last
        while self._unsent:
            del self._unsent[: os.write(self._report_fd, self._unsent)]

    def _bytes(self, array: Handle, index: int) -> bytes:
        return self._context.bytes_of(self._context.item(array, index))

    def _next_text(self, _: Handle) -> Handle:
        return self._context.text(self._texts.pop())

    def _compile(self, request: Handle) -> Handle | None:
        """[source] gives the script's value; or nothing, and becomes [error, line, column]."""
        context = self._context
        with context.catching() as attempt:
            if value := context.evaluate(context.item(request, 0), STEP_FILE, line_offset=-1):
                return value
            context.put(request, 0, api.caught(attempt))
            if message := api.caught_message(attempt):
                context.put(request, 1, context.number(api.message_line(message, context.handle).value))
                context.put(request, 2, context.number(api.message_column(message) + 1))
        return None

    def _load(self, path: Handle) -> Handle:
        return code_cache.load(self._context, self._context.bytes_of(path).decode())

    def _run_microtasks(self, _: Handle) -> None:
        api.run_microtasks(self._context.isolate)

    def _send(self, request: Handle) -> None:
        kind, payload = self._bytes(request, 0), self._bytes(request, 1)
        if kind == wire.RESULT and len(self._unsent) + len(payload) < 1 << 16:
            self._unsent += wire.frame(kind, payload)  # It goes with DONE, so the runner wakes once.
        else:
            self.flush()
            wire.send(self._report_fd, kind, payload)

    def _wait(self, milliseconds: Handle) -> Handle | None:
        """The next answer, if it comes in time."""
        self._run_tasks(self._context)
        if not self._inbox.wait(min(api.number(milliseconds) / 1000, _LONGEST_WAIT)):
            return None
        parts = []
        while (frame := wire.read_frame(self._inbox.stream))[0] == wire.PART:
            parts.append(frame[1])
        self._body = b"".join(parts)
        return self._context.text(frame[1])

    def _take_body(self, as_text: Handle) -> Handle:
        body, self._body = self._body, b""
        return self._context.text(body) if api.number(as_text) else self._context.buffer(body)

    def _idle(self, _: Handle) -> Handle:
        return self._context.number(self._run_tasks(self._context))

    def _random(self, size: Handle) -> Handle:
        return self._context.buffer(os.urandom(int(api.number(size))))

    def _digest(self, request: Handle) -> Handle:
        """[algorithm, data, the key of an HMAC or else the empty string, whether it is one]."""
        name, data, key = self._bytes(request, 0).decode(), self._bytes(request, 1), self._bytes(request, 2)
        keyed = api.number(self._context.item(request, 3))
        return self._context.buffer(
            hmac.digest(key, data, name) if keyed else hashlib.new(name, data).digest()
        )

    def _decode(self, utf8: Handle) -> Handle:
        return self._context.text(self._context.bytes_of(utf8))

    def _decode_latin1(self, data: Handle) -> Handle:
        return self._context.text(self._context.bytes_of(data).decode("latin-1").encode())

    def _encode(self, text: Handle) -> Handle:
        return self._context.buffer(self._context.bytes_of(text))

    def _clone(self, request: Handle) -> Handle:
        """[value] becomes [its copy] and gives 1, or becomes [error] and gives 0."""
        context = self._context
        with context.catching() as attempt:
            copy = clone(context, context.item(request, 0))
            error = None if copy else api.caught(attempt)
        context.put(request, 0, copy or error or context.number(0))
        return context.number(bool(copy))

    def _is_proxy(self, value: Handle) -> Handle:
        return self._context.number(api.is_proxy(value))

    def _clock(self, _: Handle) -> Handle:
        """Milliseconds since some fixed moment."""
        return self._context.number(time.monotonic() * 1000)
