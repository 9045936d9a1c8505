"""The front end for JavaScript and TypeScript.

Three passes each rewrite the text of the one before, and keep its line numbers: values become
variables, types go, and a module becomes the body of an async function. tree-sitter says what each
piece of text is; only V8 (and, for types, sucrase) says whether the code is valid.
"""

import re

from sealrun.compiler.v1 import compiler_pb2 as pb
from sealrun.type.v1 import code_pb2
from sealrun_compiler.javascript import engine, names, typescript
from sealrun_compiler.javascript.body import make_body
from sealrun_compiler.javascript.drafts import CodeFault, Draft
from sealrun_compiler.javascript.values import Binder
from sealrun_compiler.unit import Unit


def translate(unit: Unit) -> None:
    is_typed = unit.language == code_pb2.LANGUAGE_TYPESCRIPT
    is_tool = unit.dialect == code_pb2.DIALECT_TOOL
    unit.reaches_all_secrets = names.mentions_secrets(unit.code)  # Stands if the code has errors.
    draft = Draft(unit.code)
    if unit.code.startswith("#!"):
        draft = draft.revised([(0, 2, "//")])
    binder = Binder(unit, draft.text, is_typed)
    draft = draft.revised(binder.bind())
    if unit.failed:
        return
    try:
        if is_typed and is_tool:
            draft = typescript.enclose_nameless_function(draft)
        if is_typed:
            draft = typescript.strip_types(draft)
        body = make_body(draft.text, calls_function=is_tool)
        unit.imports = body.imports
        unit.runtime = pb.RUNTIME_NODE if body.needs_node else pb.RUNTIME_ISOLATE
        draft = draft.revised(body.changes)
        engine.check_syntax(draft.text)
    except CodeFault as fault:
        written = {**binder.written, "__sealrun_import": "import", "__sealrun_meta": "import.meta"}
        message = re.sub(r"\w+", lambda word: written.get(word[0], word[0]), fault.message)
        unit.error(fault.reason, message, min(draft.written_offset(fault.offset), len(unit.code.rstrip())))
        return
    unit.reaches_all_secrets = names.reaches_secrets(draft.text)
    unit.transpiled = draft.text + binder.helpers()
    unit.transpiled_edits = draft.edits()
