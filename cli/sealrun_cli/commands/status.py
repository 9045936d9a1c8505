"""`sealrun status`."""

from sealrun_cli.connection import Target, with_server
from sealrun_cli.output import JsonFlag, as_dict, enum_word, print_facts, print_json
from sealrun_cli.quantities import format_size


@with_server
def status(target: Target, as_json: JsonFlag = False) -> None:
    """Show the running server, its limits, what it refuses, and your token's scopes."""
    target.require_server("`sealrun status`")
    with target.connect() as client:
        server, identity = client.capabilities(), client.tokens.identity()
    if as_json:
        print_json(
            {"address": client.address, "identity": as_dict(identity), "capabilities": as_dict(server)}
        )
        return
    limits = server.default_limits
    print_facts(
        [
            ("server", f"{client.address}, version {server.version}"),
            ("token", identity.token_id),
            ("tenant", identity.tenant or "none: a platform token"),
            ("scopes", identity.scopes),
            ("languages", [enum_word(each, "language") for each in server.languages]),
            *(
                ("backend", f"{each.name}{'' if each.available else ' (unavailable)'}: {each.description}")
                for each in server.backends
            ),
            ("default timeout", limits.timeout),
            ("default memory", format_size(limits.memory_bytes)),
            *(("refuses", f"{each.message} [{each.reason}]") for each in server.refusals),
        ]
    )
