"""Finds the syntax node of each mark, by parsing the code with a stand-in of the same length for each.

The hard case is `<a.b>` outside a string: it is a reference in `x = <a.b>`, but the language's own syntax in
`i <a.b> c` and `List<a.b>`. It is a value only where an expression can start, and if no operand follows it.
"""

import re
from collections.abc import Collection, Sequence

from sealrun_compiler.javascript.tree import COMMENTS, SyntaxNode, Tree, literal_around
from sealrun_compiler.marks import Mark, Reference

_MOST_PARSES = 4
_KEYWORDS = frozenset(
    [
        "await",
        "case",
        "default",
        "delete",
        "do",
        "else",
        "extends",
        "in",
        "instanceof",
        "new",
        "of",
        "return",
        "throw",
        "typeof",
        "void",
        "yield",
    ]
)
_ENDS_OPERAND = frozenset({"]", ".", "?.", '"', "'", "`"})
_HEADED = ("if_statement", "while_statement", "do_statement", "with_statement")
_WORD_BEFORE = re.compile(r"([\w$]+|\])[ \t]*\Z")
# No value is followed by one of these, but a comparison, a cast and a list of type parameters are.
_OPERAND = re.compile(r"""[ \t]*+(?!(?:in|instanceof|as|satisfies)(?![\w$]))(?:[\w$({"'`~]|!\w)""")
_REST_OF_SHIFT = re.compile(r">|=(?!=)")
_AFTER_VALUE = re.compile(r"\[|\s*+(?:\.(?!\d)|[?&|*%^]|!=|==)|\s++[=<>]")


def _is_syntax(text: str, mark: Reference) -> bool:
    """Whether what follows shows that `<` and `>` are the language's own."""
    is_shift = text[mark.start - 1 : mark.start] == "<" and _REST_OF_SHIFT.match(text, mark.end)
    return bool(is_shift or _OPERAND.match(text, mark.end))


def _looks_like_syntax(text: str, mark: Reference) -> bool:
    """A first guess from the text alone, before there is a tree."""
    word = _WORD_BEFORE.search(text[max(0, mark.start - 16) : mark.start])
    return (word is not None and word[1] not in _KEYWORDS) or _is_syntax(text, mark)


def _expression_can_follow(token: SyntaxNode) -> bool:
    """Whether an operand, and not an operator, is expected after this token."""
    owner = token.parent
    if token.type == ")":
        is_head = owner.type == "parenthesized_expression" and owner.parent.type in _HEADED
        return is_head or owner.type in ("for_statement", "for_in_statement")
    if token.type == "}":
        is_block = owner.type in ("statement_block", "class_body", "switch_body")
        return is_block and owner.parent.type not in ("function_expression", "generator_function", "class")
    if token.type in ("++", "--"):
        before = token.token_before()
        return before is None or (before.type not in ("++", "--") and _expression_can_follow(before))
    if token.type in _KEYWORDS:
        return True
    return not (token.type[0].isalpha() or token.type in _ENDS_OPERAND or owner.type == "regex")


def _is_value(text: str, mark: Reference, tree: Tree) -> bool:
    if _is_syntax(text, mark):
        return False
    first = tree.at(mark.start)
    token = (
        first if first.start == mark.start and not first.raw_children else tree.at(mark.start + 1)
    ).token_before()
    if token is None or _expression_can_follow(token):
        return True
    # A statement may start a line with no semicolon before it.
    return text.find("\n", token.end, mark.start) >= 0 and bool(_AFTER_VALUE.match(text, mark.end))


def _with_stand_ins(text: str, marks: Sequence[Mark], syntax: Collection[int], is_typed: bool) -> str:
    """A value becomes a name. `syntax` has the starts of the marks that keep their angle brackets."""
    parts: list[str] = []
    done = 0
    for mark in marks:
        name = "_" * (mark.end - mark.start - 2)
        if mark.start not in syntax:
            stand_in = f" {name} "
        elif is_typed or text[mark.start - 1 : mark.start] == "<":
            stand_in = f"<{name}>"
        else:
            stand_in = f"|{name}>"  # If the guess is wrong, `<` would open JSX and swallow what follows.
        parts += (text[done : mark.start], stand_in)
        done = mark.end
    return "".join([*parts, text[done:]])


def locate(text: str, marks: Sequence[Mark], is_typed: bool) -> list[tuple[Mark, SyntaxNode]]:
    """Each mark with its token, less those in comments and those that are the language's own syntax.

    Whether `<a.b>` is a value decides how the code parses, and the reverse. So guess, and parse
    again if the tree shows a guess to be wrong.
    """
    syntax = {mark.start for mark in marks if isinstance(mark, Reference) and _looks_like_syntax(text, mark)}
    for _ in range(_MOST_PARSES):
        tree = Tree(_with_stand_ins(text, marks, syntax, is_typed), is_typed)
        found: list[tuple[Mark, SyntaxNode]] = []
        wrong: set[int] = set()
        for mark in marks:
            node = tree.at(mark.start + 1)
            if node.type in COMMENTS:
                continue
            if isinstance(mark, Reference) and not literal_around(node):
                is_value = _is_value(text, mark, tree)
                if is_value == (mark.start in syntax):
                    wrong.add(mark.start)
                if not is_value:
                    continue
            found.append((mark, node))
        if not wrong:
            break
        syntax ^= wrong
    return found
