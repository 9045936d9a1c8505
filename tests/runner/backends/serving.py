"""A whole server on a stand-in. The stand-in gets a thread, as the tests' calls block."""

import asyncio
import contextlib
import threading

from tests.runner.backends.standins import STAND_INS, revealing_commands
from tests.support.server import start_server


@contextlib.contextmanager
def stand_in_thread(name):
    loop, serving = asyncio.new_event_loop(), STAND_INS[name]().serving()
    thread = threading.Thread(target=loop.run_forever, daemon=True)
    thread.start()
    try:
        stand_in = asyncio.run_coroutine_threadsafe(serving.__aenter__(), loop).result()
        try:
            yield stand_in
        finally:
            asyncio.run_coroutine_threadsafe(serving.__aexit__(None, None, None), loop).result()
    finally:
        loop.call_soon_threadsafe(loop.stop)
        thread.join()
        loop.close()


@contextlib.contextmanager
def server_on(name, folder, **settings):
    """Yields a server whose backend is the provider, with its stand-in as `.stand_in`."""
    with stand_in_thread(name) as stand_in:
        with start_server(folder / "data", env=stand_in.variables, **{"backend": name, **settings}) as server:
            server.stand_in = stand_in
            yield server
        assert not stand_in.running
        assert not revealing_commands(stand_in)
