"""What is stored is encrypted, and only its own tenant's keys open it."""

import hashlib
import os
import random
import threading

import grpc
import pytest

from sealrun_base.blobs import BlobSettings, open_blob_store
from tests.runner.values.harness import blob_of, files_holding, sql
from tests.support.server import eventually, refused, start_server

DATA = random.Random(2).randbytes(4 * 16_384)
HEADER, SEGMENT = 56, 16_400
TAMPERINGS = {
    "a changed bit": lambda blob, other: blob[:40_000] + bytes([blob[40_000] ^ 1]) + blob[40_001:],
    "a changed header": lambda blob, other: bytes([blob[0] ^ 1]) + blob[1:],
    "cut at a segment's end": lambda blob, other: blob[: HEADER + 2 * SEGMENT],
    "cut inside a segment": lambda blob, other: blob[:40_000],
    "emptied": lambda blob, other: b"",
    "segments swapped": lambda blob, other: (
        blob[: HEADER + SEGMENT]
        + blob[HEADER + 2 * SEGMENT :][:SEGMENT]
        + blob[HEADER + SEGMENT :][:SEGMENT]
        + blob[HEADER + 3 * SEGMENT :]
    ),
    "another value's blob": lambda blob, other: other,
    "its own plaintext": lambda blob, other: DATA,
}


def test_tampering_is_data_loss(server, tenant):
    value, twin = tenant.upload(DATA, "a"), tenant.upload(DATA, "b")
    path = blob_of(server, tenant, value)
    blob, other = path.read_bytes(), blob_of(server, tenant, twin).read_bytes()
    assert DATA[:16] not in blob and blob[HEADER:][:16] != other[HEADER:][:16]
    for tamper in TAMPERINGS.values():
        path.write_bytes(tamper(blob, other))
        for part in ({}, {"offset": 39_000, "length": 2000}):
            with refused("DATA_LOSS"):
                tenant.download(value, **part)
    for changed in (blob[:-16], blob + b"x"):
        path.write_bytes(changed)
        with refused("DATA_LOSS"):
            tenant.download(value)
    with refused("DATA_LOSS"):
        tenant.run('cat "$INPUT_F"', "shell", inputs={"f": value})
    path.unlink()
    with refused("DATA_LOSS"):
        tenant.download(value)


def test_a_range_needs_only_its_own_segments(server, tenant):
    value = tenant.upload(DATA, "a")
    path = blob_of(server, tenant, value)
    blob = path.read_bytes()
    path.write_bytes(blob[:HEADER] + bytes(2 * SEGMENT) + blob[HEADER + 2 * SEGMENT :][:SEGMENT])
    assert tenant.download(value, offset=33_000, length=1000) == DATA[33_000:34_000]


async def test_a_value_whose_key_is_lost_is_data_loss_and_can_be_deleted(server, tenant):
    value = tenant.upload(DATA, "a")
    await sql(server, "UPDATE secrets.data_keys SET ciphertext = '' WHERE name = $1", value.file.id)
    with refused("DATA_LOSS"):
        tenant.download(value)
    tenant.call("DeleteValue", id=value.file.id)
    assert not await sql(server, "SELECT FROM secrets.data_keys WHERE name = $1", value.file.id)


async def test_rotation_covers_stored_data(server, tenant):
    tenant.call("PutSecret", name="KEY", value="rotated-8c41d7e2")
    value = tenant.run("return {{KEY}}", store_result=True).outcome.result
    tenant.call("RotateTenantKey")
    eventually(lambda: not tenant.call("GetTenantKeyStatus").pending)
    retired = "DELETE FROM secrets.tenant_keys WHERE tenant = $1 AND retire_time IS NOT NULL RETURNING id"
    assert len(await sql(server, retired, tenant.tenant)) == 1
    assert tenant.download(value) == b'"rotated-8c41d7e2"'
    described = tenant.call("GetValue", id=value.stored.id)
    assert described.stored.sha256 == hashlib.sha256(b'"rotated-8c41d7e2"').hexdigest()
    assert tenant.run("console.log(params.v)", inputs={"v": value}).stdout == "{{KEY}}\n"


async def test_deleting_a_tenant_destroys_its_data_keys_at_once(server, tenant):
    tenant.call("PutSecret", name="KEY", value="deleted-8c41d7e2")
    assert tenant.run("return [{key: {{KEY}}}]", output_table="keys").status == "succeeded"
    queries = [f"SELECT FROM secrets.{table} WHERE tenant = $1" for table in ("data_keys", "held_secrets")]
    assert [len(await sql(server, query, tenant.tenant)) for query in queries] == [1, 1]
    server.platform.call("DeleteTenant", name=tenant.tenant)
    assert [len(await sql(server, query, tenant.tenant)) for query in queries] == [0, 0]


async def test_a_killed_servers_upload_and_session_go_at_the_next_start(tmp_path, database_url):
    killed, settings = threading.Event(), {"database_url": database_url.reveal(), "workers": 1}

    def staged():
        return [path for path in tmp_path.glob("data/blobs/values/*/*/*") if path.stat().st_size]

    with start_server(tmp_path / "data", **settings) as server:
        session = server.call("OpenSession").session
        server.run("echo left-$((6 * 7))-behind >kept", "shell", session=session)

        def messages():
            yield {"start": {"file": {"name": "big"}}}
            yield from [{"chunk": os.urandom(2**20)}] * 3
            eventually(staged)
            server.processes["runner"].process.kill()
            server.processes["runner"].process.wait()
            killed.set()

        with pytest.raises(grpc.RpcError):
            server.send("UploadValue", messages())
        assert killed.wait(60) and staged() and files_holding(server.data_dir, b"left-42-behind")
    with start_server(tmp_path / "data", **settings):
        eventually(lambda: not list(tmp_path.glob("data/blobs/values/*/*/*")))
        assert not files_holding(server.data_dir, b"left-42-behind")


async def test_an_upload_in_progress_is_not_taken_for_abandoned(tmp_path):
    store = open_blob_store(BlobSettings(data_dir=tmp_path))

    async def chunks():
        yield DATA
        await store.remove_abandoned_uploads()
        yield DATA

    assert await store.put("a/b", chunks()) == (await store.stat("a/b")).size == 2 * len(DATA)
