"""Runs under a `request_id`: each starts once, outlives its client, and can be read again by a retry."""

import asyncio
import hashlib
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from dataclasses import dataclass, replace
from datetime import timedelta
from pathlib import Path
from typing import Any

from sealrun.runner.v1 import runner_pb2
from sealrun.secrets.v1 import secrets_pb2
from sealrun_common.database import Database
from sealrun_common.errors import (
    FailedPrecondition,
    PermissionDenied,
    ServiceError,
    Unavailable,
    invalid_field,
)
from sealrun_common.identity import Call
from sealrun_common.peers import Peer
from sealrun_common.settings import MIB
from sealrun_common.tasks import log_failure
from sealrun_runner.cluster import Cluster
from sealrun_runner.events import Emit
from sealrun_runner.forwarding import forward
from sealrun_runner.pipeline import CodeBegan
from sealrun_runner.runs.tape import Tape, play_frames
from sealrun_runner.spool import Spool
from sealrun_runner.step import Step

_PART_BYTES = 4 * MIB
_CALL_SECONDS = 30
_PATIENCE_SECONDS = 60  # For a database or vault that is restarting.
_LONGEST_RUN = timedelta(days=1)
_SERVICE = runner_pb2.DESCRIPTOR.services_by_name["RunnerService"]
_CLAIM = """
INSERT INTO requests AS old (tenant, id, digest, token_id, runner_id, expire_time)
VALUES ($1, $2, $3, $4, $5, now() + $6::interval) ON CONFLICT DO NOTHING RETURNING true"""

Start = Callable[[Call, Step, Emit, CodeBegan], Awaitable[None]]
Key = tuple[str, str]  # A tenant and a request's id.


@dataclass(frozen=True, slots=True)
class _Live:
    digest: bytes
    token_id: str
    tape: Tape
    task: asyncio.Task[None]


def _unknown() -> ServiceError:
    message = (
        "The runner failed or died during this request's run, which may or may not have had its effects."
    )
    return FailedPrecondition("OUTCOME_UNKNOWN", f"{message} To run the step again, use a new request_id.")


def _check_same(call: Call, digest: bytes, first_digest: bytes, first_token_id: str) -> None:
    if digest != first_digest:
        raise invalid_field("request_id", "was already used for another step", "REQUEST_ID_REUSED")
    if call.principal.secrets is not None and call.principal.token_id != first_token_id:
        message = "Another token made this request, and its result may hold secrets that this one can't use."
        raise PermissionDenied("REQUEST_OF_ANOTHER_TOKEN", message)


async def _patiently(work: Callable[[], Awaitable[object]], what: str) -> None:
    deadline = time.monotonic() + _PATIENCE_SECONDS
    while True:
        try:
            await work()
            return
        except ServiceError as error:
            if not isinstance(error, Unavailable) or time.monotonic() > deadline:
                log_failure(what, error)
                return
        await asyncio.sleep(0.5)


