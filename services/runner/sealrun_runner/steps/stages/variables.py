"""Gives each of a program's variables its value."""

import re
import sys
from collections.abc import Callable, Mapping

from sealrun.compiler.v1 import compiler_pb2 as pb
from sealrun_base.secret import Secret
from sealrun_runner.buffers.spool import off_loop_if_large
from sealrun_runner.jsontext.paths import NULL
from sealrun_runner.model.job import BoundValue, Content, Diagnostic, StepFailed
from sealrun_runner.model.runtimes import RUNTIMES, runtime_of
from sealrun_runner.values.nodes import Node
from sealrun_runner.values.staging import InputStager

_MAX_NULLS_EXAMINED = 20  # Each may cost a pass over its block.
# What Bash may be given where it evaluates text. Neither can hold a subscript or an expansion.
_SHAPES = {
    pb.FORM_NUMBER: (
        re.compile(rb"[ \t\n]*[+-]?(?:0[xX][0-9a-fA-F]+|[0-9]+(?:\.[0-9]+)?(?:[eE][+-]?[0-9]+)?)[ \t\n]*"),
        "NOT_A_NUMBER",
        "a number",
    ),
    pb.FORM_NAME: (re.compile(rb"[A-Za-z_][A-Za-z0-9_]*"), "NOT_A_NAME", "a variable's name"),
}


def _check_shape(binding: pb.Binding, content: Content) -> None:
    pattern, reason, needed = _SHAPES[binding.form]
    if not (isinstance(content, bytes) and pattern.fullmatch(content)):
        message = f"Bash evaluates the text here, so {binding.written} must be {needed}."
        raise StepFailed(Diagnostic(reason, message, line=binding.line, column=binding.column))


def _check_no_nul(binding: pb.Binding, content: Content) -> None:
    """Here, so that a test run finds it too. The guest checks a value that is too large to be at hand."""
    if isinstance(content, bytes) and b"\0" in content:
        message = f"{binding.written} holds a NUL character, which a Bash variable can't hold."
        raise StepFailed(Diagnostic("NUL_IN_VALUE", message, line=binding.line, column=binding.column))


def _bytes_to_parse(block: Node) -> int:
    if isinstance(block, bytes):
        return len(block)
    return sys.maxsize if isinstance(block, dict | list) else 0  # A tree's size isn't at hand.


async def _missing_field(binding: pb.Binding, block: Node, stager: InputStager) -> Diagnostic | None:
    explanation = await stager.explain_missing(block, binding.reference.path)
    if not explanation:
        return None
    message = f'{binding.written} is missing, so its text is "null". {explanation}'
    return Diagnostic("MISSING_FIELD", message, line=binding.line, column=binding.column)


async def bind_values(
    program: pb.Program,
    secrets: Mapping[str, Secret],
    blocks: Mapping[str, Node],
    inputs: Mapping[str, Node],
    stager: InputStager,
    warn: Callable[[Diagnostic], None],
) -> list[BoundValue]:
    """The places in what it raises, and in what it gives to `warn`, count in the code as written."""
    if not program.bindings:
        return []

    def select() -> list[tuple[Node, bool]]:
        return [
            (
                inputs[each.input]
                if each.HasField("input")
                else stager.select(blocks[each.reference.block], each.reference.path),
                each.form == pb.FORM_NATIVE,
            )
            for each in program.bindings
            if not each.HasField("secret")
        ]

    parsed = {each.reference.block for each in program.bindings if each.reference.path}
    wanted = await off_loop_if_large(sum(_bytes_to_parse(blocks[name]) for name in parsed), select)
    contents = iter(await stager.contents(wanted))
    values: list[BoundValue] = []
    nulls_examined = 0
    for each in program.bindings:
        content = secrets[each.secret].reveal().encode() if each.HasField("secret") else next(contents)
        is_native = each.form == pb.FORM_NATIVE
        # As an expression, null is how code learns that a field is absent. In text it is a slip.
        if content == NULL and each.reference.path and not is_native and nulls_examined < _MAX_NULLS_EXAMINED:
            nulls_examined += 1
            if fault := await _missing_field(each, blocks[each.reference.block], stager):
                warn(fault)
        if RUNTIMES[runtime_of(program)].values_are_c_strings:
            _check_no_nul(each, content)
        if each.form in _SHAPES:
            _check_shape(each, content)
        values.append(BoundValue(each.identifier, each.written, each.line, is_native, content))
    return values
