"""Makes the body of an async function from code that may be written as a module, or as one function.

`import a from "m"` becomes `const {"default":a}=await __sealrun_import("m",...)`, and moves to the top if
other statements stand before it, as it would in a module. `export` is dropped, and what it declares stays. A
tool that is one function gets a call with its inputs. Each replacement keeps its line ends, and many start
with a semicolon, so that the line before never continues into them.
"""

import json
import re
from dataclasses import dataclass, field

from sealrun_compiler.javascript.drafts import Change
from sealrun_compiler.javascript.names import require_calls
from sealrun_compiler.javascript.tree import SyntaxNode, Tree

_MODULE_WORDS = re.compile(r"\b(?:import|export|require)\b")
_IMPORT = re.compile(r"\bimport\b")
_ESCAPE = re.compile(r"\\(?:x([0-9a-fA-F]{2})|u([0-9a-fA-F]{4})|u\{0*([0-9a-fA-F]{1,5})\}|\n|(.))")
_NAMELESS = ("function_expression", "generator_function", "class")
# By way of `then`, so that a stack trace has no frame for the call.
_CALL = ";return(async()=>args)().then("


@dataclass
class Body:
    changes: list[Change] = field(default_factory=list)
    imports: set[str] = field(default_factory=set)
    needs_node: bool = False  # Whether it loads a module, which the isolate can't.
    is_called: bool = False  # Whether the code is one function, which is called with the inputs.


def make_body(text: str, *, calls_function: bool) -> Body:
    if not (calls_function or _MODULE_WORDS.search(text)):
        return Body()
    return _Rewriter(text).rewrite(calls_function)


def _unescaped(escape: re.Match[str]) -> str:
    digits = escape[1] or escape[2] or escape[3]
    return chr(int(digits, 16)).encode(errors="replace").decode() if digits else escape[4] or ""


def _is_function(node: SyntaxNode | None) -> bool:
    while node and node.type == "parenthesized_expression":
        node = next(node.parts(), None)
    return node is not None and node.type in ("arrow_function", "function_expression")


