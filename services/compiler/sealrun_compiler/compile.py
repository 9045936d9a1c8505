"""Compiles one request. It is a pure, synchronous function, which the CLI's `check` calls too."""

from sealrun.compiler.v1 import compiler_pb2 as pb
from sealrun_base.errors import invalid_field
from sealrun_base.languages import MAX_NAMES, blocks_by_key, language_and_dialect, normalize_code
from sealrun_base.settings import CodeLimits
from sealrun_compiler import stateful
from sealrun_compiler.front_ends import FRONT_ENDS
from sealrun_compiler.typos import report_typos
from sealrun_compiler.unit import TooManyUses, Unit


def validate(request: pb.CompileRequest, limits: CodeLimits) -> None:
    """Raise InvalidArgument for a bad request, without parsing its code."""
    language_and_dialect(request.language, request.dialect, stateful=request.stateful)
    if (size := len(request.code.encode())) > limits.max_code_bytes:
        raise invalid_field(
            "code", f"{size:,} bytes is over the limit of {limits.max_code_bytes:,}", "CODE_TOO_LARGE"
        )
    for field in ("secret_names", "block_names", "input_names"):
        if (count := len(getattr(request, field))) > MAX_NAMES:
            raise invalid_field(field, f"{count:,} names is over the limit of {MAX_NAMES:,}")
    blocks_by_key(request.block_names, "block_names")


def compile_code(request: pb.CompileRequest, limits: CodeLimits) -> pb.CompileResponse:
    validate(request, limits)
    language, dialect = language_and_dialect(request.language, request.dialect, stateful=request.stateful)
    unit = Unit(
        normalize_code(request.code),
        language,
        dialect,
        secrets=request.secret_names,
        blocks=blocks_by_key(request.block_names, "block_names"),
        inputs=request.input_names,
        max_uses=limits.max_placeholders,
    )
    try:
        if request.stateful:
            stateful.translate(unit)
        else:
            FRONT_ENDS[language].translate(unit)
            report_typos(unit)
    except TooManyUses as error:
        message = f"The code has more than {limits.max_placeholders:,} placeholders and references."
        unit.abandon("TOO_MANY_PLACEHOLDERS", message, error.offset)
    except RecursionError:
        unit.abandon("NESTED_TOO_DEEPLY", "The code is nested too deeply to compile.", 0)
    return stateful.response(unit) if request.stateful else unit.response()
