"""Keeps a bound value's braces and percent signs from becoming fields of a format string.

Where the compiler sees that a literal is only ever a template, the value goes in escaped. Any other literal
has the value as it is, and may still reach `format` or `%`, through a function or a dict. So the code is made
to look each template up among those literals first. That is done only if some value holds such a character.
"""

import ast

_SPECIAL = {"f": "{}", "p": "%", "d": "$"}  # By the letter of a slot in such a template.
# Among the builtins: dicts from a literal to its escaped form.
LOOK_UPS = {"f": "__sr_format_templates__", "p": "__sr_percent_templates__"}


def escape(text: str, letter: str) -> str:
    for character in _SPECIAL.get(letter, ""):
        text = text.replace(character, character * 2)
    return text


def look_up_templates(module: ast.Module, letter: str) -> None:
    for node in list(ast.walk(module)):
        match node:
            case ast.Call(func=ast.Attribute(attr="format" | "format_map") as method) if letter == "f":
                method.value = _looked_up(method.value, letter)
            case ast.BinOp(op=ast.Mod()) if letter == "p":
                node.left = _looked_up(node.left, letter)


def _looked_up(template: ast.expr, letter: str) -> ast.expr:
    source = f"lambda text: {LOOK_UPS[letter]}.get(text, text) if text.__class__ is ''.__class__ else text"
    function = ast.parse(source, mode="eval").body
    for node in ast.walk(function):
        ast.copy_location(node, template)
    return ast.copy_location(ast.Call(function, [template], []), template)
