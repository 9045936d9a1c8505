"""Sessions. The runner that opened one holds its files and image; PostgreSQL says which runner that is."""

import asyncio
import contextlib
import re
import time
import uuid
from collections.abc import AsyncIterator
from dataclasses import dataclass, field

from sealrun.builder.v1.builder_pb2 import ResolveRequest
from sealrun.runner.v1 import runner_pb2 as pb
from sealrun.type.v1.code_pb2 import LANGUAGE_PYTHON
from sealrun_base.database import Database
from sealrun_base.errors import FailedPrecondition, NotFound, ResourceExhausted, ServiceError, invalid_field
from sealrun_base.identity import Call
from sealrun_runner.backends.interface import Backend
from sealrun_runner.backends.routing import Backends
from sealrun_runner.clients.runner import RunnerClient
from sealrun_runner.clients.tenants import Tenants
from sealrun_runner.cluster.membership import Cluster
from sealrun_runner.model.held_secrets import HeldSecret
from sealrun_runner.model.job import Image
from sealrun_runner.model.step import Step
from sealrun_runner.runs.active import ActiveRuns
from sealrun_runner.settings import RunnerSettings
from sealrun_runner.steps.images import Images
from sealrun_runner.tenancy.admission import Admission

_ID = re.compile(r"[0-9a-f]{32}")
_POLL_SECONDS = 0.25
_MAX_WAITING = 256  # Of one tenant, on one runner.
# A session opens when fewer than the cap are open or ahead of it in line.
_TAKE_TURN = """
UPDATE sessions own SET state = 'open' WHERE id = $1 AND $2 > (
    SELECT count(*) FROM sessions other JOIN live_runners r ON r.id = other.runner_id
    WHERE other.tenant = own.tenant
        AND (other.state = 'open' OR other.state = 'waiting' AND other.turn < own.turn)
) RETURNING true"""


@dataclass(slots=True)
class Session:
    id: str
    tenant: str
    request: pb.OpenSessionRequest
    backend: Backend
    image: Image
    cleanup: contextlib.AsyncExitStack
    seconds_left: float
    last_use: float = field(default_factory=time.monotonic)
    turn: asyncio.Lock = field(default_factory=asyncio.Lock)
    # A file can carry a value from the step that bound it to any later one.
    held: list[HeldSecret] = field(default_factory=list, repr=False)  # The secrets that its files may hold.
    end_state: str = ""  # It is empty while the session is open.


def _ended_error(state: str) -> ServiceError:
    if state == "closed":
        return FailedPrecondition("SESSION_CLOSED", "The session has been closed.")
    if state == "expired":
        message = "The session has expired: it was idle for too long, or used up its running time."
        return FailedPrecondition("SESSION_EXPIRED", message)
    return FailedPrecondition("SESSION_LOST", "The machine that held the session is gone, and its files too.")


