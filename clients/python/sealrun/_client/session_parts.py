"""The contexts, files and processes of a stateful session."""

import contextlib
import os
from collections.abc import AsyncGenerator, Mapping, Sequence
from dataclasses import dataclass

from google.protobuf.empty_pb2 import Empty

from sealrun._client.arguments import Language, language_number
from sealrun._client.modes import Mode, returning, yielding
from sealrun._client.section import Section
from sealrun._client.transport import Transport
from sealrun.errors import Unavailable
from sealrun.runner.v1 import session_service_pb2 as pb

SESSION_SERVICE = "sealrun.runner.v1.SessionService"
_PART_BYTES = 2 * 1024 * 1024

Path = str | os.PathLike[str]  # In the sandbox.


def _as_bytes(data: bytes | str) -> bytes:
    return data.encode() if isinstance(data, str) else data


class _SessionPart(Section[Mode]):
    _service = SESSION_SERVICE

    def __init__(self, transport: Transport, session: str) -> None:
        super().__init__(transport)
        self._session = session


class Contexts(_SessionPart[Mode]):
    """Interpreters with variables of their own. A step names one by its id, as `context`."""

    @returning
    async def create(self, language: Language = "python", *, working_directory: Path = "") -> pb.Context:
        request = pb.CreateContextRequest(
            session=self._session,
            language=language_number(language),
            working_directory=os.fspath(working_directory),
        )
        return await self._call("CreateContext", request, pb.Context)

    @returning
    async def list(self) -> Sequence[pb.Context]:
        request = pb.ListContextsRequest(session=self._session)
        return [*(await self._call("ListContexts", request, pb.ListContextsResponse)).contexts]

    @returning
    async def restart(self, id: str) -> None:
        """Empty a context. The default ones are `python`, `javascript` and `shell`."""
        request = pb.RestartContextRequest(session=self._session, context=id)
        await self._call("RestartContext", request, pb.Context)

    @returning
    async def delete(self, id: str) -> None:
        await self._call("DeleteContext", pb.DeleteContextRequest(session=self._session, context=id), Empty)


class Files(_SessionPart[Mode]):
    """A path means what it would to the session's code."""

    @returning
    async def list(self, path: Path = "", *, depth: int = 1) -> Sequence[pb.SessionFile]:
        request = pb.ListSessionFilesRequest(session=self._session, path=os.fspath(path), depth=depth)
        return [*(await self._call("ListSessionFiles", request, pb.ListSessionFilesResponse)).files]

    @returning
    async def stat(self, path: Path) -> pb.SessionFile:
        request = pb.StatSessionFileRequest(session=self._session, path=os.fspath(path))
        return await self._call("StatSessionFile", request, pb.SessionFile)

    @returning
    async def read(self, path: Path) -> bytes:
        return b"".join([part async for part in self._parts(path)])

    @yielding
    def stream(self, path: Path) -> AsyncGenerator[bytes, None]:
        """Give a file's bytes in parts, without holding them all."""
        return self._parts(path)

    async def _parts(self, path: Path) -> AsyncGenerator[bytes, None]:
        request = pb.ReadSessionFileRequest(session=self._session, path=os.fspath(path))
        replies = self._transport.stream(self._path("ReadSessionFile"), request, pb.ReadSessionFileResponse)
        async with contextlib.aclosing(replies):
            async for reply in replies:
                yield reply.data

    @returning
    async def write(self, path: Path, content: bytes | str) -> pb.SessionFile:
        """Replace or make a file, and the folders above it. Text is written as UTF-8."""
        data = _as_bytes(content)
        for offset in range(0, len(data) or 1, _PART_BYTES):
            request = pb.WriteSessionFileRequest(
                session=self._session,
                path=os.fspath(path),
                data=data[offset : offset + _PART_BYTES],
                offset=offset,
            )
            file = await self._call("WriteSessionFile", request, pb.SessionFile)
        return file

    @returning
    async def make_folder(self, path: Path) -> pb.SessionFile:
        request = pb.MakeSessionFolderRequest(session=self._session, path=os.fspath(path))
        return await self._call("MakeSessionFolder", request, pb.SessionFile)

    @returning
    async def move(self, path: Path, new_path: Path) -> pb.SessionFile:
        request = pb.MoveSessionFileRequest(
            session=self._session, path=os.fspath(path), new_path=os.fspath(new_path)
        )
        return await self._call("MoveSessionFile", request, pb.SessionFile)

    @returning
    async def remove(self, path: Path) -> None:
        """Remove a file, or a folder with all in it."""
        request = pb.RemoveSessionFileRequest(session=self._session, path=os.fspath(path))
        await self._call("RemoveSessionFile", request, Empty)


