"""`sealrun check`: the compiler, with no server."""

from pathlib import Path
from typing import Annotated

import typer

from sealrun._client.arguments import dialect_number, language_number
from sealrun.compiler.v1 import compiler_pb2 as pb
from sealrun_base.errors import ServiceError
from sealrun_base.settings import CodeLimits
from sealrun_cli.failure import BadInput, note
from sealrun_cli.output import JsonFlag, as_dict, print_facts, print_json
from sealrun_cli.source import DialectChoice, DialectOption, LanguageOption, Source
from sealrun_compiler.compile import compile_code


def _names(arguments: list[str] | None) -> list[str]:
    """Drop any `=VALUE`, so that the options of `sealrun run` can be given here unchanged."""
    return list(dict.fromkeys(each.partition("=")[0] for each in arguments or ()))


def check(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="The code; - for stdin.")],
    language: LanguageOption = None,
    dialect: DialectOption = DialectChoice.function,
    blocks: Annotated[
        list[str] | None, typer.Option("--block", "-b", metavar="NAME", help="A block that it may refer to.")
    ] = None,
    inputs: Annotated[
        list[str] | None, typer.Option("--input", "-i", metavar="NAME", help="An input that it will get.")
    ] = None,
    secrets: Annotated[
        list[str] | None,
        typer.Option("--secret", metavar="NAME", help="Only these exist. By default any that it names does."),
    ] = None,
    as_json: JsonFlag = False,
) -> None:
    """Find the faults in a step's code without running it, and list what it uses."""
    source = Source.read(file, language)
    request = pb.CompileRequest(
        code=source.code,
        language=language_number(source.language),
        dialect=dialect_number(dialect),
        secret_names=_names(secrets),
        block_names=_names(blocks),
        input_names=_names(inputs),
    )
    try:
        found = compile_code(request, CodeLimits())
        if not secrets and (assumed := set(found.placeholders).difference(request.input_names)):
            request.secret_names.extend(assumed)
            found = compile_code(request, CodeLimits())
    except ServiceError as error:
        raise BadInput(error.message) from None
    failed = any(each.severity == pb.SEVERITY_ERROR for each in found.diagnostics)
    if as_json:
        found.ClearField("program")
        print_json(as_dict(found))
        raise typer.Exit(1 if failed else 0)
    for each in found.diagnostics:
        severity = "error" if each.severity == pb.SEVERITY_ERROR else "warning"
        source.show(severity, f"{each.message} [{each.reason}]", each.line, each.column)
    if failed:
        if not blocks and "<" in source.code and dialect == DialectChoice.function:
            note("If the code reads <name.path>, declare that block with --block NAME.")
        raise typer.Exit(1)
    print(f"{source.name}: no errors")
    uses = {
        "secrets": [*found.secrets, *(["(can read all)"] if found.reaches_all_secrets else [])],
        "inputs": found.inputs,
        "references": [f"<{'.'.join([each.block, *each.path])}>" for each in found.references],
        "imports": found.imports,
    }
    print_facts((name, used) for name, used in uses.items() if used)