class Sessions:
    def __init__(
        self,
        database: Database,
        cluster: Cluster,
        tenants: Tenants,
        backends: Backends,
        images: Images,
        runs: ActiveRuns,
        admission: Admission,
        settings: RunnerSettings,
    ) -> None:
        self._database = database
        self._cluster = cluster
        self._tenants = tenants
        self._settings = settings
        self._backends = backends
        self._images = images
        self._runs = runs
        self._admission = admission
        self._open: dict[str, Session] = {}
        self._opening: dict[str, str] = {}  # The tenant of each session that is being opened.
        self._unrecorded: dict[str, str] = {}  # End states that the database has yet to be told.

    def count(self) -> int:
        return len(self._open)

    async def open(self, call: Call, request: pb.OpenSessionRequest) -> str:
        self._admission.check_open()
        settings = await self._tenants.settings(call.tenant)
        if sum(tenant == call.tenant for tenant in self._opening.values()) >= _MAX_WAITING:
            raise ResourceExhausted("TOO_MANY_SESSIONS", "Too many callers await a session.", retry_after=10)
        wanted = ResolveRequest(
            language=request.language or LANGUAGE_PYTHON,
            sandbox=request.sandbox,
            dependencies=request.dependencies,
            wait=request.wait_for_sandbox,
        )
        id = uuid.uuid4().hex
        self._opening[id] = call.tenant
        try:
            async with contextlib.AsyncExitStack() as stack:
                backend = await self._backends.for_processes(settings.backend)
                image = await stack.enter_async_context(self._images.use(call, wanted, backend))
                await self._wait_for_turn(
                    id, call.tenant, settings.max_sessions or self._settings.max_sessions
                )
                stack.push_async_callback(backend.end_session, id)
                seconds = self._settings.session_run_seconds
                self._open[id] = Session(id, call.tenant, request, backend, image, stack.pop_all(), seconds)
        except BaseException:
            await self._record(id, "closed")
            raise
        finally:
            del self._opening[id]
        return id

    async def _wait_for_turn(self, id: str, tenant: str, cap: int) -> None:
        query = "INSERT INTO sessions (id, tenant, runner_id, state) VALUES ($1, $2, $3, 'waiting')"
        await self._database.execute(query, id, tenant, self._cluster.runner_id)
        deadline = time.monotonic() + self._settings.session_wait_seconds
        while True:
            async with self._database.transaction() as connection:
                lock = "SELECT pg_advisory_xact_lock(hashtextextended($1, 0))"
                await connection.execute(lock, f"sessions {tenant}")
                if await connection.fetchval(_TAKE_TURN, id, cap):
                    return
            if time.monotonic() >= deadline:
                message = (
                    f"This tenant's {cap} sessions stayed open for {self._settings.session_wait_seconds:g} s."
                )
                raise ResourceExhausted("TOO_MANY_SESSIONS", message, retry_after=10)
            await asyncio.sleep(_POLL_SECONDS)

    def _held_here(self, call: Call, id: str) -> Session | None:
        session = self._open.get(id)
        return session if session is not None and session.tenant == call.tenant else None

    async def holder(self, call: Call, id: str) -> RunnerClient | None:
        """The other runner that holds an open session, or None if this one does."""
        if self._held_here(call, id):
            return None
        query = "SELECT runner_id, state FROM sessions WHERE id = $1 AND tenant = $2"
        row = await self._database.fetchrow(query, id, call.tenant) if _ID.fullmatch(id) else None
        if row is None:
            raise NotFound("SESSION_NOT_FOUND", "There is no such session.")
        state = self._unrecorded.get(id, row["state"])
        if state == "open" and (holder := await self._cluster.other_runner(row["runner_id"], call)):
            return holder
        raise _ended_error(state)

    @contextlib.asynccontextmanager
    async def use(self, call: Call, step: Step) -> AsyncIterator[Session]:
        """Take the session's turn, after the steps that came before this one."""
        message = step.message
        if (session := self._held_here(call, message.session)) is None:
            await self.holder(call, message.session)  # This raises the exact cause, if it knows one.
            raise _ended_error("closed")
        if message.sandbox not in ("", session.request.sandbox):
            raise invalid_field("step.sandbox", "a session keeps the image that it was opened with")
        if not set(message.dependencies) <= set(session.request.dependencies):
            raise invalid_field("step.dependencies", "a session keeps the image that it was opened with")
        async with session.turn:
            if session.end_state or self._is_spent(session):
                raise _ended_error(session.end_state or "expired")
            try:
                yield session
            finally:
                session.last_use = time.monotonic()

    def _is_spent(self, session: Session) -> bool:
        return (
            session.seconds_left <= 0
            or time.monotonic() - session.last_use > self._settings.session_idle_seconds
        )

    async def close(self, call: Call, id: str) -> None:
        """Close a session, on whichever runner holds it. Raises FailedPrecondition if it has ended."""
        if session := self._held_here(call, id):
            await asyncio.shield(self._end(session, "closed"))
        elif holder := await self.holder(call, id):
            await holder.close_session(call, id)

    async def _end(self, session: Session, state: str) -> None:
        if session.end_state:
            return
        session.end_state = self._unrecorded[session.id] = state
        del self._open[session.id]
        self._runs.cancel_all("Its session was closed.", lambda run: run.record.session == session.id)
        try:
            async with session.turn:
                await session.cleanup.aclose()
        finally:
            await self._record(session.id, state)

    async def _record(self, id: str, state: str) -> None:
        self._unrecorded[id] = state
        with contextlib.suppress(ServiceError):  # `expire` tries again.
            query = "UPDATE sessions SET state = $2, update_time = now() WHERE id = $1"
            await self._database.execute(query, id, state)
            self._unrecorded.pop(id, None)

    async def expire(self) -> None:
        for session in list(self._open.values()):
            if not session.turn.locked() and self._is_spent(session):
                await self._end(session, "expired")
        for id, state in list(self._unrecorded.items()):
            await self._record(id, state)

    async def sweep(self) -> None:
        await self._database.execute(
            "DELETE FROM sessions WHERE update_time < now() - interval '7 days'"
            " AND (state IN ('closed', 'expired') OR runner_id NOT IN (SELECT id FROM live_runners))"
        )

    async def end_all(self, tenant: str | None = None) -> None:
        """Their rows stay open, so that a later step hears that the machine is gone."""
        for session in list(self._open.values()):
            if tenant in (None, session.tenant):
                await self._end(session, "open")

    async def purge(self, tenant: str) -> None:
        await self._database.execute("DELETE FROM sessions WHERE tenant = $1", tenant)
