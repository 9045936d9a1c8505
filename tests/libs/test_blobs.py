import asyncio
import socket

import pytest

from sealrun_base.blobs import BlobSettings, open_blob_store
from sealrun_base.errors import NotFound, StartupError, Unavailable
from sealrun_base.settings import MIB


@pytest.fixture
def store(tmp_path):
    return open_blob_store(BlobSettings(data_dir=tmp_path))


async def read(store, *arguments):
    return b"".join([chunk async for chunk in store.get(*arguments)])


async def megabytes(count):
    for index in range(count):
        yield bytes([index]) * MIB


def files_in(folder):
    return [path for path in folder.rglob("*") if path.is_file()]


@pytest.mark.parametrize("count", [0, 1, 8, 20])
async def test_a_streamed_blob_comes_back(store, count):
    assert await store.put("a/b", megabytes(count)) == count * MIB
    assert await read(store, "a/b") == b"".join([chunk async for chunk in megabytes(count)])


@pytest.mark.parametrize(
    ("offset", "length", "wanted"),
    [(2, 3, b"234"), (8, None, b"89"), (8, 99, b"89"), (10, 1, b""), (99, None, b""), (0, 0, b"")],
)
async def test_ranges(store, offset, length, wanted):
    await store.put("digits", b"0123456789")
    assert await read(store, "digits", offset, length) == wanted


async def test_list_and_delete(store):
    for key in ("a/1", "a/b/2", "ab/3"):
        await store.put(key, b"x")
    await store.delete("a/1")
    await store.delete("a/1")
    assert [(blob.key, blob.size) async for blob in store.list("a/")] == [("a/b/2", 1)]
    with pytest.raises(NotFound):
        await read(store, "a/1")


@pytest.mark.parametrize("count", [1, 20])
async def test_a_broken_put_leaves_nothing_and_keeps_its_error(store, tmp_path, count):
    async def broken():
        async for chunk in megabytes(count):
            yield chunk
        raise ConnectionResetError

    with pytest.raises(ConnectionResetError):
        await store.put("a", broken())
    assert files_in(tmp_path) == []
    with pytest.raises(NotFound):
        await store.stat("a")


async def test_a_cancelled_put_leaves_nothing(store, tmp_path):
    stalled = asyncio.Event()

    async def stalling():
        async for chunk in megabytes(20):
            yield chunk
        stalled.set()
        await asyncio.Event().wait()

    task = asyncio.create_task(store.put("a", stalling()))
    await stalled.wait()
    task.cancel()
    with pytest.raises(asyncio.CancelledError):
        await task
    assert files_in(tmp_path) == []
    with pytest.raises(NotFound):
        await store.stat("a")


@pytest.mark.parametrize("key", ["", "/a", "a/../b", "a//b", "a#1"])
async def test_bad_keys(store, key):
    with pytest.raises(ValueError, match="key"):
        await store.put(key, b"")


async def test_an_unreachable_bucket_is_a_clear_error():
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        settings = BlobSettings(
            blob_url="s3://bucket/prefix",
            blob_endpoint=f"http://127.0.0.1:{closed.getsockname()[1]}",
            blob_access_key_id="id",
            blob_secret_access_key="key",
        )
        for content in (b"x", megabytes(12)):
            with pytest.raises(Unavailable, match="can't be reached"):
                await open_blob_store(settings).put("a", content)


def test_a_bad_url_stops_start_up():
    with pytest.raises(StartupError, match="SEALRUN_BLOB_URL"):
        open_blob_store(BlobSettings(blob_url="ftp://files"))
