"""The client against a scripted server, for what a healthy real one never does."""

import contextlib
import hashlib
import io
import threading
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest

from sealrun import File, Log, RetryPolicy, Started, errors
from sealrun.runner.v1 import outcome_pb2, runner_pb2_grpc, value_service_pb2_grpc
from sealrun.runner.v1 import value_service_pb2 as values_pb
from sealrun.runner.v1.runner_pb2 import ExecuteResponse as Reply
from sealrun.runner.v1.value_pb2 import Table, Value
from sealrun_base import errors as theirs
from sealrun_base.rpc.status import to_status
from tests.clients.python.either import both_clients, done, inside, listed
from tests.clients.python.tls import make_certificate

pytestmark = both_clients

QUICK = RetryPolicy(attempts=3, first_delay=0.001)
AWAY = theirs.Unavailable("DRAINING", "Going away.")
STARTED = Reply(started={"run_id": "r1"})
SUCCEEDED = Reply(outcome={"status": outcome_pb2.STATUS_SUCCEEDED})
HANG = object()


class Scripted(runner_pb2_grpc.RunnerServiceServicer, value_service_pb2_grpc.ValueServiceServicer):
    """Answers each call with the next script: messages, and perhaps an error last."""

    def __init__(self, scripts):
        self.scripts, self.requests, self.ended = list(scripts), [], threading.Event()

    def play(self, request, context):
        self.requests.append(request)
        self.metadata = dict(context.invocation_metadata())
        context.add_callback(self.ended.set)
        for item in self.scripts.pop(0):
            if item is HANG:
                self.ended.wait(60)
            elif isinstance(item, theirs.ServiceError):
                code, message, trailers = to_status(item)
                context.set_trailing_metadata(trailers)
                context.abort(code, message)
            else:
                yield item

    def answer(self, request, context):
        return next(self.play(request, context))

    def UploadValue(self, parts, context):
        return self.answer(list(parts), context)

    Execute = DownloadValue = play
    GetTable = ListTables = DeleteTable = answer


@contextlib.asynccontextmanager
async def scripted(kind, *scripts, credentials=None, **options):
    fake, server = Scripted(scripts), grpc.server(ThreadPoolExecutor(2))
    runner_pb2_grpc.add_RunnerServiceServicer_to_server(fake, server)
    value_service_pb2_grpc.add_ValueServiceServicer_to_server(fake, server)
    listen = "127.0.0.1:0"
    port = server.add_secure_port(listen, credentials) if credentials else server.add_insecure_port(listen)
    server.start()
    try:
        address = f"{'https' if credentials else 'http'}://127.0.0.1:{port}"
        async with inside(kind(address, token="t0ken", retry=QUICK, **options)) as client:
            yield client, fake
    finally:
        server.stop(0).wait()


async def test_each_status_has_its_exception_with_the_details(kind):
    for sent in (theirs.ServiceError, *theirs.ServiceError.__subclasses__()):
        error = sent("WHY", "Because.", violations=[theirs.Violation("f", "bad")], metadata={"k": "v"})
        async with scripted(kind, [error]) as (client, _):
            with pytest.raises(errors.SealrunError) as caught:
                await done(client.tables.delete("t"))
        got = caught.value
        assert (got.code, got.reason, got.message) == (sent.code, "WHY", "Because.")
        assert (got.violations, got.metadata) == ((("f", "bad"),), {"k": "v"})


async def test_a_read_is_retried_only_for_a_passing_fault_and_not_for_ever(kind):
    busy = theirs.ResourceExhausted("QUEUE_FULL", "Busy.", retry_after=0.001)
    async with scripted(kind, [AWAY], [busy], [Table(name="t")], tenant="acme") as (client, fake):
        assert (await done(client.tables.get("t"))).name == "t"
        assert (fake.metadata["authorization"], fake.metadata["sealrun-tenant"]) == ("Bearer t0ken", "acme")
    for error, attempts in [
        (AWAY, 3),
        (theirs.ServiceError("INTERNAL", "Broke."), 1),
        (theirs.ResourceExhausted("QUOTA", "Full."), 1),
        (theirs.ResourceExhausted("ALLOWANCE", "Next month.", retry_after=86_400), 1),
    ]:
        async with scripted(kind, *[[error]] * 5) as (client, fake):
            with pytest.raises(errors.SealrunError, match=error.message):
                await done(client.tables.get("t"))
        assert len(fake.requests) == attempts


@pytest.mark.parametrize("ending", [[AWAY], []])
async def test_a_step_with_no_request_id_is_never_sent_twice(kind, ending):
    async with scripted(kind, [STARTED, *ending], [STARTED, SUCCEEDED]) as (client, fake):
        with pytest.raises(errors.Unavailable):
            await done(client.run("pay()"))
    assert len(fake.requests) == 1


