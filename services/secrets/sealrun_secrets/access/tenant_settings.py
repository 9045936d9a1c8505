"""A tenant's settings: checking them, and who may change which."""

import functools
import json
from typing import Any

from google.protobuf import json_format
from google.protobuf.field_mask_pb2 import FieldMask

from sealrun.secrets.v1.access_pb2 import Tenant, TenantNetwork, TenantSettings, UpdateTenantRequest
from sealrun_base.errors import invalid_field
from sealrun_base.identity import Principal
from sealrun_sandbox.providers.settings import TITLES
from sealrun_secrets import fields
from sealrun_secrets.access.limits import require_platform

_MAX_HOSTS = 1000
_FOR_ADMINS = ("settings.scripts_disabled", "settings.connections_governed")
_PATHS = (
    *(f"settings.{name}" for name in TenantSettings.DESCRIPTOR.fields_by_name if name != "network"),
    *(f"settings.network.{name}" for name in TenantNetwork.DESCRIPTOR.fields_by_name),
)


def to_json(settings: TenantSettings) -> str:
    return json.dumps(json_format.MessageToDict(settings, preserving_proto_field_name=True))


def from_json(text: str) -> TenantSettings:
    return json_format.Parse(text, TenantSettings(), ignore_unknown_fields=True)


def normalize(settings: TenantSettings) -> None:
    """Check them, and give the hosts their canonical spelling."""
    for field, value in settings.ListFields():
        if isinstance(value, int) and value < 0:
            raise invalid_field(f"settings.{field.name}", "can't be negative")
    if settings.backend not in ("", "local", *TITLES):  # Otherwise the next step would fail.
        raise invalid_field("settings.backend", f"must be local, {', '.join(TITLES)} or empty")
    for name in ("allow_hosts", "deny_hosts"):
        if hosts := getattr(settings.network, name):
            hosts[:] = fields.host_patterns(hosts, f"settings.network.{name}", _MAX_HOSTS)


def _at(tenant: Tenant, path: str) -> Any:
    return functools.reduce(getattr, path.split("."), tenant)


def apply_update(
    current: TenantSettings, request: UpdateTenantRequest, principal: Principal
) -> tuple[TenantSettings, list[str]]:
    """The new settings, and the paths that changed. An admin may send back the rest unchanged."""
    tenant = Tenant(settings=current)
    paths = fields.masked_paths(request.update_mask, request.tenant, _PATHS)
    changed = [path for path in paths if _at(tenant, path) != _at(request.tenant, path)]
    for path in changed:
        if path not in _FOR_ADMINS:
            require_platform(principal, f"change `{path}`")
    wanted = Tenant(settings=request.tenant.settings)
    wanted.settings.network.SetInParent()  # A merge passes over what lies in an unset message.
    FieldMask(paths=changed).MergeMessage(wanted, tenant, replace_repeated_field=True)
    normalize(tenant.settings)
    return tenant.settings, changed
