"""The runner's side of `guest.remote.protocol`: frames to and from one launcher, as files on its machine."""

import asyncio
import contextlib
import secrets
import time
from collections import deque

from sealrun_guest import wire
from sealrun_guest.remote import protocol
from sealrun_runner.backends.remote.bundle import guest_bundle
from sealrun_runner.backends.remote.provider import Machine
from sealrun_runner.backends.remote.settings import RemoteSettings
from sealrun_sandbox.providers.failures import ProviderFailure, Trouble, retrying

_CHECK_SECONDS = 2.0  # Files are polled even while there is a stream, since one can stall without ending.
_POLL_SECONDS = 0.2  # This is the interval once the stream has gone.
_FRAME_BYTES = 1024 * 1024
_STDERR_TAIL_CHARACTERS = 200


class LauncherChannel:
    """`close` must follow `start`."""

    def __init__(self, provider: str, machine: Machine, settings: RemoteSettings) -> None:
        self._provider = provider
        self._machine = machine
        self._settings = settings
        self._folder = f"{protocol.FOLDERS}/{secrets.token_hex(12)}"
        self._outgoing = bytearray()
        self._frames: deque[tuple[bytes, bytes]] = deque()
        self._sent = 0
        self._read = 0
        self._bytes_since_receipt = 0
        self._news = asyncio.Event()
        self._launching: asyncio.Task[None] | None = None
        self._is_running = False  # Set once its stream or its files have shown that it started.
        self._failure: ProviderFailure | None = None  # Why no further file will come.
        self._stderr_tail = ""
        self.waited = 0.0  # The seconds for which the launcher has had nothing new.

    def lost(self, problem: str) -> ProviderFailure:
        return ProviderFailure(self._provider, Trouble.GONE, problem)

    async def _write(self, name: str, content: bytes) -> None:
        path = f"{self._folder}/{name}"
        await retrying(self._settings.provider_retry_seconds, lambda: self._machine.write(path, content))

    async def put(self, kind: bytes, payload: bytes) -> None:
        """Only DATA and CHANNEL may be long, as they are cut into several frames."""
        for start in range(0, len(payload), _FRAME_BYTES):
            self._outgoing += wire.frame(kind, payload[start : start + _FRAME_BYTES])
            if len(self._outgoing) >= protocol.BATCH_BYTES:
                await self.flush()

    async def flush(self) -> None:
        if self._outgoing:
            content = protocol.LENGTH.pack(len(self._outgoing)) + self._outgoing
            self._outgoing = bytearray()
            self._sent += 1
            await self._write(protocol.TO_LAUNCHER.format(self._sent - 1), content)

    async def upload_guest(self) -> None:
        await self._write(protocol.BUNDLE, guest_bundle())

    def start(self) -> None:
        self._launching = asyncio.create_task(self._follow_launcher())

    async def stop(self) -> None:
        await self._write(protocol.STOP, b"\n")

    def fail(self, failure: ProviderFailure) -> None:
        self._failure = failure
        self._news.set()

    async def _follow_launcher(self) -> None:
        try:
            # Safe to repeat: only the first launcher of a run gets to read its job.
            code = await retrying(self._settings.provider_retry_seconds, self._launch)
        except ProviderFailure as failure:
            if not self._is_running:
                self.fail(failure)
        else:
            if code not in (None, protocol.ALREADY_STARTED):
                self.fail(self._ended(code))
        self._news.set()

    async def _launch(self) -> int | None:
        """None if it runs on without a stream."""
        command = ("env", "LANG=C.UTF-8", "python3", f"{self._folder}/{protocol.BUNDLE}")
        try:
            return (
                None
                if self._is_running
                else await self._machine.run(command, self._on_stdout, self._on_stderr)
            )
        except ProviderFailure:
            if self._is_running:
                return None
            raise

    def _ended(self, code: int | None) -> ProviderFailure:
        said = self._stderr_tail.strip().rpartition("\n")[2]
        if self._is_running:  # Its last words could quote a value.
            return self.lost(f"sealrun's launcher on it ended with code {code}")
        return ProviderFailure(
            self._provider, Trouble.REFUSAL, f"its image can't start steps: {said or f'exit code {code}'}"
        )

    def _on_stdout(self, text: str) -> None:
        self._is_running |= text.endswith(".\n")  # A login shell may print a greeting first.
        self._news.set()

    def _on_stderr(self, text: str) -> None:
        self._stderr_tail = (self._stderr_tail + text)[-_STDERR_TAIL_CHARACTERS:]

    async def receive(self) -> tuple[bytes, bytes]:
        """The next frame, or an empty kind for a heartbeat."""
        if not self._frames:
            content = await self._next_file()
            at = 0
            while at < len(content):
                # A header that was cut short is padded, and then fails the check of its size.
                header = content[at : at + wire.HEADER.size].ljust(wire.HEADER.size)
                kind, size = wire.HEADER.unpack(header)
                at += wire.HEADER.size + size
                if at > len(content):
                    raise self.lost("it sent a malformed file")
                self._frames.append((kind, content[at - size : at]))
        return self._frames.popleft() if self._frames else (b"", b"")

    async def _next_file(self) -> bytes:
        is_receipt_due = self._read > 0 and self._read % protocol.RECEIPT_EVERY == 0
        if is_receipt_due or self._bytes_since_receipt >= 2 * protocol.BATCH_BYTES:
            await self._write(f"{protocol.RECEIPT}{self._read}", b"\n")
            self._bytes_since_receipt = 0
        path = f"{self._folder}/{protocol.FROM_LAUNCHER.format(self._read)}"
        silence = 0.0
        if not self._read:
            await self._wait_for_news()
        while True:
            self._news.clear()
            failure = self._failure  # What the launcher wrote before it ended is still there.
            content = await retrying(
                self._settings.provider_retry_seconds,
                lambda: self._machine.read(path, 2 * protocol.BATCH_BYTES),
            )
            if content is not None:
                self._is_running = True
                self._read = self._read + 1
                self._bytes_since_receipt += len(content)
                return content
            if failure is not None:
                raise failure
            patience = self._settings.provider_silence_seconds
            if silence > patience + (0 if self._is_running else self._settings.provider_retry_seconds):
                raise self.lost(f"it has said nothing for {silence:.0f} seconds")
            silence += await self._wait_for_news()

    async def _wait_for_news(self) -> float:
        since = time.monotonic()
        has_stream = self._launching is not None and not self._launching.done()
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_CHECK_SECONDS if has_stream else _POLL_SECONDS):
                await self._news.wait()
        seconds = time.monotonic() - since
        self.waited += seconds
        return seconds

    async def close(self) -> None:
        if self._launching is not None:
            self._launching.cancel()
            await asyncio.wait([self._launching])
