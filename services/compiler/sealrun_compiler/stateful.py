"""Translates a step of a stateful session, whose top-level names outlive it."""

from sealrun.compiler.v1 import compiler_pb2 as pb
from sealrun.type.v1 import code_pb2
from sealrun_compiler import javascript, python, shell
from sealrun_compiler.python import notebook
from sealrun_compiler.typos import report_typos
from sealrun_compiler.unit import Unit

# A later step may call the function or read the variable that these warn of.
_LONE_STEP_WARNINGS = frozenset({"NEVER_CALLED", "UNUSED_RESULT"})


def translate(unit: Unit) -> None:
    if unit.language == code_pb2.LANGUAGE_PYTHON:
        _translate_cell(unit)
        return
    if unit.language == code_pb2.LANGUAGE_SHELL:
        shell.translate(unit)
    else:
        javascript.translate(unit, is_stateful=True)
    report_typos(unit)


def response(unit: Unit) -> pb.CompileResponse:
    found = unit.response()
    kept = [each for each in found.diagnostics if each.reason not in _LONE_STEP_WARNINGS]
    del found.diagnostics[:]
    found.diagnostics.extend(kept)
    return found


def _translate_cell(unit: Unit) -> None:
    written = unit.code
    magics = notebook.find_magics(written)
    plain = notebook.plain_python(written, magics)
    # A magic takes its line as text and then runs it, so a value there would become code.
    in_magics = {mark for mark in unit.marks if plain[mark.start] != written[mark.start]}
    for mark in sorted(in_magics, key=lambda each: each.start):
        unit.note_placeholder(mark)
        if unit.is_known(mark):
            place = "part of a magic or a shell command (put it in `os.environ`, and read that there)"
            unit.report_misplaced(mark, place)
    unit.marks = [mark for mark in unit.marks if mark not in in_magics]
    unit.code = plain
    try:
        python.translate(unit)
        report_typos(unit)
    finally:
        unit.code = written
    uses = unit.package_uses
    for module in notebook.imports_under_magic(written):
        unit.imports.add(module)
        uses.add_module(module, is_optional=False)
    provided = notebook.provided_modules(written, magics)
    unit.imports -= provided
    uses.modules = {path for path in uses.modules if path.partition(".")[0] not in provided}
    for start, end in magics:  # A package's name may differ from its module's, which only the builder knows.
        uses.note_pip_install(written[start:end].lstrip("!%").split())
    unit.reaches_all_secrets |= any("environmentVariables" in written[start:end] for start, end in magics)
