"""Turns the code that Dify sends into a step.

Dify ends the user's code with a trailer that holds the inputs in base64, so each call has new code, which
would be compiled anew and push others out of the runner's cache. So that one literal is taken out and bound
as an input. All else, and all of any code that doesn't end in such a trailer, runs as it came.
"""

import re
from dataclasses import dataclass

from sealrun.runner.v1.outcome_pb2 import StepError
from sealrun.runner.v1.step_pb2 import Step
from sealrun.type.v1 import code_pb2
from sealrun_base.languages import normalize_code

_INPUT = "dify_inputs_base64"


@dataclass(frozen=True, slots=True)
class _Language:
    language: code_pb2.Language.ValueType
    dialect: code_pb2.Dialect.ValueType
    trailer_start: str
    trailer: re.Pattern[str]  # From its start to the end of the code. Its group is the quoted inputs.
    bound_inputs: str  # An expression that no name of the user's can shadow.


_PYTHON = _Language(
    code_pb2.LANGUAGE_PYTHON,
    code_pb2.DIALECT_SCRIPT,  # Its text is never filled in.
    trailer_start="\ninputs_obj = json.loads(",
    trailer=re.compile(
        r"\ninputs_obj = json\.loads\(b64decode\(('[A-Za-z0-9+/=]*+')\)\.decode\('utf-8'\)\)\n"
        r"(?:(?:#|output\w* = |result = ).*+\n|\n){1,30}print\(result\)\s*+\Z"
    ),
    bound_inputs="__import__('json').loads(__import__('pathlib').Path("
    f"__import__('os').environ['STEP_INPUT']).read_bytes())['{_INPUT}']",
)
_JAVASCRIPT = _Language(
    code_pb2.LANGUAGE_JAVASCRIPT,
    code_pb2.DIALECT_FUNCTION,  # With no secret, block or other input, there is nothing to fill in.
    trailer_start="\nvar inputs_obj = JSON.parse(",
    trailer=re.compile(
        r"\nvar inputs_obj = JSON\.parse\(\s*+Buffer\.from\(('[A-Za-z0-9+/=]*+'), 'base64'\)"
        r"\.toString\('utf-8'\)\s*+\)\n"
        r"(?:(?://|var output\w* = |var result = ).*+\n|\n){1,30}console\.log\(result\)\s*+\Z"
    ),
    bound_inputs="{{" + _INPUT + "}}",
)
LANGUAGES = {"python3": _PYTHON, "nodejs": _JAVASCRIPT}


def step_of(language_name: str, code: str, *, has_network: bool, timeout_seconds: float) -> Step:
    language = LANGUAGES[language_name]
    step = Step(language=language.language, dialect=language.dialect)
    step.secret_access.SetInParent()  # Empty, which means no secret.
    if not has_network:
        step.network.SetInParent()  # Empty, which means no host.
    step.limits.timeout.FromMilliseconds(round(timeout_seconds * 1000))
    trailer = language.trailer.match(code, max(0, code.rfind(language.trailer_start)))
    if trailer is not None and _INPUT not in code:
        step.inputs[_INPUT].json = f'"{trailer[1][1:-1]}"'
        code = code[: trailer.start(1)] + language.bound_inputs + code[trailer.end(1) :]
    step.code = code
    return step


def without_bare_placeholder(code: str, error: StepError) -> str | None:
    """If JavaScript was refused for a block in a block, `{{x}}`, the same with a space in its braces."""
    if error.reason not in ("UNKNOWN_PLACEHOLDER", "MISPLACED_VALUE") or not error.line or not error.column:
        return None
    code = normalize_code(code)
    rest_from_line = code.split("\n", error.line - 1)[-1]
    place = len(code) - len(rest_from_line) + error.column - 1
    return f"{code[: place + 1]} {code[place + 1 :]}" if code.startswith("{{", place) else None
