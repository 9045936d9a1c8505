"""Finds the secrets that mistyped placeholders may have meant, among those that the run could have named."""

import asyncio

from sealrun.secrets.v1.secrets_pb2 import BindRequest, BindResponse
from sealrun_base.database import Database
from sealrun_base.languages import MAX_NAMES
from sealrun_base.suggestions import MAX_CANDIDATES, nearest_name
from sealrun_secrets import fields

_MAX_UNKNOWN = 10
_NAMES_IN_SCOPE = """
    SELECT s.name FROM secrets s JOIN tokens k ON k.id = $2
    WHERE s.tenant = $1 AND coalesce(s.name = ANY(k.secrets), true)
        AND coalesce(s.name = ANY($3::text[]), true)
    ORDER BY s.name LIMIT $4
"""


class SimilarNames:
    def __init__(self, database: Database) -> None:
        self._database = database

    async def find(self, tenant: str, request: BindRequest, bound: BindResponse) -> list[str]:
        """Call it only after the bind has succeeded, which is what checks the caller's token."""
        fields.at_most(request.suggest_for, "suggest_for", MAX_NAMES)
        found = {each.name for each in bound.secrets}
        unknown = [name for name in request.suggest_for if name not in found][:_MAX_UNKNOWN]
        if not unknown:
            return []
        scope = (
            list(filter(fields.is_secret_name, request.scope.names)) if request.HasField("scope") else None
        )
        rows = await self._database.fetch(
            _NAMES_IN_SCOPE, tenant, request.caller_token_id, scope, MAX_CANDIDATES
        )
        names = [row["name"] for row in rows]
        nearest = await asyncio.to_thread(lambda: {nearest_name(name, names) for name in unknown})
        return sorted(name for name in nearest if name is not None)
