"""CompilerService over real gRPC, with its real worker processes."""

import asyncio
import contextlib
import os
import signal
from pathlib import Path

import grpc
import pytest

from sealrun.compiler.v1 import compiler_pb2 as pb
from sealrun.compiler.v1.compiler_pb2_grpc import CompilerServiceStub
from sealrun.type.v1 import code_pb2
from sealrun_base.identity import Principal, Scope
from sealrun_base.rpc.server import serving
from sealrun_compiler.main import CompilerSettings, open_compiler

# sucrase tries each `<` as the start of type arguments, and backtracks.
SLOW = {"language": code_pb2.LANGUAGE_TYPESCRIPT, "code": "<T>(a = " * 60 + "1" + ")" * 60}


@contextlib.asynccontextmanager
async def compiler(**settings):
    async def authenticate(_):
        return Principal("test", "default", frozenset({Scope.RUN}))

    async with (
        open_compiler(CompilerSettings(**settings)) as servicers,
        serving(servicers, authenticate) as address,
        grpc.aio.insecure_channel(address) as channel,
    ):
        stub = CompilerServiceStub(channel)

        async def call(**fields):
            metadata = [("authorization", "Bearer test")]
            return await stub.Compile(pb.CompileRequest(**fields), metadata=metadata, timeout=120)

        yield call


@pytest.fixture(scope="module")
async def call():
    async with compiler() as call:
        yield call


def workers():
    """This process's own children that compile."""
    children = " ".join(each.read_text() for each in Path("/proc/self/task").glob("*/children")).split()
    return {int(pid) for pid in children if b"sealrun_compiler" in Path(f"/proc/{pid}/cmdline").read_bytes()}


async def test_it_tells_what_the_code_uses(call):
    response = await call(
        code="import a from 'a'\nreturn [{{K}}, {{city}}, <getorders.rows[0]>, '{{NO}}']",
        secret_names=["K", "UNUSED"],
        input_names=["city"],
        block_names=["Get Orders"],
    )
    assert (response.secrets, response.inputs, response.imports) == (["K"], ["city"], ["a"])
    assert response.placeholders == ["K", "NO", "city"]
    assert list(response.references) == [pb.Reference(block="Get Orders", path=["rows", "0"])]
    assert [(each.severity, each.line, each.column) for each in response.diagnostics] == [
        (pb.SEVERITY_WARNING, 2, 48)
    ]
    assert response.program.runtime == pb.RUNTIME_NODE


async def test_a_syntax_error_is_a_diagnostic(call):
    response = await call(code="let a: number\nlet b = ;", language=code_pb2.LANGUAGE_TYPESCRIPT)
    assert [(each.severity, each.line, each.column) for each in response.diagnostics] == [
        (pb.SEVERITY_ERROR, 2, 9)
    ]


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"code": "x" * (2**20 + 1)}, "over the limit"),
        ({"block_names": ["My Block", "myblock"]}, "differ only in case or spaces"),
        ({"dialect": code_pb2.DIALECT_SCRIPT}, "DIALECT_FUNCTION or DIALECT_TOOL"),
        ({"language": 99}, "no language"),
        ({"secret_names": ["A"] * 10_001}, "10,001 names"),
    ],
)
async def test_a_bad_request_names_its_cause(call, fields, cause):
    with pytest.raises(grpc.aio.AioRpcError) as raised:
        await call(**fields)
    assert raised.value.code() == grpc.StatusCode.INVALID_ARGUMENT
    assert cause in raised.value.details()


async def test_each_of_many_callers_gets_its_own_answer(call):
    responses = await asyncio.gather(*(call(code=f"return {n}") for n in range(50)))
    assert [each.program.source for each in responses] == [f"return {n}" for n in range(50)]


async def test_slow_code_fails_alone():
    async with compiler(compiler_timeout_seconds=3, compiler_workers=1) as call:
        slow, quick = await asyncio.gather(call(**SLOW), call(code="return 1"))
    assert [each.reason for each in slow.diagnostics] == ["COMPILER_TIMED_OUT"]
    assert quick.program.source == "return 1"


async def test_a_full_queue_refuses_at_once():
    async with compiler(compiler_queue_size=1, compiler_workers=1) as call:
        outcomes = await asyncio.gather(*(call(code="1") for _ in range(20)), return_exceptions=True)
    codes = {each.code() if isinstance(each, Exception) else grpc.StatusCode.OK for each in outcomes}
    assert codes == {grpc.StatusCode.OK, grpc.StatusCode.RESOURCE_EXHAUSTED}


async def test_a_dead_worker_is_replaced_and_none_outlives_the_service():
    others = workers()
    async with compiler(compiler_workers=1) as call:
        await call(code="1")
        (worker,) = workers() - others
        os.kill(worker, signal.SIGKILL)
        while Path(f"/proc/{worker}").exists():
            await asyncio.sleep(0.05)
        assert (await call(code="2")).program.source == "2"
    assert not workers() - others
