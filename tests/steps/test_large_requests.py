"""Requests are parsed only once their caller is known, and large inputs reach the step in pieces."""

import grpc
import pytest

from sealrun.runner.v1.runner_pb2 import RunResponse


def test_bytes_that_are_no_request_are_refused_by_name_and_only_after_the_token(server):
    with grpc.insecure_channel(server.address) as channel:
        run = channel.unary_unary("/sealrun.runner.v1.RunnerService/Run", None, RunResponse.FromString)
        with pytest.raises(grpc.RpcError) as unknown:
            run(b"not a message")
        with pytest.raises(grpc.RpcError) as known:
            run(b"not a message", metadata=server.metadata)
    assert unknown.value.code() == grpc.StatusCode.UNAUTHENTICATED
    assert known.value.code() == grpc.StatusCode.INVALID_ARGUMENT
    assert "RunRequest" in known.value.details()


@pytest.mark.parametrize(
    ("language", "code"),
    [
        ("javascript", "return [params.a, params.b === 'é€'.repeat(500000), params.c, params.d.length]"),
        ("python", "return [params['a'], params['b'] == 'é€' * 500000, params['c'], len(params['d'])]"),
    ],
)
def test_large_inputs_between_small_ones_arrive_whole(server, language, code):
    inputs = {"a": 1, "b": "é€" * 500_000, "c": {"k": None}, "d": list(range(300_000))}
    assert server.run(code, language, inputs=inputs).result == [1, True, {"k": None}, 300_000]
