"""Reads the syntax of Pythons newer than the server's, by rewriting it into that of 3.11.

The tree is only surveyed, never run: the guest parses the code as written, and its Python has the last word.
So the rewriting keeps what the survey looks at (names, literals and lines) and may drop the rest.

    f"{a["b"]}", t"{a}"         an f-string whose fields are parsed apart, and then put into its tree
    def f[T](), class C[T]      without the type parameters
    type X[T] = ...             an assignment
    except A, B:                with parentheses
"""

import ast
import keyword
import re

_TOKEN = re.compile(
    r"""(?P<prefix>(?i:[rbuft]|r[bft]|[bft]r)?)(?P<quote>'''|\"\"\"|'|")
    |[ \t\f]+|\\[\r\n]|\#[^\r\n]*|[\w\x80-\U0010ffff]+|[=!<>]=|.""",
    re.VERBOSE | re.DOTALL,
)
_BLANK = re.compile(r"[ \t\f]|\\[\r\n]|#")
_LINE_END = re.compile(r"[\r\n]")
_ESCAPE = re.compile(r"""\\N\{[\w -]{1,200}\}|\\[\\'"\r\n]""")
_RAW_ESCAPE = re.compile(r"""\\[\\'"\r\n]""")
_PLAIN_TEXT = re.compile(r"""[^\\'"{}\r\n]+|.""", re.DOTALL)
_AFTER_EXPRESSION = re.compile(r"=?\s*(?:![rsa]\s*)?(?=[:}])")
_DEPTH_CHANGE = {"(": 1, "[": 1, "{": 1, ")": -1, "]": -1, "}": -1}


def parse_newer(code: str, filename: str, refusal: SyntaxError) -> ast.Module:
    """`refusal` is the server's own parser's. It is raised again unless the real fault lies further on."""
    try:
        reader = _Reader(code)
        older = "".join(_with_older_statements(reader.tokens(in_field=False)))
        fields = [ast.parse(f"({field}\n)", mode="eval") for field in reader.fields]
    except SyntaxError:
        raise refusal from None
    try:
        module = ast.parse(older, filename)
    except SyntaxError as error:
        if (error.lineno or 0) <= (refusal.lineno or 0):
            raise refusal from None
        raise
    slots = [
        node for tree in (module, *fields) for node in ast.walk(tree) if isinstance(node, ast.FormattedValue)
    ]
    for slot in slots:
        slot.value = fields[ast.literal_eval(slot.value)].body
    return module


def _line_breaks(text: str) -> str:
    """As many lines as the text has, which go on with the same statement."""
    return "\\\n" * len(_LINE_END.findall(text))


class _Reader:
    """Splits code into tokens. An f-string or t-string is one token, with a number in each field's place."""

    def __init__(self, code: str) -> None:
        self._code = code
        self._at = 0
        self.fields: list[str] = []

    def tokens(self, *, in_field: bool) -> list[str]:
        tokens = []
        depth = 0
        while token := _TOKEN.match(self._code, self._at):
            text = token[0]
            if in_field and depth == 0 and text in ("}", ":", "!", "="):
                break
            self._at = token.end()
            depth += _DEPTH_CHANGE.get(text, 0)
            tokens.append(self._string(token["prefix"].lower(), token["quote"]) if token["quote"] else text)
        return tokens

    def _string(self, prefix: str, quote: str) -> str:
        prefix = prefix.replace("t", "f")
        escape = _RAW_ESCAPE if "r" in prefix or "b" in prefix else _ESCAPE
        parts = [prefix, quote]
        lost_lines = ""
        while not self._code.startswith(quote, self._at):
            start = self._at
            piece = escape.match(self._code, start) or _PLAIN_TEXT.match(self._code, start)
            if piece is None or (piece[0] in ("\r", "\n") and len(quote) == 1):
                raise SyntaxError("unterminated string")
            self._at = piece.end()
            if piece[0] != "{" or "f" not in prefix:
                parts.append(piece[0])
            elif self._code.startswith("{{", start):
                parts.append("{{")
                self._at += 1
            else:
                parts.append(self._field())
                lost_lines += _line_breaks(self._code[start : self._at])
        self._at += len(quote)
        parts.append(quote)
        if lost_lines:
            parts.append(f" {lost_lines}''")
        return "".join(parts)

    def _field(self) -> str:
        """Read on past the field's `}`. Those in its format spec become fields beside it."""
        expression = "".join(self.tokens(in_field=True))
        ending = _AFTER_EXPRESSION.match(self._code, self._at)
        if ending is None or not expression.strip():
            raise SyntaxError("invalid field")
        self._at = ending.end()
        numbered = f"{{{len(self.fields)}}}"
        self.fields.append(expression)
        while piece := _PLAIN_TEXT.match(self._code, self._at):
            self._at = piece.end()
            if piece[0] == "}":
                return numbered
            if piece[0] == "{":
                numbered += self._field()
        raise SyntaxError("unterminated field")


def _with_older_statements(tokens: list[str]) -> list[str]:
    # The places of the tokens that are outside all brackets. Of a pair, both brackets count.
    outer = []
    depth = 0
    for index, token in enumerate(tokens):
        change = _DEPTH_CHANGE.get(token, 0)
        if min(depth, depth + change) == 0 and not _BLANK.match(token):
            outer.append(index)
        depth += change
    words = [tokens[index] for index in outer]
    for number, word in enumerate(words[:-3]):
        name, following = words[number + 1 : number + 3]
        starts_statement = number == 0 or words[number - 1] in ("\r", "\n", ";", ":")
        is_name = name.isidentifier() and not keyword.iskeyword(name)
        is_alias = word == "type" and starts_statement and is_name and following in ("[", "=")
        if is_alias:
            tokens[outer[number]] = name
            tokens[outer[number + 1]] = " " * len(word)
        if (is_alias or word in ("def", "class")) and following == "[":
            for index in range(outer[number + 2], outer[number + 3] + 1):
                tokens[index] = _line_breaks(tokens[index]) or " " * len(tokens[index])
        if word == "except":
            first = number + (2 if name == "*" else 1)
            last = first
            while last < len(words) and words[last] not in (":", "as", "except"):
                last += 1
            if words[last : last + 1] == [":"] and "," in words[first:last]:
                tokens[outer[first]] = f"({tokens[outer[first]]}"
                tokens[outer[last]] = "):"
    return tokens
