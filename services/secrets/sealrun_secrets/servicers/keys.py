"""KeyService."""

from sealrun.secrets.v1 import keys_pb2
from sealrun_base.identity import Call, Scope
from sealrun_base.rpc.servicer import Servicer, requires
from sealrun_secrets.access.limits import require_platform
from sealrun_secrets.keys.rotation import Rotation


class KeyServicer(Servicer):
    descriptor = keys_pb2.DESCRIPTOR.services_by_name["KeyService"]

    def __init__(self, rotation: Rotation) -> None:
        self._rotation = rotation

    @requires(Scope.ADMIN)
    async def RotateTenantKey(
        self, request: keys_pb2.RotateTenantKeyRequest, call: Call
    ) -> keys_pb2.TenantKeyStatus:
        return await self._rotation.rotate_tenant_key(call)

    @requires(Scope.ADMIN)
    async def GetTenantKeyStatus(
        self, request: keys_pb2.GetTenantKeyStatusRequest, call: Call
    ) -> keys_pb2.TenantKeyStatus:
        return await self._rotation.tenant_status(call.tenant)

    @requires(Scope.ADMIN, needs_tenant=False)
    async def RotateRootKey(
        self, request: keys_pb2.RotateRootKeyRequest, call: Call
    ) -> keys_pb2.RootKeyStatus:
        require_platform(call.principal, "rotate the root key")
        return await self._rotation.rotate_root_key(call)

    @requires(Scope.ADMIN, needs_tenant=False)
    async def GetRootKeyStatus(
        self, request: keys_pb2.GetRootKeyStatusRequest, call: Call
    ) -> keys_pb2.RootKeyStatus:
        require_platform(call.principal, "ask about the root key")
        return await self._rotation.root_status()
