"""Lets one test drive the blocking client and the asyncio one."""

import contextlib
import inspect

import pytest

from sealrun import AsyncClient, Client

both_clients = pytest.mark.parametrize("kind", [Client, AsyncClient])


async def done(result):
    return await result if inspect.isawaitable(result) else result


async def listed(items):
    return [each async for each in items] if inspect.isasyncgen(items) else list(items)


@contextlib.asynccontextmanager
async def inside(manager):
    if hasattr(manager, "__aenter__"):
        async with manager as value:
            yield value
    else:
        with manager as value:
            yield value
