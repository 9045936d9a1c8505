"""Which JavaScript needs Node, and which defines an entry point that nothing calls."""

import pytest

from sealrun.compiler.v1 import compiler_pb2 as pb
from sealrun.type.v1 import code_pb2
from sealrun_base.settings import CodeLimits
from sealrun_compiler.compile import compile_code


def compiled(code, **fields):
    return compile_code(pb.CompileRequest(code=code, **fields), CodeLimits())


@pytest.mark.parametrize(
    "code",
    [
        "return process.env.A",
        "return typeof process.env",
        "return globalThis.process?.pid",
        "return globalThis['process']",
        "const { process: p } = globalThis",
        "function f(process) {} return { process }",
        "return `${__dirname}/a`",
        "const load = require; load('fs')",
        "new MessageChannel()",
        "performance.mark('a')",
        "await crypto.subtle.encrypt(a, b, c)",
        "const { subtle } = crypto",
        "URL.createObjectURL(blob)",
    ],
)
def test_what_only_node_has_brings_node(code):
    assert compiled(code).program.runtime == pb.RUNTIME_NODE


@pytest.mark.parametrize(
    "code",
    [
        "return [typeof process, typeof (require), typeof globalThis.process]",
        "// process\nreturn ['process.env', a.process, { process: 1, subtle: 2 }, 'subtle']",
        "function process(module) { return module } return process(1)",
        "const { performance } = params; return performance",
        "return [performance.now(), Buffer.from('a'), await crypto.subtle.digest('SHA-1', a)]",
        "await crypto.subtle.importKey('raw', encode(key), { name: 'HMAC', hash }, false, ['sign'])",
    ],
)
def test_the_rest_stays_in_the_isolate(code):
    assert compiled(code).program.runtime == pb.RUNTIME_ISOLATE


def test_a_tools_input_is_no_global():
    response = compiled("return process", dialect=code_pb2.DIALECT_TOOL, input_names=["process"])
    assert response.program.runtime == pb.RUNTIME_ISOLATE


@pytest.mark.parametrize(
    ("code", "warns"),
    [
        ("async function main() {}", True),
        ("export default async function () {}", True),
        ("const run = () => 1; export default run", True),
        ("exports.handler = async () => 1", True),
        ("function main() {} main()", False),
        ("const main = () => 1; setTimeout(main)", False),
        ("exports.handler = () => 1; exports.handler()", False),
        ("function main() {} return 1", False),
        ("export default { a: 1 }", False),
    ],
)
def test_an_entry_point_that_nothing_calls_warns(code, warns):
    assert [each.reason for each in compiled(code).diagnostics] == ["NEVER_CALLED"] * warns
