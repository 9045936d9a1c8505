"""`make test-s3`: the blob store's tests and a build, on a real S3 server. Not in `make test`."""

import pytest

from sealrun_base.blobs import BlobSettings, open_blob_store
from sealrun_base.errors import Unavailable
from tests.builder.harness import running_builder
from tests.libs.test_blobs import (  # noqa: F401 (they run here with this file's `store`)
    read,
    test_a_broken_put_leaves_nothing_and_keeps_its_error,
    test_a_cancelled_put_leaves_nothing,
    test_a_streamed_blob_comes_back,
    test_list_and_delete,
    test_ranges,
)
from tests.support.s3 import running_s3
from tests.support.server import start_server


@pytest.fixture(scope="module")
def s3(tmp_path_factory):
    with running_s3(tmp_path_factory.mktemp("s3")) as server:
        yield server


@pytest.fixture
def store(s3):
    return open_blob_store(BlobSettings(**s3.new_bucket()))


@pytest.mark.parametrize(
    ("change", "complaint"),
    [
        ({"blob_secret_access_key": "wrong"}, "credentials"),
        ({"blob_url": "s3://absent"}, "bucket doesn't exist"),
    ],
)
async def test_wrong_settings_are_named(s3, change, complaint):
    with pytest.raises(Unavailable, match=complaint):
        await read(open_blob_store(BlobSettings(**s3.new_bucket() | change)), "a")


async def test_an_image_reaches_another_machine_through_the_bucket(store, database_url, tmp_path, registry):
    registry.add_wheel("leaf")
    async with running_builder(database_url, tmp_path / "one", blobs=store, **registry.settings) as builder:
        image = await builder.ready("s", dependencies=["leaf"])
    async with running_builder(database_url, tmp_path / "other", blobs=store, **registry.settings) as builder:
        assert await builder.python_versions(image, "leaf") == ["1.0"]
        assert len(await builder.stored_layers()) == 1


def test_values_go_through_a_step_by_way_of_the_bucket(s3, tmp_path):
    content = bytes(range(256)) * 50_000  # Several parts.
    with start_server(tmp_path / "data", **s3.new_bucket()) as server:
        file = server.upload(content, "big.bin")
        copied = server.run('cp "$INPUT_BIG" "$STEP_OUT/"', "shell", "script", inputs={"big": file})
        assert server.download(copied.outcome.files[0].value) == content
        chunk = "return sim.files.readTextChunk(params.big, {offset: 256 * 40_000 + 65, length: 3})"
        assert server.run(chunk, inputs={"big": file}).result == "ABC"
        stored = server.run("return {rows: [{id: 7}]}", store_result=True).outcome.result
        assert server.run("return <a.rows[0].id>", blocks={"a": stored}).result == 7
        assert not list(server.data_dir.glob("blobs/values"))
