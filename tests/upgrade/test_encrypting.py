"""What version 0.1.0 stored in the clear is encrypted in the background, and nothing is lost on the way."""

import hashlib
import json
import random
import subprocess
import uuid

from sealrun.runner.v1.value_pb2 import File, Value
from sealrun_runner.values.layout import claim_plain_blob
from tests.runner.values.harness import connect, files_holding
from tests.support.server import eventually, refused, start_server
from tests.upgrade import contents
from tests.upgrade.keep import FOLDERS

SETTINGS = contents.SETTINGS | {"sweep_seconds": 0.1}
OLD_SECRETS = b"first-value-71c4 hunter-4471"  # An earlier version of a secret, and a connection's value.
PRINT = "console.log(await sim.files.readText(params.f))"


async def store_plainly(server, connection, id, content):
    """As that version did."""
    (server.data_dir / "blobs/values/v1/acme" / id).write_bytes(content)
    await connection.execute(
        "INSERT INTO runner.stored_values (tenant, id, is_file, name, content_type, url, size_bytes, sha256)"
        " VALUES ('acme', $1, true, 'old', 'text/plain', '', $2, $3)",
        *(id, len(content), hashlib.sha256(content).hexdigest()),
    )


async def test_plain_blobs_are_encrypted_across_a_kill_by_several_runners(tmp_path):
    subprocess.run(["tar", "-C", tmp_path, "-xpJf", FOLDERS / "0.1.0.tar.xz"], check=True)
    ids, blobs = json.loads((tmp_path / "ids.json").read_text()), tmp_path / "data/blobs/values"
    chance = random.Random(3)
    secret, damaged, switched, *others = (uuid.UUID(int=number).hex for number in range(1, 40))
    stored = {id: chance.randbytes(chance.choice([0, 5, 16_384, 1_500_000])) for id in others}
    stored |= {secret: OLD_SECRETS, damaged: b"precious", switched: b"left behind"}
    value = {id: Value(file=File(id=id)) for id in stored}

    with start_server(tmp_path / "data", workers=1, **SETTINGS) as server:
        acme, claims, rows = server.using(ids["token"]), await connect(server), await connect(server)
        eventually(lambda: not list(blobs.glob("v1/acme/*")))  # The fixture's own.
        await store_plainly(server, rows, switched, stored[switched])
        eventually(lambda: not list(blobs.glob("v1/acme/*")))

        # While the test holds their claims, they stay plain, and must serve all the same.
        await claims.execute("BEGIN")
        for id in (secret, damaged, *others):
            assert await claim_plain_blob(claims, "acme", id)
            await store_plainly(server, rows, id, stored[id])
        (blobs / "v1/acme" / damaged).write_bytes(b"precioux")
        assert acme.download(value[secret], offset=6, length=5) == b"value"
        assert acme.run(PRINT, inputs={"f": value[secret]}).stdout == "{{KEY}} ***\n"
        with refused("DATA_LOSS"):
            acme.download(value[damaged])

        # With its row locked, the runner stops between writing one's new blob and switching to it.
        await rows.execute("BEGIN")
        await rows.execute("SELECT FROM runner.stored_values WHERE id = $1 FOR UPDATE", others[5])
        await claims.close()
        eventually((blobs / "v2/acme" / others[5]).exists)
        # This one is as if it had been killed between the switch and removing the plain blob.
        marks = await connect(server)
        await marks.execute("UPDATE runner.stored_values SET has_plain_blob = true WHERE id = $1", switched)
        await marks.close()
        (blobs / "v1/acme" / switched).write_bytes(stored[switched])
        server.processes["runner"].process.kill()
        server.processes["runner"].process.wait()
        rows.terminate()
    assert (blobs / "v1/acme" / others[5]).exists()

    with start_server(tmp_path / "data", workers=2, **SETTINGS) as server:
        acme = server.using(ids["token"])
        for _ in range(2):  # While it goes on, and when it is done.
            for id in (secret, switched, *others):
                assert acme.download(value[id]) == stored[id]
                assert acme.call("GetValue", id=id).file.sha256 == hashlib.sha256(stored[id]).hexdigest()
            eventually(lambda: not list(blobs.glob("v1/*/*")))
        assert acme.download(Value(file=File(id=ids["file"]))) == contents.FILE
        assert list(map(json.loads, acme.call("ListTableRows", name="cities").rows_json)) == contents.ROWS
        with refused("DATA_LOSS"):
            acme.download(value[damaged])
        assert acme.download(value[damaged], length=7) == b"preciou"
        acme.call("DeleteSecret", name="KEY")
        assert acme.run(PRINT, inputs={"f": value[secret]}).stdout == "{{KEY}} ***\n"
    assert files_holding(blobs, OLD_SECRETS, contents.FILE, b"city") == []
