"""Stored values and files: a row in PostgreSQL and a blob for each."""

import hashlib
import mimetypes
import re
import uuid
from collections.abc import AsyncGenerator, AsyncIterable, AsyncIterator, Collection
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any

from sealrun.runner.v1.value_pb2 import File, StoredValue, Value
from sealrun_common.blobs import BlobStore
from sealrun_common.database import Database
from sealrun_common.errors import DataLoss, NotFound, ResourceExhausted, ServiceError, invalid_field
from sealrun_common.tasks import log_failure
from sealrun_runner.settings import RunnerSettings
from sealrun_runner.tenants import Tenants

HANDLE = "sealrun://values/"  # With an id after it, how a step's code knows a file.

_ID = re.compile(r"[0-9a-f]{32}")
_LONGEST_UPLOAD = timedelta(days=1)
_SWEEP_BATCH = 500
_COLUMNS = "tenant, id, is_file, name, content_type, url, size_bytes, sha256, expire_time"
_TYPES = mimetypes.MimeTypes()  # Python's own table, so that every runner guesses alike.
for _extension, _kind in (("xlsx", "spreadsheetml.sheet"), ("docx", "wordprocessingml.document")):
    _TYPES.add_type(f"application/vnd.openxmlformats-officedocument.{_kind}", f".{_extension}")


@dataclass(frozen=True, slots=True)
class Stored:
    tenant: str
    id: str
    is_file: bool
    name: str
    content_type: str
    url: str
    size_bytes: int
    sha256: str
    expire_time: datetime | None

    def as_value(self) -> Value:
        facts: dict[str, Any] = {"id": self.id, "size_bytes": self.size_bytes, "sha256": self.sha256}
        facts["expire_time"] = self.expire_time
        if not self.is_file:
            return Value(stored=StoredValue(**facts))
        url = self.url or HANDLE + self.id
        return Value(file=File(name=self.name, content_type=self.content_type, url=url, **facts))


def check_file_fields(file: File, field: str) -> None:
    for name, limit in (("name", 1024), ("content_type", 255), ("url", 8192)):
        text = getattr(file, name)
        if len(text.encode()) > limit or "\0" in text:
            raise invalid_field(f"{field}.{name}", f"must be at most {limit:,} bytes, with no NUL")


def _guessed_type(name: str) -> str:
    kind, encoding = _TYPES.guess_type(f"/{name}")
    return "application/gzip" if encoding == "gzip" else (not encoding and kind) or "application/octet-stream"


def _key(tenant: str, id: str) -> str:
    return f"values/v1/{tenant}/{id}"


def _not_found(id: str) -> NotFound:
    return NotFound("VALUE_NOT_FOUND", f"There is no stored value or file {id[:80]!r}; it may have expired.")


