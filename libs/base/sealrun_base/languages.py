"""The rules on languages, dialects and names that the compiler and the runner must agree on."""

from collections.abc import Iterable

from sealrun.type.v1 import code_pb2
from sealrun.type.v1.code_pb2 import Dialect, Language
from sealrun_base.errors import invalid_field

MAX_NAMES = 10_000

DIALECTS = {
    code_pb2.LANGUAGE_JAVASCRIPT: (code_pb2.DIALECT_FUNCTION, code_pb2.DIALECT_TOOL),
    code_pb2.LANGUAGE_TYPESCRIPT: (code_pb2.DIALECT_FUNCTION, code_pb2.DIALECT_TOOL),
    code_pb2.LANGUAGE_PYTHON: (code_pb2.DIALECT_FUNCTION, code_pb2.DIALECT_SCRIPT),
    code_pb2.LANGUAGE_SHELL: (code_pb2.DIALECT_FUNCTION, code_pb2.DIALECT_SCRIPT),
}


def language_and_dialect(
    language: Language.ValueType, dialect: Dialect.ValueType, prefix: str = "", *, stateful: bool = False
) -> tuple[Language.ValueType, Dialect.ValueType]:
    """Fill in the defaults, and refuse a pair that doesn't exist. `prefix` leads the fields' paths.

    In a stateful session every language has the script dialect, in which code runs exactly as written.
    """
    language = language or code_pb2.LANGUAGE_JAVASCRIPT
    dialect = dialect or code_pb2.DIALECT_FUNCTION
    if language not in DIALECTS:
        raise invalid_field(f"{prefix}language", f"{language} is no language that this server knows")
    if dialect not in DIALECTS[language] and not (stateful and dialect == code_pb2.DIALECT_SCRIPT):
        offered = " or ".join(map(Dialect.Name, DIALECTS[language]))
        raise invalid_field(f"{prefix}dialect", f"{Language.Name(language)} takes {offered}")
    return language, dialect


def block_key(name: str) -> str:
    """A block's name as references match it: without case or spaces."""
    return "".join(name.split()).casefold()


def blocks_by_key(names: Iterable[str], field: str) -> dict[str, str]:
    found: dict[str, str] = {}
    for name in names:
        other = found.setdefault(block_key(name), name)
        if other != name:
            first, second = sorted((other[:100], name[:100]))
            raise invalid_field(
                field, f"{first!r} and {second!r} differ only in case or spaces", "BLOCK_NAME_COLLISION"
            )
    return found


def normalize_code(code: str) -> str:
    """The code as written, less a BOM and with LF line ends: the text that lines and columns count in."""
    return code.removeprefix("\ufeff").replace("\r\n", "\n")