class Requests:
    def __init__(
        self, start: Start, database: Database, cluster: Cluster, vault: Peer, folder: Path, retention: float
    ) -> None:
        self._start, self._database, self._cluster, self._vault = start, database, cluster, vault
        self._folder, self._retention = folder, timedelta(seconds=retention)
        self._live: dict[Key, _Live] = {}

    async def run(self, call: Call, step: Step, emit: Emit) -> None:
        key = (call.tenant, step.request_id)
        digest = hashlib.sha256(step.message.SerializeToString(deterministic=True)).digest()
        if (live := self._live.get(key)) is None:
            # The claim is made in the run's own task, so that no lost client can leave one unattended.
            tape = Tape(Spool(self._folder))
            task = asyncio.create_task(self._serve(replace(call, deadline=None), step, digest, tape))
            live = self._live[key] = _Live(digest, call.principal.token_id, tape, task)
        _check_same(call, digest, live.digest, live.token_id)
        await live.tape.play(emit)

    async def _serve(self, call: Call, step: Step, digest: bytes, tape: Tape) -> None:
        key, error = (call.tenant, step.request_id), None
        try:
            claim = (*key, digest, call.principal.token_id, self._cluster.runner_id, _LONGEST_RUN)
            while not await self._database.fetchval(_CLAIM, *claim):
                if row := await self._row(key):
                    _check_same(call, digest, row["digest"], row["token_id"])
                    if await self._attach(call, step, row, tape):
                        return
                    if await self._row(key) == row:  # Or its runner kept or released it, and then left.
                        raise _unknown()
            await self._run_once(call, step, tape)
        except Exception as failure:
            error = failure
        except asyncio.CancelledError:
            error = Unavailable("DRAINING", "This runner is shutting down.", retry_after=1)
            raise
        finally:
            del self._live[key]
            tape.end(error)

    async def _row(self, key: Key) -> Any:
        return await self._database.fetchrow("SELECT * FROM requests WHERE tenant = $1 AND id = $2", *key)

    async def _run_once(self, call: Call, step: Step, tape: Tape) -> None:
        key, began = (call.tenant, step.request_id), asyncio.Event()
        try:
            await self._start(call, step, tape.record, began.set)
        except Exception:
            if not began.is_set():  # Nothing ran, so a retry may.
                query = "DELETE FROM requests WHERE tenant = $1 AND id = $2"
                await _patiently(lambda: self._database.execute(query, *key), "Releasing a request's id")
            raise
        await _patiently(lambda: self._keep(key, tape.spool), "Keeping a request's outcome")

    async def _keep(self, key: Key, events: Spool) -> None:
        count = 0
        for count, part in enumerate(events.chunks(size=_PART_BYTES), 1):
            request = secrets_pb2.EncryptRequest(context=f"request v1 {count} {key[1]}", plaintext=part)
            reply = await self._vault.call(
                "Encrypt", request, secrets_pb2.EncryptResponse, tenant=key[0], timeout=_CALL_SECONDS
            )
            query = "INSERT INTO request_parts SELECT tenant, id, $3, $4 FROM requests"
            query += " WHERE tenant = $1 AND id = $2 ON CONFLICT DO NOTHING"
            await self._database.execute(query, *key, count, reply.ciphertext)
        await self._database.execute(
            "UPDATE requests SET part_count = $3, expire_time = now() + $4 WHERE tenant = $1 AND id = $2",
            *(*key, count, self._retention),
        )

    async def _kept(self, key: Key, count: int) -> AsyncIterator[bytes]:
        query = "SELECT ciphertext FROM request_parts WHERE tenant = $1 AND request_id = $2 AND number = $3"
        for number in range(1, count + 1):
            if (ciphertext := await self._database.fetchval(query, *key, number)) is None:
                raise FailedPrecondition(
                    "REQUEST_EXPIRED", "This request's outcome expired as it was being read."
                )
            request = secrets_pb2.DecryptRequest(
                context=f"request v1 {number} {key[1]}", ciphertext=ciphertext
            )
            reply = await self._vault.call(
                "Decrypt", request, secrets_pb2.DecryptResponse, tenant=key[0], timeout=_CALL_SECONDS
            )
            yield reply.plaintext

    async def _attach(self, call: Call, step: Step, row: Any, tape: Tape) -> bool:
        """False if its outcome isn't kept and its runner is gone."""
        if row["part_count"] is not None:
            await play_frames(self._kept((call.tenant, step.request_id), row["part_count"]), tape.record)
        elif peer := await self._cluster.peer(row["runner_id"], _SERVICE, call):
            await forward(peer, call, step, tape.record)
        else:
            return False
        return True

    async def sweep(self) -> None:
        await self._database.execute("DELETE FROM requests WHERE expire_time < now()")

    async def purge(self, tenant: str) -> None:
        await self._database.execute("DELETE FROM requests WHERE tenant = $1", tenant)

    async def close(self, grace: float) -> None:
        """Let outcomes that are being kept get there."""
        if tasks := [live.task for live in self._live.values()]:
            await asyncio.wait(tasks, timeout=grace)
            for task in tasks:
                task.cancel()
            await asyncio.wait(tasks)
