"""Gives each of a program's variables its value."""

import re
from collections.abc import Mapping

from sealrun.compiler.v1 import compiler_pb2 as pb
from sealrun_common.secret import Secret
from sealrun_runner.job import BoundValue, Content, Fault, StepFailed
from sealrun_runner.values.supply import Supply
from sealrun_runner.values.tree import Node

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
        raise StepFailed(Fault(reason, message, line=binding.line, column=binding.column))


async def bind_values(
    program: pb.Program,
    secrets: Mapping[str, Secret],
    blocks: Mapping[str, Node],
    inputs: Mapping[str, Node],
    supply: Supply,
) -> list[BoundValue]:
    if not program.bindings:
        return []
    wanted = [
        (
            inputs[each.input]
            if each.HasField("input")
            else supply.select(blocks[each.reference.block], each.reference.path),
            each.form == pb.FORM_NATIVE,
        )
        for each in program.bindings
        if not each.HasField("secret")
    ]
    contents, values = iter(await supply.contents(wanted)), []
    for each in program.bindings:
        content = secrets[each.secret].reveal().encode() if each.HasField("secret") else next(contents)
        if each.form in _SHAPES:
            _check_shape(each, content)
        values.append(
            BoundValue(each.identifier, each.written, each.line, each.form == pb.FORM_NATIVE, content)
        )
    return values
