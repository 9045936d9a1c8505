"""What the runner needs to know of tenants, from the service that holds them."""

import contextlib
from collections.abc import Sequence

from cachetools import TTLCache
from google.protobuf.empty_pb2 import Empty

from sealrun.secrets.v1 import access_pb2 as pb
from sealrun_base.errors import NotFound
from sealrun_base.identity import Call
from sealrun_base.peers import Peer

_TTL_SECONDS = 2.0  # The longest that a changed setting goes unnoticed.
_MAX_CACHED = 10_000
_CALL_SECONDS = 10


class Tenants:
    def __init__(self, access: Peer) -> None:
        self._access = access
        self._cache: TTLCache[str, pb.TenantSettings] = TTLCache(_MAX_CACHED, _TTL_SECONDS)

    async def settings(self, name: str) -> pb.TenantSettings:
        """The message is shared with other steps, so don't change it."""
        with contextlib.suppress(KeyError):
            return self._cache[name]
        tenant = await self._access.call(
            "GetTenant", pb.GetTenantRequest(name=name), pb.Tenant, tenant=name, timeout=_CALL_SECONDS
        )
        if tenant.deleting:
            raise NotFound("TENANT_NOT_FOUND", f"The tenant {name} has been deleted.")
        self._cache[name] = tenant.settings
        return tenant.settings

    async def audit(self, call: Call, action: str, subject: str) -> None:
        event = pb.RecordAuditEventRequest(
            actor_token_id=call.principal.token_id, action=action, subject=subject
        )
        await self._access.call("RecordAuditEvent", event, Empty, tenant=call.tenant, timeout=_CALL_SECONDS)

    async def deleted(self) -> Sequence[pb.Tenant]:
        request = pb.ListTenantsRequest(deleting=True)
        page = await self._access.call(
            "ListTenants", request, pb.ListTenantsResponse, tenant="", timeout=_CALL_SECONDS
        )
        return page.tenants

    async def confirm_purge(self, name: str) -> None:
        request = pb.ConfirmTenantPurgeRequest(name=name)
        await self._access.call("ConfirmTenantPurge", request, Empty, tenant=name, timeout=_CALL_SECONDS)