class ValueStore:
    def __init__(
        self, database: Database, blobs: BlobStore, tenants: Tenants, settings: RunnerSettings
    ) -> None:
        self._database, self._blobs, self._tenants, self._settings = database, blobs, tenants, settings

    async def put(
        self, tenant: str, chunks: AsyncIterable[bytes], file: File | None = None, ttl: float | None = None
    ) -> Stored:
        """Store a file, or else JSON text. If `chunks` raises, nothing is left behind."""
        id, digest = uuid.uuid4().hex, hashlib.sha256()
        quota = (await self._tenants.settings(tenant)).max_storage_bytes or self._settings.max_storage_bytes
        room = quota - await self.size_of_all(tenant) if quota else None

        async def measured() -> AsyncIterator[bytes]:
            size = 0
            async for chunk in chunks:
                size += len(chunk)
                self._check_size(size, quota, room)
                digest.update(chunk)
                yield chunk

        about = (file.name, file.content_type or _guessed_type(file.name), file.url) if file else ("", "", "")
        await self._database.execute(
            "INSERT INTO stored_values (tenant, id, is_file, name, content_type, url, expire_time)"
            " VALUES ($1, $2, $3, $4, $5, $6, now() + $7)",
            *(tenant, id, file is not None, *about, _LONGEST_UPLOAD),
        )
        try:
            size = await self._blobs.put(_key(tenant, id), measured())
            row = await self._database.fetchrow(
                "UPDATE stored_values SET size_bytes = $3, sha256 = $4, expire_time = now() + $5"
                f" WHERE tenant = $1 AND id = $2 RETURNING {_COLUMNS}",
                *(
                    tenant,
                    id,
                    size,
                    digest.hexdigest(),
                    timedelta(seconds=ttl or self._settings.value_ttl_seconds),
                ),
            )
            if row is None:  # Its tenant was deleted meanwhile.
                raise _not_found(id)
            if quota:  # Uploads that ran side by side each saw the same room.
                self._check_size(0, quota, quota - await self.size_of_all(tenant))
        except BaseException:
            try:
                await self._remove(tenant, id)
            except ServiceError as error:  # Its row expires, and a sweep removes both.
                log_failure("Removing a broken upload", error)
            raise
        return Stored(**dict(row))

    def _check_size(self, size: int, quota: int, room: int | None) -> None:
        if size > (limit := self._settings.max_stored_bytes):
            raise ResourceExhausted("VALUE_TOO_LARGE", f"A stored value or file is at most {limit:,} bytes.")
        if room is not None and size > room:
            message = f"This would pass the tenant's {quota:,} bytes of storage. Delete some values first."
            raise ResourceExhausted("STORAGE_LIMIT", message)

    async def size_of_all(self, tenant: str) -> int:
        query = (
            "SELECT coalesce(sum(size_bytes), 0) FROM stored_values"
            " WHERE tenant = $1 AND (expire_time IS NULL OR expire_time > now())"
        )
        return int(await self._database.fetchval(query, tenant))

    async def find(self, tenant: str, ids: Collection[str]) -> dict[str, Stored]:
        """Each of them, by id or handle as it was given."""
        plain = {id: id.removeprefix(HANDLE) for id in ids}
        rows = await self._database.fetch(
            f"SELECT {_COLUMNS} FROM stored_values WHERE tenant = $1 AND id = ANY($2) AND sha256 IS NOT NULL"
            " AND (expire_time IS NULL OR expire_time > now())",
            *(tenant, list(filter(_ID.fullmatch, plain.values()))),
        )
        found = {row["id"]: Stored(**dict(row)) for row in rows}
        for id in ids:
            if plain[id] not in found:
                raise _not_found(id)
        return {id: found[plain[id]] for id in ids}

    async def get(self, tenant: str, id: str) -> Stored:
        return (await self.find(tenant, [id]))[id]

    async def read(
        self, stored: Stored, offset: int = 0, length: int | None = None
    ) -> AsyncGenerator[bytes, None]:
        """A whole one is held against its checksum."""
        whole = not offset and (length is None or length >= stored.size_bytes)
        key, digest = _key(stored.tenant, stored.id), hashlib.sha256()
        try:
            async for chunk in self._blobs.get(key) if whole else self._blobs.get(key, offset, length):
                if whole:
                    digest.update(chunk)
                yield chunk
        except NotFound:
            raise _not_found(stored.id) from None
        if whole and digest.hexdigest() != stored.sha256:
            raise DataLoss(
                "CHECKSUM_MISMATCH", f"The stored value {stored.id} no longer matches its checksum."
            )

    async def delete(self, stored: Stored) -> None:
        # Expired first: if removing the blob fails, the value is still gone and a sweep tries again.
        query = "UPDATE stored_values SET expire_time = now() WHERE tenant = $1 AND id = $2"
        await self._database.execute(query, stored.tenant, stored.id)
        await self._remove(stored.tenant, stored.id)

    async def _remove(self, tenant: str, id: str) -> None:
        await self._blobs.delete(_key(tenant, id))
        await self._database.execute("DELETE FROM stored_values WHERE tenant = $1 AND id = $2", tenant, id)

    async def sweep(self) -> None:
        query = "SELECT tenant, id FROM stored_values WHERE expire_time <= now() LIMIT $1"
        while rows := await self._database.fetch(query, _SWEEP_BATCH):
            for row in rows:
                await self._remove(row["tenant"], row["id"])

    async def purge(self, tenant: str) -> None:
        await self._database.execute("UPDATE stored_values SET expire_time = now() WHERE tenant = $1", tenant)
        await self.sweep()
