"""E2B's API, served from stateful sessions, so that E2B's own SDKs work against sealrun.

A sandbox is a session, and its id is the session's. Calls to a sandbox carry no API key, so creating or
connecting hands out a session token, which the SDKs send back as the sandbox's access token.
"""

from starlette.routing import Route

from sealrun_gateway.bodies import Bodies
from sealrun_gateway.e2b import commands, contexts, execution, files, sandboxes, transfers
from sealrun_gateway.e2b.access import Access
from sealrun_gateway.services import Services


def routes(services: Services, bodies: Bodies) -> list[Route]:
    access = Access(services, bodies)
    return [
        *sandboxes.routes(access),
        *execution.routes(access),
        *contexts.routes(access),
        *transfers.routes(access, bodies),
        *files.routes(access),
        *commands.routes(access, bodies),
    ]