class _Rewriter:
    def __init__(self, text: str) -> None:
        self._text = text
        self._tree = Tree(text)
        self._body = Body()

    def rewrite(self, calls_function: bool) -> Body:
        top: int | None = None  # Where the first statement that an import must precede starts.
        hoisted: list[str] = []
        others: list[SyntaxNode] = []
        for statement in self._tree.root.parts():
            if statement.type in ("import_statement", "export_statement") and statement.field("source"):
                hoisted.append(self._import(statement, hoist=top is not None))
            elif statement.type == "export_statement" and not self._exported(statement):
                if not statement.raw.has_error:
                    self._replace(statement.start, statement.end, ";")
            elif statement.type != "empty_statement" and (others or not statement.is_directive):
                top = statement.start if top is None else top
                others.append(statement)
        if top is not None and any(hoisted):
            self._body.changes.append((top, top, ";" + "".join(hoisted)))
        is_called = calls_function and len(others) == 1 and self._call(others[0])
        self._body.is_called = is_called
        for statement in others:
            if statement.type == "export_statement":
                self._export(statement, is_called)
        self._dynamic_imports()
        for call in require_calls(self._tree, self._text):
            self._note_call(call)
        return self._body

    def _source(self, node: SyntaxNode) -> str:
        return node.text_in(self._text)

    def _replace(self, start: int, end: int, text: str) -> None:
        self._body.changes.append((start, end, text + "\n" * self._text.count("\n", start, end)))

    def _value(self, node: SyntaxNode) -> str:
        """What a string or a name spells."""
        source = self._source(node)
        return _ESCAPE.sub(_unescaped, source[1:-1] if node.type.endswith("string") else source)

    def _import(self, statement: SyntaxNode, *, hoist: bool) -> str:
        """Rewrite a static import, and return the declaration that must go at the top, if any."""
        source = statement.field("source")
        if source is None or statement.raw.has_error:
            return ""  # For V8 to refuse.
        self._body.needs_node = True
        self._body.imports.add(self._value(source))
        options = "void 0"
        whole = ""
        names = list[tuple[str, str]]()
        for part in statement.parts():
            if part.type == "import_attribute":
                options = f"{{with:{json.dumps(self._attributes(part))}}}"
            elif part.type == "import_clause":
                whole, names = self._clause(part)
        wanted = json.dumps([name for name, _ in names])
        load = f"__sealrun_import({json.dumps(self._value(source))},{options},{wanted})"
        in_place = ""
        if hoist:  # The call stays on its own line, which is the one to blame if it fails.
            name = f"__sealrun_load{statement.start}"
            in_place = f"async function {name}(){{return await {load}}}"
            load = f"{name}()"
        pattern = "{" + ",".join(f"{json.dumps(name)}:{local}" for name, local in names) + "}"
        declaration = f"const {whole or pattern}=await {load}" + (f",{pattern}={whole};" if whole else ";")
        self._replace(statement.start, statement.end, in_place or declaration)
        return declaration if hoist else ""

    def _attributes(self, attribute: SyntaxNode) -> dict[str, str]:
        pairs = [
            (each.field("key"), each.field("value")) for part in attribute.parts() for each in part.parts()
        ]
        return {self._value(key): self._value(value) for key, value in pairs if key and value}

    def _clause(self, clause: SyntaxNode) -> tuple[str, list[tuple[str, str]]]:
        """The variable for the whole module, and each export with its variable."""
        whole, names = "", []
        for part in clause.parts():
            if part.type == "identifier":
                names.append(("default", self._source(part)))
            elif part.type == "namespace_import":
                whole = self._source(next(part.parts()))
            else:
                for each in part.parts():
                    names.append(
                        (self._value(each.child(0)), self._source(each.child(len(each.raw_children) - 1)))
                    )
        return whole, names

    @staticmethod
    def _exported(statement: SyntaxNode) -> SyntaxNode | None:
        return statement.field("declaration") or statement.field("value")

    def _export(self, statement: SyntaxNode, is_called: bool) -> None:
        """Remove `export` or `export default`, and keep what follows as a declaration or an expression."""
        exported = self._exported(statement)
        if exported is None or statement.raw_children[0].type != "export":
            return
        is_value = exported.fills("value") and not is_called
        self._replace(statement.start, exported.start, ";0," if is_value else ";")
        # A nameless function or class is a declaration here, so the next line doesn't continue it.
        while exported.raw_children and exported.type not in _NAMELESS:
            exported = exported.child(0)
        if is_value and exported.raw_children:
            self._replace(exported.code_end, exported.code_end, ";")

    def _call(self, statement: SyntaxNode) -> bool:
        """If the statement is a function, call it."""
        node = self._exported(statement) if statement.type == "export_statement" else statement
        if node and node.type == "expression_statement":
            node = next(node.parts(), None)
        if node is None:
            return False
        if node.type == "function_declaration" or _is_function(node):
            self._replace(node.start, node.start, _CALL)
            self._replace(node.code_end, node.code_end, ");")
            return True
        if node.type in ("lexical_declaration", "variable_declaration"):
            declarators = list(node.parts())
            if len(declarators) == 1 and _is_function(declarators[0].field("value")):
                name = self._source(declarators[0].child(0))
                self._replace(node.code_end, node.code_end, f"{_CALL}{name});")
                return True
        return False

    def _dynamic_imports(self) -> None:
        """Rewrite `import(...)` and `import.meta`, except inside statements that were replaced whole."""
        # The earliest stretch comes last, so that each is popped when the search has passed it.
        removed = sorted(each[:2] for each in self._body.changes if each[0] < each[1])[::-1]
        for match in _IMPORT.finditer(self._text):
            while removed and removed[-1][1] <= match.start():
                removed.pop()
            word = self._tree.at(match.start())
            if word.type != "import" or (removed and removed[-1][0] <= match.start()):
                continue
            callee = word.parent if word.parent.type == "import" else word
            if word.parent.type == "meta_property":
                self._body.needs_node = True
                self._replace(word.parent.start, word.parent.end, "__sealrun_meta")
            elif callee.parent.type == "call_expression":
                self._replace(word.start, word.end, "__sealrun_import")
                self._note_call(callee.parent)

    def _note_call(self, call: SyntaxNode) -> None:
        """Note a call of `require` or `import`, and the module that it names if that is a literal."""
        self._body.needs_node = True
        arguments = call.field("arguments")
        first = next(arguments.parts(), None) if arguments else None
        is_literal = first is not None and first.type in ("string", "template_string")
        if first and is_literal and all(part.type != "template_substitution" for part in first.parts()):
            self._body.imports.add(self._value(first))
