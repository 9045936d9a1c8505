"""The tables through which runners share caps. No statement here holds a lock beyond its own end."""

import json
from collections import defaultdict
from collections.abc import Collection, Mapping

from sealrun_base.database import Database
from sealrun_runner.cluster.membership import SILENCE_SECONDS, Cluster
from sealrun_runner.tenancy.caps import rates, slots
from sealrun_runner.tenancy.caps.sharing import Bucket, Loan, Share

# A runner that was heard this recently stays live for as long as it trusts a reading, and a little more.
_HEARD_SECONDS = SILENCE_SECONDS - slots.TRUST_SECONDS - 1
_STATE = """
SELECT extract(epoch FROM now())::float8 AS now, greatest(count(*), 1) AS runners FROM live_runners"""
_READ_SHARES = f"""
SELECT state.*, shares.*,
    EXISTS (SELECT FROM runners WHERE id = $1 AND seen_time > now() - $2 * interval '1 second') AS is_heard
FROM ({_STATE}) state LEFT JOIN cap_shares shares ON key = ANY($3) AND (
    runner_id = $1
    OR runner_id IN (SELECT id FROM live_runners)
    OR ($4 AND runner_id IN (SELECT id FROM runners))
)"""
_WRITE_SHARES = """
WITH removed AS (DELETE FROM cap_shares WHERE runner_id = $1 AND key = ANY($2))
INSERT INTO cap_shares (runner_id, key, held, wanted, waiting_since)
SELECT $1, * FROM unnest($3::text[], $4::integer[], $5::integer[], $6::float8[])
ON CONFLICT (key, runner_id) DO UPDATE
SET held = excluded.held, wanted = excluded.wanted, waiting_since = excluded.waiting_since"""
_READ_BUCKETS = f"SELECT * FROM ({_STATE}) state LEFT JOIN rate_buckets ON tenant = ANY($1)"
# Every change moves `update_time`, which so tells whether a bucket is still as it was read. The rows are
# taken in order, so that two runners can't deadlock.
_REPLACE_BUCKETS = """
INSERT INTO rate_buckets AS old (tenant, tokens, update_time, loans)
SELECT * FROM unnest($1::text[], $2::float8[], $3::float8[], $4::jsonb[]) ORDER BY 1
ON CONFLICT (tenant) DO UPDATE
SET tokens = excluded.tokens, update_time = excluded.update_time, loans = excluded.loans
WHERE old.update_time = ($5::float8[])[array_position($1, old.tenant)]
RETURNING tenant"""


class ShareTable:
    def __init__(self, database: Database, cluster: Cluster) -> None:
        self._database = database
        self._cluster = cluster

    async def read(self, keys: Collection[str]) -> slots.Reading:
        runner_id = self._cluster.runner_id
        rows = await self._database.fetch(
            _READ_SHARES, runner_id, _HEARD_SECONDS, list(keys), self._cluster.doubts_silence()
        )
        own: dict[str, Share] = {}
        others: dict[str, list[Share]] = defaultdict(list)
        for row in rows:
            if row["key"] is None:
                continue
            share = Share(row["held"], row["wanted"], row["waiting_since"])
            if row["runner_id"] == runner_id:
                own[row["key"]] = share
            else:
                others[row["key"]].append(share)
        return slots.Reading(rows[0]["now"], rows[0]["runners"], rows[0]["is_heard"], own, others)

    async def write(self, shares: Mapping[str, Share | None]) -> None:
        kept = {key: share for key, share in shares.items() if share is not None}
        await self._database.execute(
            _WRITE_SHARES,
            self._cluster.runner_id,
            [key for key in shares if key not in kept],
            list(kept),
            [share.held for share in kept.values()],
            [share.wanted for share in kept.values()],
            [share.waiting_since for share in kept.values()],
        )

    async def sweep(self) -> None:
        if not self._cluster.doubts_silence():
            query = "DELETE FROM cap_shares WHERE runner_id NOT IN (SELECT id FROM live_runners)"
            await self._database.execute(query)


class BucketTable:
    def __init__(self, database: Database) -> None:
        self._database = database

    async def read(self, tenants: Collection[str]) -> rates.Reading:
        rows = await self._database.fetch(_READ_BUCKETS, list(tenants))
        buckets = {}
        for row in rows:
            if row["tenant"] is not None:
                loans = {runner: Loan(*loan) for runner, loan in json.loads(row["loans"]).items()}
                buckets[row["tenant"]] = Bucket(row["tokens"], row["update_time"], loans)
        return rates.Reading(rows[0]["now"], rows[0]["runners"], buckets)

    async def replace(self, changes: Mapping[str, tuple[Bucket | None, Bucket]]) -> Collection[str]:
        buckets = [new for _, new in changes.values()]
        rows = await self._database.fetch(
            _REPLACE_BUCKETS,
            list(changes),
            [bucket.tokens for bucket in buckets],
            [bucket.update_time for bucket in buckets],
            [json.dumps(bucket.loans) for bucket in buckets],
            [old.update_time if old else None for old, _ in changes.values()],
        )
        return {row["tenant"] for row in rows}

    async def sweep(self) -> None:
        """A bucket that nobody has touched for minutes is full, which is what a missing one means."""
        query = "DELETE FROM rate_buckets WHERE update_time < extract(epoch FROM now()) - 300"
        await self._database.execute(query)
