"""What is kept of a request lets nobody test a guess at a secret in its inputs."""

import hashlib

from sealrun.runner.v1.step_pb2 import Step
from tests.runner.values.harness import sql
from tests.support.server import refused, step


async def test_a_digest_is_encrypted_and_a_plain_one_still_matches(server, tenant):
    fields = step("return Math.random()", inputs={"pin": "482133"})
    plain = hashlib.sha256(Step(**fields).SerializeToString(deterministic=True)).digest()
    first = tenant.call("Run", step=fields, request_id="once").outcome.run_id
    (row,) = await sql(server, "SELECT digest FROM runner.requests WHERE tenant = $1", tenant.tenant)
    assert plain not in row["digest"]

    tenant.call("RotateTenantKey")
    for digest in (row["digest"], plain):
        await sql(server, "UPDATE runner.requests SET digest = $2 WHERE tenant = $1", tenant.tenant, digest)
        assert tenant.call("Run", step=fields, request_id="once").outcome.run_id == first
        with refused("INVALID_ARGUMENT", "REQUEST_ID_REUSED"):
            tenant.run("return Math.random()", inputs={"pin": "482134"}, request_id="once")
