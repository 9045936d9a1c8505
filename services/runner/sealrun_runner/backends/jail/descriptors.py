"""Waiting on bare descriptors, which costs a step far less than a transport and a task for each."""

import asyncio
import socket

from sealrun_runner.model.job import Content


def _wake(ready: asyncio.Future[None]) -> None:
    if not ready.done():
        ready.set_result(None)


async def readable(fd: int) -> None:
    loop = asyncio.get_running_loop()
    ready = loop.create_future()
    loop.add_reader(fd, _wake, ready)
    try:
        await ready
    finally:
        loop.remove_reader(fd)


async def writable(fd: int) -> None:
    loop = asyncio.get_running_loop()
    ready = loop.create_future()
    loop.add_writer(fd, _wake, ready)
    try:
        await ready
    finally:
        loop.remove_writer(fd)


def send_now(channel: socket.socket, data: bytes | memoryview) -> memoryview:
    """Send what fits, and return the rest."""
    try:
        return memoryview(data)[channel.send(data) :]
    except BlockingIOError:
        return memoryview(data)


async def send_all(channel: socket.socket, content: Content | memoryview) -> None:
    if callable(content):
        async for chunk in content():
            await send_all(channel, chunk)
        return
    while content := send_now(channel, content):
        await writable(channel.fileno())
