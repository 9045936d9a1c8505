"""A step's options, and the message that they make."""

from collections.abc import Iterable, Mapping
from typing import Any, TypedDict

from sealrun._client import arguments
from sealrun._client.encoding import Encoder
from sealrun.runner.v1 import step_pb2


class StepOptions(TypedDict, total=False):
    """The keywords of `run` and `stream`. Each that is left out has the server's default."""

    language: arguments.Language
    dialect: arguments.Dialect
    blocks: Mapping[str, Any]
    inputs: Mapping[str, Any]
    secrets: Iterable[str] | None  # Only these, even if none. None is all that the token may use.
    mask_secrets: Iterable[str]
    connections: Mapping[str, str]  # Connection names by alias.
    dependencies: arguments.Dependencies
    runtime_version: str  # Such as "3.13" for Python, or "24" for Node.
    sandbox: str
    wait_for_sandbox: bool
    session: str
    context: str  # This and the next are for a stateful session.
    environment: Mapping[str, str]
    timeout: arguments.Seconds | None
    memory_bytes: int
    cpus: int
    processes: int
    disk_bytes: int
    allow_hosts: Iterable[str] | None  # Only these, even if none. None is the server's policy.
    time_zone: str
    store_result: bool
    output_path: str
    output_sandbox_path: str
    output_table: str
    allow_nonzero_exit: bool
    test_run: bool
    request_id: str  # Lets the run outlive its caller, and the client retry it.
    detach: bool  # With a `request_id`: the run goes on even if its caller stops on purpose.


_LIMITS = ("memory_bytes", "cpus", "processes", "disk_bytes")
_PASSED_AS_GIVEN = (
    "connections",
    "runtime_version",
    "sandbox",
    "wait_for_sandbox",
    "session",
    "context",
    "environment",
    "time_zone",
    "store_result",
    "output_path",
    "output_sandbox_path",
    "output_table",
    "allow_nonzero_exit",
    "test_run",
)


def build_step(code: str, options: StepOptions) -> step_pb2.Step:
    if unknown := sorted(options.keys() - StepOptions.__annotations__.keys()):
        raise TypeError(f"A step has no option {unknown[0]!r}.")
    given: Mapping[str, Any] = options
    language = options.get("language", "javascript")
    step = step_pb2.Step(
        code=code,
        language=arguments.language_number(language),
        dialect=arguments.dialect_number(options.get("dialect", "function")),
        dependencies=arguments.requirements(options.get("dependencies", ()), language),
        limits=step_pb2.Limits(
            timeout=arguments.duration(options.get("timeout"), "timeout"),
            **{name: given[name] for name in _LIMITS if name in given},
        ),
        **{name: given[name] for name in _PASSED_AS_GIVEN if name in given},
    )
    # An empty list must still be sent: it means "none", where no message means "all".
    if (secrets := options.get("secrets")) is not None:
        step.secret_access.CopyFrom(step_pb2.SecretAccess(names=arguments.strings(secrets)))
    if (hosts := options.get("allow_hosts")) is not None:
        step.network.CopyFrom(step_pb2.Network(allow_hosts=arguments.strings(hosts)))
    encoder = Encoder()
    for field, values in (("blocks", step.blocks), ("inputs", step.inputs)):
        for name, item in given.get(field, {}).items():
            values[name].CopyFrom(encoder.encode(item, f"{field}/{name}"))
    step.mask_secrets.extend(
        sorted(encoder.secrets.union(arguments.strings(options.get("mask_secrets", ()))))
    )
    return step