async def test_a_retried_step_repeats_no_event_and_no_chunk(kind):
    first = [STARTED, Reply(stdout="one "), Reply(stdout="tw"), Reply(result_chunk=b'"\xc3'), AWAY]
    second = [STARTED, Reply(stdout="one"), Reply(stdout=" two"), Reply(), Reply(stderr="!")]
    second += [Reply(result_chunk=b'"\xc3'), Reply(result_chunk=b'\xa9"'), Reply(masked_result_chunk=b'"*"')]
    async with scripted(kind, first, [*second, SUCCEEDED]) as (client, fake):
        *events, outcome = await listed(client.stream("pay()", request_id="once"))
    logs = [Log("stdout", "one "), Log("stdout", "tw"), Log("stdout", "o"), Log("stderr", "!")]
    assert events == [Started("r1"), *logs]
    assert (outcome.stdout, outcome.stderr, outcome.result, outcome.masked_result) == (
        "one two",
        "!",
        "é",
        "*",
    )
    assert fake.requests[0] == fake.requests[1] and fake.requests[0].request_id == "once"


async def test_a_caller_that_gives_up_cancels_the_call(kind):
    async with scripted(kind, [STARTED, HANG]) as (client, fake):
        with pytest.raises(ZeroDivisionError):
            await done(client.run("", on_event=lambda event: 1 / 0))
        assert fake.ended.wait(30)


async def test_a_list_follows_its_pages(kind):
    first = values_pb.ListTablesResponse(tables=[Table(name="a")], next_page_token="more")
    async with scripted(kind, [first], [values_pb.ListTablesResponse(tables=[Table(name="b")])]) as (
        client,
        fake,
    ):
        assert [each.name for each in await listed(client.tables.list())] == ["a", "b"]
    assert fake.requests[1].page_token == "more"


async def test_a_download_resumes_and_replaces_a_file_only_when_intact(kind, tmp_path):
    def chunk(data):
        return values_pb.DownloadValueResponse(chunk=data)

    file, path = File(id="f", sha256=hashlib.sha256(b"abcd").hexdigest()), tmp_path / "out"
    async with scripted(kind, [chunk(b"ab"), AWAY], [chunk(b"cd")], [chunk(b"abXd")]) as (client, fake):
        await done(client.values.download(file, path))
        with pytest.raises(errors.DataLoss):
            await done(client.values.download(file, path))
    assert (fake.requests[1].offset, path.read_bytes(), list(tmp_path.iterdir())) == (2, b"abcd", [path])


async def test_an_upload_is_chunked_checksummed_and_sent_again_from_its_start(kind):
    content, seen = bytes(range(256)) * 10_000, []
    async with scripted(kind, [AWAY], [Value(file=File(id="f"))]) as (client, fake):
        assert (await done(client.values.upload_file(content, name="a", on_progress=seen.append))).id == "f"
    start, *chunks, finish = fake.requests[1]
    assert (start.start.file.name, len(chunks), seen[-1]) == ("a", 3, len(content))
    assert b"".join(each.chunk for each in chunks) == content
    assert finish.finish.sha256 == hashlib.sha256(content).hexdigest()


async def test_a_source_that_fails_raises_its_own_error_and_is_never_finished(kind):
    class Failing(io.BytesIO):
        def read(self, size):
            raise OSError("bad disk")

    async with scripted(kind, [theirs.InvalidArgument("CUT", "No finish.")]) as (client, fake):
        with pytest.raises(OSError, match="bad disk"):
            await done(client.values.upload_file(Failing(), name="a"))
    assert [each.WhichOneof("part") for each in fake.requests[0]] == ["start"]


async def test_tls_trusts_only_the_given_ca(kind, tmp_path):
    key, certificate = make_certificate()
    credentials = grpc.ssl_server_credentials([(key, certificate)])
    (tmp_path / "right.pem").write_bytes(certificate)
    (tmp_path / "wrong.pem").write_bytes(make_certificate()[1])
    script = [Table(name="t")]
    async with scripted(kind, script, credentials=credentials, ca_file=tmp_path / "right.pem") as (client, _):
        assert (await done(client.tables.get("t"))).name == "t"
    async with scripted(kind, script, credentials=credentials, ca_file=tmp_path / "wrong.pem") as (
        client,
        fake,
    ):
        with pytest.raises(errors.Unavailable, match=r"(?i)handshake|certificate"):
            await done(client.tables.get("t"))
    assert fake.requests == []


async def test_a_closed_client_says_so(kind):
    async with scripted(kind) as (client, _):
        other = client.for_tenant("acme")
    with pytest.raises(errors.ConfigurationError, match="closed"):
        await done(other.tables.get("t"))
