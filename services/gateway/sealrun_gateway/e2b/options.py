"""Turns the options of a new E2B sandbox into those of a session."""

from typing import Annotated, Any

import msgspec
from google.protobuf.duration_pb2 import Duration

from sealrun.runner.v1.runner_pb2 import OpenSessionRequest
from sealrun.runner.v1.step_pb2 import Limits, Network
from sealrun_base.errors import invalid_field
from sealrun_base.settings import MIB
from sealrun_gateway.e2b.access import HOME
from sealrun_gateway.e2b.errors import not_offered

# Only sessions with this label are sandboxes. Any other may hold secrets, or keep no state.
LABEL, LABEL_VALUE = "sealrun.api", "e2b"
DEFAULT_TEMPLATES = ("code-interpreter-v1", "base")
DEFAULT_TIMEOUT_SECONDS = 300

Count = Annotated[int, msgspec.Meta(ge=0, lt=2**31)]

_ALL_TRAFFIC = "0.0.0.0/0"


class NetworkOptions(msgspec.Struct, rename="camel"):
    allow_out: list[str] | None = None
    deny_out: list[str] | None = None
    dns_servers: Any = None
    egress_proxy: Any = None
    rules: Any = None


class NewSandbox(msgspec.Struct, rename="camel"):
    template: str = msgspec.field(name="templateID", default=DEFAULT_TEMPLATES[0])
    timeout: Count | None = None
    cpu_count: Count | None = None
    memory_mb: Count | None = msgspec.field(name="memoryMB", default=None)
    metadata: dict[str, str] | None = None
    env_vars: dict[str, str] | None = None
    allow_internet_access: bool | None = msgspec.field(name="allow_internet_access", default=None)
    network: NetworkOptions | None = None
    auto_pause: bool | None = None
    mcp: Any = None
    iam: Any = None
    volume_mounts: Any = None


def _network(options: NewSandbox) -> Network | None:
    """A rule that can't be enforced is refused, since ignoring it would leave the network wider."""
    rules = options.network or NetworkOptions()
    if rules.dns_servers or rules.egress_proxy or rules.rules:
        raise not_offered("a sandbox's own DNS servers, proxy or rules for requests")
    denies_all = options.allow_internet_access is False or _ALL_TRAFFIC in (rules.deny_out or ())
    if rules.deny_out and not denies_all:
        raise not_offered(
            "denying single addresses to a sandbox", "List the hosts that it may reach instead."
        )
    if denies_all or rules.allow_out:
        return Network(allow_hosts=rules.allow_out)
    return None


def session_request(options: NewSandbox, longest_step: Duration) -> OpenSessionRequest:
    for is_asked, what in (
        (options.auto_pause, "pausing"),
        (options.mcp, "E2B's MCP gateway"),
        (options.iam, "workload identities"),
        (options.volume_mounts, "volumes"),
    ):
        if is_asked:
            raise not_offered(what)
    metadata = options.metadata or {}
    if LABEL in metadata:
        raise invalid_field("metadata", f"the key {LABEL} is reserved")
    return OpenSessionRequest(
        sandbox=options.template,
        stateful=True,
        no_secrets=True,
        working_directory=HOME,
        metadata={**metadata, LABEL: LABEL_VALUE},
        lifetime=Duration(seconds=DEFAULT_TIMEOUT_SECONDS if options.timeout is None else options.timeout),
        # The guest then adds the formats `data`, `chart` and `json` to what Python shows.
        environment={**(options.env_vars or {}), "SEALRUN_E2B_FORMATS": "1"},
        # The SDKs time `run_code` themselves, and hang up to interrupt it.
        limits=Limits(
            timeout=longest_step, cpus=options.cpu_count or 0, memory_bytes=(options.memory_mb or 0) * MIB
        ),
        network=_network(options),
    )
