"""The retry policy by itself, and the memory of valid tokens."""

import asyncio

import pytest

from sealrun_base import retry
from sealrun_base.errors import Unauthenticated
from sealrun_base.identity import Principal
from sealrun_base.retry import RetryPolicy, retrying
from sealrun_base.rpc import authenticators
from sealrun_base.secret import Secret

POLICY = RetryPolicy(patience=60, first_pause=1, longest_pause=4)


def failing(*errors):
    left = list(errors)

    async def attempt():
        if left:
            raise left.pop(0)
        return "done"

    return attempt


def is_os_error(error):
    return isinstance(error, OSError)


@pytest.fixture
def pauses(monkeypatch):
    asked, sleep = [], asyncio.sleep

    async def noting(seconds, *args):
        if asyncio.current_task().get_name() == "retrying":
            asked.append(seconds)
        else:
            await sleep(seconds, *args)

    monkeypatch.setattr(asyncio, "sleep", noting)
    return asked


def run(attempt, **options):
    return asyncio.create_task(retrying(attempt, POLICY, may_pass=is_os_error, **options), name="retrying")


async def test_pauses_double_up_to_the_longest(pauses):
    assert await run(failing(*[OSError()] * 5)) == "done"
    for pause, most in zip(pauses, (1, 2, 4, 4, 4), strict=True):
        assert most / 2 <= pause <= most


async def test_an_asked_pause_is_kept_unless_it_passes_the_patience(pauses):
    assert await run(failing(OSError()), asked_pause=lambda error: 30) == "done"
    with pytest.raises(OSError, match="away"):
        await run(failing(OSError("away")), asked_pause=lambda error: 61)
    assert pauses == [30]


async def test_a_success_or_a_lasting_failure_sets_up_no_retries(monkeypatch):
    monkeypatch.delattr(retry, "Outage")
    assert await run(failing()) == "done"
    with pytest.raises(KeyError):
        await run(failing(KeyError()))


async def test_a_full_cache_of_tokens_drops_only_one_and_keeps_no_refusal(monkeypatch):
    monkeypatch.setattr(authenticators, "_MAX_IDENTITIES", 2)
    monkeypatch.setattr(authenticators, "IDENTITY_TTL_SECONDS", 3600)
    asked = []

    async def inner(token):
        asked.append(token.reveal())
        if token.reveal() == "x":
            raise Unauthenticated("TOKEN_INVALID", "Unknown.")
        return Principal(token.reveal(), "default", frozenset())

    authenticate = authenticators.cached(inner)
    for name in "abcbc":
        assert (await authenticate(Secret(name))).token_id == name
    for _ in range(2):
        with pytest.raises(Unauthenticated):
            await authenticate(Secret("x"))
    assert "".join(asked) == "abcxx"