@dataclass(frozen=True, slots=True)
class EndedProcess:
    exit_code: int
    signal: str
    stdout: bytes
    stderr: bytes
    skipped_bytes: int  # The output before these, which came while nobody watched and wasn't kept.


class Processes(_SessionPart[Mode]):
    @returning
    async def start(
        self,
        command: str | Sequence[str],
        *,
        environment: Mapping[str, str] | None = None,
        working_directory: Path = "",
        stdin: bool = False,
        tag: str = "",
    ) -> int:
        """Start a program with its arguments, or a Bash script given as a string, and return its pid."""
        request = pb.StartProcessRequest(
            session=self._session,
            command=["bash", "-c", command] if isinstance(command, str) else command,
            environment=environment,
            working_directory=os.fspath(working_directory),
            stdin=stdin,
            tag=tag,
        )
        return (await self._call("StartProcess", request, pb.Process)).pid

    @returning
    async def list(self) -> Sequence[pb.Process]:
        request = pb.ListProcessesRequest(session=self._session)
        return [*(await self._call("ListProcesses", request, pb.ListProcessesResponse)).processes]

    @yielding
    def watch(
        self, pid: int, *, only_new_output: bool = False
    ) -> AsyncGenerator[pb.WatchProcessResponse, None]:
        """Give a process's output as it comes, and last its exit. Leaving doesn't end the process."""
        return self._events(pid, only_new_output)

    @returning
    async def wait(self, pid: int) -> EndedProcess:
        events = [event async for event in self._events(pid, only_new_output=False)]
        return EndedProcess(
            exit_code=events[-1].exit.exit_code,
            signal=events[-1].exit.signal,
            stdout=b"".join(event.stdout for event in events),
            stderr=b"".join(event.stderr for event in events),
            skipped_bytes=events[0].skipped_bytes,
        )

    async def _events(self, pid: int, only_new_output: bool) -> AsyncGenerator[pb.WatchProcessResponse, None]:
        request = pb.WatchProcessRequest(session=self._session, pid=pid, only_new_output=only_new_output)
        replies = self._transport.stream(self._path("WatchProcess"), request, pb.WatchProcessResponse)
        async with contextlib.aclosing(replies):
            async for reply in replies:
                if reply.WhichOneof("event"):
                    yield reply
                if reply.HasField("exit"):
                    return
        raise Unavailable("The process's stream ended before its exit.", reason="STREAM_CUT")

    @returning
    async def feed(self, pid: int, content: bytes | str = b"", *, close: bool = False) -> None:
        """Write to the standard input of a process that was started with `stdin`."""
        data = _as_bytes(content)
        for offset in range(0, len(data) or 1, _PART_BYTES):
            end = offset + _PART_BYTES
            request = pb.FeedProcessRequest(
                session=self._session, pid=pid, data=data[offset:end], close=close and end >= len(data)
            )
            await self._call("FeedProcess", request, Empty)

    @returning
    async def kill(self, pid: int, signal: str = "SIGKILL") -> None:
        await self._call(
            "KillProcess", pb.KillProcessRequest(session=self._session, pid=pid, signal=signal), Empty
        )
