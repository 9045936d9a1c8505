"""Says how to mend text that was meant as JSON, for the slips that people and models often make."""

import re

_LOOKED_AT_BYTES = 64 * 1024
_STRING = re.compile(rb'"[^"\\]*+(?:\\.[^"\\]*+)*+"?')
_SLIPS = [
    (re.compile(rb"```|\A\s*~~~"), "It has a Markdown code fence; send only what is inside the fence."),
    (re.compile(rb"(?<!:)//|/\*|^[ \t]*+#", re.M), "JSON has no comments; remove them."),
    (re.compile(rb"[\[{,:]\s*+'"), "JSON's strings and keys need double quotes."),
    (re.compile(rb",\s*+[\]}]"), "JSON allows no comma before a closing bracket."),
    (re.compile(rb"[\[,:]\s*+(?:True|False|None)\b"), "JSON spells them true, false and null."),
    (re.compile(rb"[\[,:]\s*+(?:NaN|-?Infinity|undefined)\b"), "JSON has no NaN, Infinity or undefined."),
    (re.compile(rb"[{,]\s*+[A-Za-z_]\w*+\s*+:"), "JSON's keys need double quotes."),
    (
        re.compile(rb"\A\s*+[^\s\[{\"0-9-]"),
        "If it is plain text, send it as a JSON string, in quotes.",
    ),
]


def with_hint(problem: str, text: bytes) -> str:
    """Add the likely fix to a parser's complaint about `text`. The hint never quotes the text."""
    outside_strings = _STRING.sub(b'""', text[:_LOOKED_AT_BYTES])
    for slip, hint in _SLIPS:
        if slip.search(outside_strings):
            return f"{problem}. {hint.removesuffix('.')}"
    return problem
