"""The front end for JavaScript and TypeScript.

Four passes each rewrite the text of the one before, and keep its line numbers. `drafts` maps places back
through them.

1. `values` puts variables in the place of marks, where `locating` finds them to be values.
2. `typescript` removes types.
3. `body` turns a module, or a tool's one function, into the body of an async function.
4. `tracking` makes that body report its unfinished work.

`routing` then chooses between the isolate and Node, `names` says whether all secrets are reachable, and
`uncalled` warns of an entry point that nothing calls. tree-sitter (`tree`) says what each piece of text is;
only V8 (`engine`) and, for types, sucrase say whether the code is valid.
"""

import contextlib
import re

from sealrun.compiler.v1 import compiler_pb2 as pb
from sealrun.type.v1 import code_pb2
from sealrun_compiler.javascript import engine, names, stateful, typescript
from sealrun_compiler.javascript.body import make_body
from sealrun_compiler.javascript.drafts import CodeError, Draft
from sealrun_compiler.javascript.routing import needs_node
from sealrun_compiler.javascript.tracking import track_work
from sealrun_compiler.javascript.uncalled import find_uncalled
from sealrun_compiler.javascript.values import Binder
from sealrun_compiler.unit import Unit


def translate(unit: Unit, *, is_stateful: bool = False) -> None:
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
        if is_stateful:
            draft = draft.revised(stateful.enclose_object(draft.text))
        if is_stateful and is_typed:
            draft = draft.revised(stateful.keep_unused_imports(draft.text))
        if is_typed and is_tool:
            draft = typescript.enclose_nameless_function(draft)
        if is_typed:
            draft = typescript.strip_types(draft)
            draft = draft.revised(binder.restore_enums(draft.text))
        body = make_body(draft.text, calls_function=is_tool)
        unit.imports = body.imports
        module = draft
        draft = draft.revised(body.changes)
        engine.check_syntax(draft.text)
        if is_stateful:
            draft = draft.revised(stateful.keep_names(draft.text))
    except CodeError as error:
        written = {**binder.written, "__sealrun_import": "import", "__sealrun_meta": "import.meta"}
        message = re.sub(r"\w+", lambda word: written.get(word[0], word[0]), error.message)
        unit.error(error.reason, message, min(draft.written_offset(error.offset), len(unit.code.rstrip())))
        return
    on_node = is_stateful or body.needs_node or needs_node(draft.text, unit.inputs if is_tool else ())
    unit.runtime = pb.RUNTIME_NODE if on_node else pb.RUNTIME_ISOLATE
    if not body.is_called and (uncalled := find_uncalled(module.text)):
        message, offset = uncalled
        unit.warn("NEVER_CALLED", message, module.written_offset(offset))
    unit.reaches_all_secrets = names.reaches_secrets(draft.text)
    draft = _tracked(draft)
    unit.transpiled = draft.text + binder.helpers()
    unit.transpiled_edits = draft.edits()


def _tracked(draft: Draft) -> Draft:
    """Valid code is never refused for our own additions, even where tree-sitter has misread it."""
    for nests_bodies in (False, True):
        tracked = draft.revised(track_work(draft.text, nests_bodies=nests_bodies))
        if tracked is draft:
            break
        with contextlib.suppress(CodeError, RecursionError):
            engine.check_syntax(tracked.text)
            return tracked
    return draft
