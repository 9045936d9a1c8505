"""This runner among the others that share its database."""

import contextlib
import time
import uuid
from collections.abc import Callable

from google.protobuf.descriptor import ServiceDescriptor

from sealrun_base.database import Database
from sealrun_base.errors import ServiceError
from sealrun_base.identity import Call
from sealrun_base.peers import Peer
from sealrun_base.secret import Secret

HEARTBEAT_SECONDS = 3
SILENCE_SECONDS = 15  # After which the view `live_runners` takes a runner for dead.
FORWARDED_SECONDS = 86_400  # For a call with no deadline; the step's own limits end it sooner.

# A service at another runner's address, called with a token.
Dial = Callable[[str, ServiceDescriptor, Secret], Peer]


class Cluster:
    def __init__(self, database: Database, dial: Dial) -> None:
        self._database, self._dial = database, dial
        self.runner_id = uuid.uuid4().hex
        self._address = ""
        self._last_beat = time.monotonic()
        self._doubts_end = 0.0

    async def join(self, address: str) -> None:
        self._address, self._last_beat = address, time.monotonic()
        await self.beat()

    async def beat(self) -> None:
        """Taking over an address shows at once that the runner which had it is gone."""
        if self._address:
            await self._database.execute(
                "INSERT INTO runners (id, address) VALUES ($1, $2)"
                " ON CONFLICT (address) DO UPDATE SET id = $1, seen_time = now()",
                *(self.runner_id, self._address),
            )
            if self._missed_a_beat():
                self._doubts_end = time.monotonic() + SILENCE_SECONDS
            self._last_beat = time.monotonic()

    def _missed_a_beat(self) -> bool:
        return time.monotonic() - self._last_beat > 2 * HEARTBEAT_SECONDS

    def doubts_silence(self) -> bool:
        """While the database was away, no runner could be heard: their silence then proves nothing."""
        return self._missed_a_beat() or time.monotonic() < self._doubts_end

    async def leave(self) -> None:
        self._address = ""
        with contextlib.suppress(ServiceError):  # Its silence will say the same.
            query = "DELETE FROM runners WHERE id = $1 OR seen_time < now() - interval '1 day'"
            await self._database.execute(query, self.runner_id)

    async def peer(self, runner_id: str, service: ServiceDescriptor, call: Call) -> Peer | None:
        """Another runner, called as our own caller. None if it is gone."""
        query = "SELECT address, id IN (SELECT id FROM live_runners) AS is_live FROM runners WHERE id = $1"
        row = await self._database.fetchrow(query, runner_id)
        address = row["address"] if row and (row["is_live"] or self.doubts_silence()) else None
        if address in (None, self._address) or call.token is None:
            return None
        return self._dial(address, service, call.token)
