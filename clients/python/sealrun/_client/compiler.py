"""Checking code without running it."""

from collections.abc import Iterable

from sealrun._client.arguments import Dialect, Language, dialect_number, language_number, strings
from sealrun._client.modes import Mode, returning
from sealrun._client.section import Section
from sealrun.compiler.v1 import compiler_pb2 as pb


class Compiler(Section[Mode]):
    _service = "sealrun.compiler.v1.CompilerService"

    @returning
    async def compile(
        self,
        code: str,
        *,
        language: Language = "javascript",
        dialect: Dialect = "function",
        secret_names: Iterable[str] = (),
        block_names: Iterable[str] = (),
        input_names: Iterable[str] = (),
    ) -> pb.CompileResponse:
        """The code's diagnostics, and the secrets, references and imports that it uses."""
        request = pb.CompileRequest(
            code=code,
            language=language_number(language),
            dialect=dialect_number(dialect),
            secret_names=strings(secret_names),
            block_names=strings(block_names),
            input_names=strings(input_names),
        )
        return await self._call("Compile", request, pb.CompileResponse)
