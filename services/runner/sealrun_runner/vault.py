"""Asks the secrets service for the values that one run's code can reach."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

from sealrun.compiler.v1.compiler_pb2 import CompileResponse
from sealrun.secrets.v1 import secrets_pb2 as pb
from sealrun_common.errors import invalid_field
from sealrun_common.identity import Call
from sealrun_common.peers import Peer
from sealrun_common.secret import Secret
from sealrun_runner.egress.main import Seal
from sealrun_runner.guest.inputs import upper_snake_case
from sealrun_runner.guest.shell.names import is_reserved
from sealrun_runner.job import Fault
from sealrun_runner.masking.forms import MIN_LENGTH
from sealrun_runner.masking.masker import Hidden
from sealrun_runner.step import Step

_BIND_SECONDS = 30
_STARS = "***"


@dataclass(slots=True)
class RunSecrets:
    values: dict[str, Secret] = field(default_factory=dict)  # For the code, by name; the sealed ones too.
    seals: dict[str, Seal] = field(default_factory=dict)
    environment: dict[str, Secret] = field(default_factory=dict)  # The connections' variables.
    hidden: list[Hidden] = field(default_factory=list)
    warnings: list[Fault] = field(default_factory=list)
    similar: list[str] = field(default_factory=list)  # Names that unknown placeholders may have meant.


def labelled(hidden: Hidden, step: Step) -> Hidden:
    """As a step of this dialect shows it."""
    return hidden._replace(label=_STARS if step.is_script or not hidden.name else f"{{{{{hidden.name}}}}}")


def _too_short(what: str) -> Fault:
    message = (
        f"{what} has under {MIN_LENGTH} characters, so it is masked only as a whole string of the result."
    )
    return Fault("SHORT_SECRET", message)


def _variables(connection: pb.BoundConnection) -> Iterator[tuple[str, str, bool]]:
    """Each key, its value, and whether that is secret."""
    yield from ((key, value, False) for key, value in sorted(connection.settings.items()))
    yield from ((key, value, True) for key, value in sorted(connection.values.items()))
    if connection.authorization:
        yield "AUTHORIZATION", connection.authorization, True


def _add_connections(found: RunSecrets, aliases: Mapping[str, str], bound: pb.BindResponse) -> None:
    connections = {each.name: each for each in bound.connections}
    owners: dict[str, str] = {}
    for alias, name in sorted(aliases.items()):
        for key, value, is_secret in _variables(connections[name]):
            variable = f"{upper_snake_case(alias)}_{upper_snake_case(key)}"
            if is_reserved(variable) or variable.startswith("INPUT_"):
                problem = f"the alias {alias!r} would set {variable}, which is reserved; choose another"
                raise invalid_field("step.connections", problem)
            if owners.setdefault(variable, alias) != alias:
                problem = f"the aliases {owners[variable]!r} and {alias!r} would both set {variable}"
                raise invalid_field("step.connections", problem)
            if "\0" in value:
                raise invalid_field("step.connections", f"{variable} holds a NUL, which no variable can")
            found.environment[variable] = Secret(value)
            if is_secret:
                found.hidden.append(Hidden("", _STARS, Secret(value)))
                if 0 < len(value) < MIN_LENGTH:
                    found.warnings.append(_too_short(variable))


class Vault:
    def __init__(self, secrets: Peer) -> None:
        self._secrets = secrets

    async def bind(self, call: Call, run_id: str, step: Step, compiled: CompileResponse) -> RunSecrets:
        message, found = step.message, RunSecrets()
        scoped = message.HasField("secret_access")
        reaches = bool(compiled.placeholders or compiled.reaches_all_secrets) and not (
            scoped and not message.secret_access.names
        )
        if not (reaches or message.mask_secrets or message.connections):
            return found
        request = pb.BindRequest(
            run_id=run_id,
            caller_token_id=call.principal.token_id,
            names=compiled.placeholders,
            whole_scope=compiled.reaches_all_secrets,
            scope=pb.SecretScope(names=message.secret_access.names) if scoped else None,
            mask_names=message.mask_secrets,
            connections=sorted(set(message.connections.values())),
            check_only=message.test_run,
            suggest_for=[name for name in compiled.placeholders if name not in message.inputs],
        )
        bound = await self._secrets.call(
            "Bind", request, pb.BindResponse, tenant=call.tenant, timeout=call.time_left(_BIND_SECONDS)
        )
        found.similar = list(bound.similar_names)
        for each in bound.secrets:
            value = found.values[each.name] = Secret(each.value)
            if each.allowed_hosts:
                found.seals[each.name] = Seal(value, tuple(each.allowed_hosts), each.allow_in_url)
            elif 0 < len(each.value) < MIN_LENGTH:
                found.warnings.append(_too_short(f"The secret {each.name}"))
        found.hidden = [
            labelled(Hidden(each.name, "", Secret(each.value)), step)
            for each in (*bound.secrets, *bound.masked)
        ]
        if message.connections:
            _add_connections(found, message.connections, bound)
        return found
