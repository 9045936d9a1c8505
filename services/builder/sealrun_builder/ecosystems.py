"""Which installer serves which language. No other file of the builder names a language."""

from enum import StrEnum

from sealrun.type.v1 import code_pb2
from sealrun_base.languages import language_and_dialect


class Ecosystem(StrEnum):
    PIP = "pip"
    NPM = "npm"

    @property
    def language(self) -> code_pb2.Language.ValueType:
        """The language that the API reports for a sandbox of this ecosystem: the first in the table."""
        return next(language for language, ecosystem in _ECOSYSTEMS.items() if ecosystem is self)

    @property
    def language_title(self) -> str:
        return _LANGUAGE_TITLES[self]


_ECOSYSTEMS: dict[code_pb2.Language.ValueType, Ecosystem | None] = {
    code_pb2.LANGUAGE_PYTHON: Ecosystem.PIP,
    code_pb2.LANGUAGE_JAVASCRIPT: Ecosystem.NPM,
    code_pb2.LANGUAGE_TYPESCRIPT: Ecosystem.NPM,
    code_pb2.LANGUAGE_SHELL: None,
}
_LANGUAGE_TITLES = {Ecosystem.PIP: "Python", Ecosystem.NPM: "JavaScript"}


def ecosystem_of(language: code_pb2.Language.ValueType) -> Ecosystem | None:
    """None for Bash, whose steps can use a sandbox of either ecosystem."""
    language, _ = language_and_dialect(language, code_pb2.DIALECT_FUNCTION)
    return _ECOSYSTEMS[language]
