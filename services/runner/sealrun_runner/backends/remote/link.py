"""The runner's side of `guest.remote.post`: frames to and from one launcher, as files on its machine."""

import asyncio
import contextlib
import secrets
import time
from collections import deque

from sealrun_guest import wire
from sealrun_guest.remote import post
from sealrun_runner.backends.remote.bundle import guest_bundle
from sealrun_runner.backends.remote.provider import Machine
from sealrun_runner.backends.remote.settings import RemoteSettings
from sealrun_sandbox.providers.failures import ProviderFailure, Trouble, retrying

_LOOK_SECONDS = 2.0  # A stream can stall without ending.
_POLL_SECONDS = 0.2  # Once the stream has gone.
_FRAME_BYTES = 1024 * 1024
_SAID_CHARACTERS = 200


class Link:
    """`close` must follow `start`."""

    def __init__(self, provider: str, machine: Machine, settings: RemoteSettings) -> None:
        self._provider, self._machine, self._settings = provider, machine, settings
        self._folder = f"{post.FOLDERS}/{secrets.token_hex(12)}"
        self._outgoing = bytearray()
        self._frames: deque[tuple[bytes, bytes]] = deque()
        self._sent = self._read = self._bytes_since_receipt = 0
        self._news = asyncio.Event()
        self._launcher: asyncio.Task[None] | None = None
        self._is_running = False  # Known to be, by its stream or its files.
        self._failure: ProviderFailure | None = None  # Why no further file will come.
        self._said = ""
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
            if len(self._outgoing) >= post.PARCEL_BYTES:
                await self.flush()

    async def flush(self) -> None:
        if self._outgoing:
            content, self._outgoing = post.LENGTH.pack(len(self._outgoing)) + self._outgoing, bytearray()
            self._sent += 1
            await self._write(post.TO_LAUNCHER.format(self._sent - 1), content)

    async def upload_guest(self) -> None:
        await self._write(post.BUNDLE, guest_bundle())

    def start(self) -> None:
        self._launcher = asyncio.create_task(self._follow_launcher())

    async def stop(self) -> None:
        await self._write(post.STOP, b"\n")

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
            if code not in (None, post.ALREADY_STARTED):
                self.fail(self._ended(code))
        self._news.set()

    async def _launch(self) -> int | None:
        """None if it runs on without a stream."""
        command = ("env", "LANG=C.UTF-8", "python3", f"{self._folder}/{post.BUNDLE}")
        try:
            return None if self._is_running else await self._machine.run(command, self._ring, self._hear)
        except ProviderFailure:
            if self._is_running:
                return None
            raise

    def _ended(self, code: int | None) -> ProviderFailure:
        said = self._said.strip().rpartition("\n")[2]
        if self._is_running:  # Its last words could quote a value.
            return self.lost(f"sealrun's launcher on it ended with code {code}")
        return ProviderFailure(
            self._provider, Trouble.REFUSAL, f"its image can't start steps: {said or f'exit code {code}'}"
        )

    def _ring(self, text: str) -> None:
        self._is_running |= text.endswith(".\n")  # A login shell may print a greeting first.
        self._news.set()

    def _hear(self, text: str) -> None:
        self._said = (self._said + text)[-_SAID_CHARACTERS:]

    async def receive(self) -> tuple[bytes, bytes]:
        """The next frame, or an empty kind for a heartbeat."""
        if not self._frames:
            content, at = await self._next_file(), 0
            while at < len(content):
                kind, size = wire.HEADER.unpack(content[at : at + wire.HEADER.size].ljust(wire.HEADER.size))
                if (at := at + wire.HEADER.size + size) > len(content):
                    raise self.lost("it sent a malformed file")
                self._frames.append((kind, content[at - size : at]))
        return self._frames.popleft() if self._frames else (b"", b"")

    async def _next_file(self) -> bytes:
        if (
            self._bytes_since_receipt >= 2 * post.PARCEL_BYTES
            or self._read % post.RECEIPT_EVERY == 0 < self._read
        ):
            await self._write(f"{post.RECEIPT}{self._read}", b"\n")
            self._bytes_since_receipt = 0
        path, silence = f"{self._folder}/{post.FROM_LAUNCHER.format(self._read)}", 0.0
        if not self._read:
            await self._wait_for_news()
        while True:
            self._news.clear()
            failure = self._failure  # What the launcher wrote before it ended is still there.
            content = await retrying(
                self._settings.provider_retry_seconds,
                lambda: self._machine.read(path, 2 * post.PARCEL_BYTES),
            )
            if content is not None:
                self._is_running, self._read = True, self._read + 1
                self._bytes_since_receipt += len(content)
                return content
            if failure is not None:
                raise failure
            patience = self._settings.provider_silence_seconds
            if silence > patience + (0 if self._is_running else self._settings.provider_retry_seconds):
                raise self.lost(f"it has said nothing for {silence:.0f} seconds")
            silence += await self._wait_for_news()

    async def _wait_for_news(self) -> float:
        since, has_stream = time.monotonic(), self._launcher is not None and not self._launcher.done()
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_LOOK_SECONDS if has_stream else _POLL_SECONDS):
                await self._news.wait()
        self.waited += (seconds := time.monotonic() - since)
        return seconds

    async def close(self) -> None:
        if self._launcher is not None:
            self._launcher.cancel()
            await asyncio.wait([self._launcher])
