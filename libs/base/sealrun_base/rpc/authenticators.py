"""Checks a caller's token with the secrets service, and remembers the answer briefly."""

import hashlib
import time
from collections.abc import MutableMapping
from typing import NamedTuple

import grpc
from cachetools import TLRUCache

from sealrun.secrets.v1 import access_pb2
from sealrun_base.identity import Authenticator, Principal
from sealrun_base.rpc.peers import RemotePeer
from sealrun_base.rpc.retry import RetryingPeer
from sealrun_base.secret import Secret

IDENTITY_TTL_SECONDS = 2.0  # This is the longest that a revoked token goes on working.
_MAX_IDENTITIES = 10_000


class _Answer(NamedTuple):
    principal: Principal
    asked_at: float


def remote_authenticator(channel: grpc.aio.Channel) -> Authenticator:
    """Ask the secrets service whose token it is, by presenting that very token."""
    service = access_pb2.DESCRIPTOR.services_by_name["AccessService"]

    async def authenticate(token: Secret) -> Principal:
        identity = await RetryingPeer(RemotePeer(channel, service, token), service).call(
            "GetIdentity", access_pb2.GetIdentityRequest(), access_pb2.Identity, tenant="", timeout=10
        )
        return Principal(
            identity.token_id,
            identity.tenant or None,
            frozenset(identity.scopes),
            secrets=frozenset(identity.secrets.names) if identity.HasField("secrets") else None,
            tools=frozenset(identity.tools.names) if identity.HasField("tools") else None,
            session=identity.session or None,
        )

    return authenticate


def cached(inner: Authenticator) -> Authenticator:
    """Remember valid tokens briefly, so that a repeated step makes no other call."""
    # An answer's age counts from the question, since the token may be revoked while the answer travels.
    answers: MutableMapping[bytes, _Answer] = TLRUCache(
        _MAX_IDENTITIES, ttu=lambda _key, answer, _now: answer.asked_at + IDENTITY_TTL_SECONDS
    )

    async def authenticate(token: Secret) -> Principal:
        key = hashlib.sha256(token.reveal().encode()).digest()
        try:
            return answers[key].principal
        except KeyError:
            asked_at = time.monotonic()
        principal = await inner(token)
        answers[key] = _Answer(principal, asked_at)
        return principal

    return authenticate
