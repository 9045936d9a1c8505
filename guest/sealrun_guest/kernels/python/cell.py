"""One step's code as a notebook's cell: with IPython's syntax, and values that later steps leave alone."""

# Much of IPython has no annotations.
# mypy: allow-untyped-calls

import ast
import re
from collections.abc import Iterator
from types import CodeType
from typing import Any

from IPython.core.inputtransformer2 import TransformerManager

from ... import wire
from ...python import returns, templates
from ...python.program import Program
from .notebook import Notebook

LAST_EXPRESSION = "last"  # Its key in `return_state`.
_LEADING_BLANK_LINES = re.compile(r"(?:[ \t]*\n)*")
_INDENT = re.compile(r"(?:[ \t]*\n)*([ \t]*)")


class LineKeepingTransformer(TransformerManager):
    """IPython joins a command that goes on over several lines, which would renumber the lines below."""

    def do_one_token_transform(self, lines: list[str]) -> tuple[bool, list[str]]:
        is_changed, changed = super().do_one_token_transform(lines)
        if missing := len(lines) - len(changed):
            joined = next(index for index, line in enumerate(changed) if line != lines[index])
            changed[joined + 1 : joined + 1] = ["\n"] * missing
        return is_changed, changed


def _without_indent(code: str, indent: str) -> str:
    return re.sub(f"(?m)^{indent}", "", code) if indent else code


def _as_python(source: str, notebook: Notebook, identifiers: list[str]) -> str:
    """The code with calls in the place of magics and shell commands."""
    python: str
    if not identifiers:
        python = notebook.transform_cell(source)
    else:
        python = notebook.input_transformer_manager.transform_cell(source)
        # A magic takes its line as a string and then runs it, so a value that was put there would be code.
        # The compiler refuses that, and this holds even where it reads the code otherwise than IPython does.
        kept = set(python.split("\n"))
        for line in source.split("\n"):
            if line not in kept and any(identifier in line for identifier in identifiers):
                raise SyntaxError("A placeholder or a reference can't be part of a magic or a shell command")
    blank: str = _LEADING_BLANK_LINES.findall(source)[0]
    return "\n" * blank.count("\n") + python.lstrip("\n")


def _names_in(code: CodeType) -> Iterator[str]:
    """The global names that the code's functions and classes read."""
    for each in code.co_consts:
        if isinstance(each, CodeType):
            yield from each.co_names
            yield from _names_in(each)


class Cell(Program):
    how_to_add_a_package = "install that with `!pip install`, or list it in the session's `dependencies`"

    def __init__(self, job: wire.GuestJob, number: int) -> None:
        super().__init__(job)
        self.filename = f"<step {number}>"
        self._number = number
        self.indent = _INDENT.findall(self._source)[0]  # A notebook ignores what all the lines start with.
        self._source = _without_indent(self._source, self.indent)
        self._written = _without_indent(self._written, self.indent)
        self._passing: set[str] = set()

    def prepare(self, job: wire.GuestJob, notebook: Notebook, supplied: dict[str, object]) -> CodeType:
        """Compile the code, and put its values into the notebook. `supplied` are names of the dialect's."""
        self.publish_lines()
        identifiers = [each["identifier"] for each in job.header["values"]]
        self._source = _as_python(self._source, notebook, identifiers)
        assert notebook.history_manager is not None
        notebook.history_manager.store_inputs(self._number, self._source, self._written)
        self.bind(job)
        module = notebook.transform_ast(self.tree())
        for letter, literals in self._templates.items():
            self.variables[templates.LOOK_UPS[letter]] = literals
            templates.look_up_templates(module, letter)
        _keep_last_expression(module)
        if self.mentions("return"):
            returns.allow_return(module)
        own = self._rename_values(module, supplied)
        with notebook.compile.extra_flags(ast.PyCF_ALLOW_TOP_LEVEL_AWAIT):
            code: CodeType = notebook.compile(module, self.filename, "exec")
        self._passing = set(own) - set(_names_in(code))
        notebook.push(own, interactive=False)
        return code

    def _rename_values(self, module: ast.Module, supplied: dict[str, object]) -> dict[str, object]:
        """Give each value a name that no other step uses, so that a function keeps what it was bound with."""
        nodes = list(ast.walk(module))
        declared = {name for node in nodes for name in _declared_by(node)} if supplied else set()
        values = self.variables | {name: each for name, each in supplied.items() if name not in declared}
        own = {}
        for node in nodes:
            if isinstance(node, ast.Name) and node.id in values:
                name = f"__step{self._number}_{node.id}__"
                own[name] = values[node.id]
                node.id = name
        return own

    def release(self, notebook: Notebook) -> None:
        """Let go of the values that no function of the step's can read."""
        for name in self._passing:
            notebook.user_ns.pop(name, None)
            notebook.user_ns_hidden.pop(name, None)
        self.return_state.clear()


def _declared_by(node: Any) -> list[str]:
    """The names that a node binds, in whichever scope."""
    if isinstance(node, ast.Name):
        return [] if isinstance(node.ctx, ast.Load) else [node.id]
    return [name for field in ("name", "asname", "arg", "rest") if (name := getattr(node, field, None))]


def _keep_last_expression(module: ast.Module) -> None:
    if module.body and isinstance(last := module.body[-1], ast.Expr):
        state = ast.Name(returns.STATE, ast.Load())
        target = ast.Subscript(state, ast.Constant(LAST_EXPRESSION), ast.Store())
        module.body[-1] = ast.fix_missing_locations(ast.copy_location(ast.Assign([target], last.value), last))
