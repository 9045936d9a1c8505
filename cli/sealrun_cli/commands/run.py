"""`sealrun run`."""

import sys
from datetime import timedelta
from pathlib import Path
from typing import Annotated, Any

import typer

from sealrun import SealrunError, StepOptions, Table
from sealrun_base.errors import StartupError
from sealrun_cli import run_report
from sealrun_cli.connection import Target, with_server
from sealrun_cli.displays import save_displays
from sealrun_cli.failure import BadInput, report
from sealrun_cli.package_lists import read_dependencies
from sealrun_cli.quantities import duration_option, size_option
from sealrun_cli.reading import allow_list, pairs
from sealrun_cli.source import DialectChoice, DialectOption, LanguageOption, Source
from sealrun_cli.step_inputs import StoredInputs, read_values

Words = list[str] | None

# The panels of the help.
DATA = "Data"
OUTPUT = "Output"
PACKAGES = "Packages"
ACCESS = "Secrets and network"
LIMITS = "Limits"


def _option(panel: str, names: str, metavar: str | None, help: str, **more: Any) -> Any:
    return typer.Option(*names.split(), metavar=metavar, help=help, rich_help_panel=panel, **more)


@with_server
def run(
    target: Target,
    file: Annotated[Path, typer.Argument(metavar="FILE", help="The code; - for stdin.")],
    language: LanguageOption = None,
    dialect: DialectOption = DialectChoice.function,
    session: Annotated[str, typer.Option(metavar="ID", help="From `sealrun sessions open`.")] = "",
    time_zone: Annotated[str, typer.Option(metavar="NAME", help="Such as Europe/Oslo. UTC by default.")] = "",
    request_id: Annotated[str, typer.Option(metavar="ID", help="With the same id, it runs only once.")] = "",
    test_run: Annotated[bool, typer.Option("--test-run", help="Check the step; run nothing.")] = False,
    inputs: Annotated[Words, _option(DATA, "--input -i", "NAME=VALUE", "JSON, text or @FILE.")] = None,
    blocks: Annotated[
        Words, _option(DATA, "--block -b", "NAME=VALUE", "Likewise; read as <NAME.path>.")
    ] = None,
    texts: Annotated[Words, _option(DATA, "--text", "NAME=TEXT", "An input that is always a string.")] = None,
    files: Annotated[Words, _option(DATA, "--file -f", "NAME=PATH", "Upload a file as an input.")] = None,
    values: Annotated[
        Words, _option(DATA, "--value", "NAME=ID", "A stored value or file as an input.")
    ] = None,
    tables: Annotated[Words, _option(DATA, "--table", "NAME=TABLE", "A table's rows as an input.")] = None,
    as_json: Annotated[
        bool, _option(OUTPUT, "--json", None, "Print the outcome and logs as one object.")
    ] = False,
    result_only: Annotated[bool, _option(OUTPUT, "--result-only", None, "Send all logs to stderr.")] = False,
    reveal: Annotated[bool, _option(OUTPUT, "--reveal", None, "Don't mask secrets in the result.")] = False,
    out: Annotated[Path | None, _option(OUTPUT, "--out -o", "DIR", "Save files and charts here.")] = None,
    store_result: Annotated[bool, _option(OUTPUT, "--store-result", None, "Store the result.")] = False,
    output_path: Annotated[str, _option(OUTPUT, "--output-path", "NAME", "Store it as this file.")] = "",
    output_table: Annotated[
        str, _option(OUTPUT, "--output-table", "NAME", "Make it this table's rows.")
    ] = "",
    sandbox_path: Annotated[
        str, _option(OUTPUT, "--output-sandbox-path", "PATH", "Return this file too.")
    ] = "",
    any_exit: Annotated[
        bool, _option(OUTPUT, "--allow-nonzero-exit", None, "Succeed on any exit code.")
    ] = False,
    packages: Annotated[Words, _option(PACKAGES, "--with -w", "PACKAGE", 'Or {"name": "range"}.')] = None,
    lists: Annotated[
        list[Path] | None, _option(PACKAGES, "--requirements -r", "PATH", "requirements.txt or package.json.")
    ] = None,
    sandbox: Annotated[
        str, _option(PACKAGES, "--sandbox -s", "NAME", "A saved one; waits for its build.")
    ] = "",
    runtime_version: Annotated[
        str, _option(PACKAGES, "--runtime-version", "VERSION", "Python 3.11 to 3.14, or Node 22 or 24.")
    ] = "",
    secrets: Annotated[Words, _option(ACCESS, "--secret", "NAME", "Only these. By default all.")] = None,
    no_secrets: Annotated[bool, _option(ACCESS, "--no-secrets", None, "Bind none.")] = False,
    masked: Annotated[Words, _option(ACCESS, "--mask-secret", "NAME", "Mask it without binding it.")] = None,
    connections: Annotated[Words, _option(ACCESS, "--connection", "ALIAS=NAME", "For a script step.")] = None,
    hosts: Annotated[Words, _option(ACCESS, "--allow-host", "HOST", "Only these: host or *.domain.")] = None,
    no_network: Annotated[bool, _option(ACCESS, "--no-network", None, "Allow no host.")] = False,
    timeout: Annotated[timedelta | None, duration_option(help="Such as 30s or 5m.", panel=LIMITS)] = None,
    memory: Annotated[int | None, size_option(help="Such as 512MiB.", panel=LIMITS)] = None,
    disk: Annotated[int | None, size_option(help="Such as 1GiB.", panel=LIMITS)] = None,
    cpus: Annotated[int | None, _option(LIMITS, "--cpus", "N", "Processors.", min=1, max=2**20)] = None,
    processes: Annotated[
        int | None, _option(LIMITS, "--processes", "N", "Threads too.", min=1, max=2**30)
    ] = None,
) -> None:
    """Run a file as a step, with live logs, and print its result.

    With no server running, one is started for this command alone.

    Exit codes: 0, or the step's own or 1 if it failed; 124 timed out; 125 refused; 137 out of memory.
    """
    source = Source.read(file, language)
    given: dict[str, Any] = read_values(inputs, "--input") | pairs(texts, "--text")
    given |= {name: Table(name=table) for name, table in pairs(tables, "--table").items()}
    stored_inputs = StoredInputs(files=files, values=values)
    options = StepOptions(
        language=source.language.value,
        dialect=dialect.value,
        inputs=given,
        blocks=read_values(blocks, "--block"),
        dependencies=read_dependencies(packages, lists, source.language),
        runtime_version=runtime_version,
        sandbox=sandbox,
        wait_for_sandbox=True,
        session=session,
        secrets=allow_list(secrets, no_secrets, "--secret and --no-secrets"),
        mask_secrets=masked or (),
        connections=pairs(connections, "--connection"),
        allow_hosts=allow_list(hosts, no_network, "--allow-host and --no-network"),
        timeout=timeout,
        memory_bytes=memory or 0,
        disk_bytes=disk or 0,
        cpus=cpus or 0,
        processes=processes or 0,
        time_zone=time_zone,
        store_result=store_result,
        output_path=output_path,
        output_table=output_table,
        output_sandbox_path=sandbox_path,
        allow_nonzero_exit=any_exit,
        test_run=test_run,
        request_id=request_id,
    )
    if 0 in (memory, disk):
        raise BadInput("--memory and --disk can't be 0.")
    if out:
        _make_folder(out)
    stdout = sys.stderr if result_only else sys.stdout
    logs = run_report.LiveLogs(None, None) if as_json else run_report.LiveLogs(stdout, sys.stderr)
    try:
        if session:
            target.require_server("A session")
        with target.connect() as client:
            given.update(stored_inputs.resolve(client))  # `options` holds this same dictionary.
            outcome = client.run(source.code, on_event=logs, **options)
            result = run_report.shown_result(outcome, reveal)
            text = run_report.result_text(result)
            if as_json:
                run_report.print_outcome_json(outcome, text)
            else:
                printed = outcome.ok and (result_only or text != "null")
                logs.end_lines(printed)
                run_report.show_faults(outcome, source)
                if printed:
                    run_report.print_result(text)
            if out:
                run_report.save_files(client, outcome, result, out)
            elif not as_json:
                run_report.list_files(outcome)
            if out or not as_json:
                save_displays(client, outcome, out)
    except (SealrunError, StartupError) as error:
        report(error)
        raise typer.Exit(run_report.NOT_RUN) from None
    raise typer.Exit(run_report.exit_code(outcome))


def _make_folder(path: Path) -> None:
    try:
        path.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise BadInput(f"--out can't be {path}: {error.strerror}.") from None
