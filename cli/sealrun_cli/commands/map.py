"""`sealrun map`."""

import contextlib
import sys
from collections.abc import Callable, Iterable, Iterator
from datetime import timedelta
from pathlib import Path
from typing import Annotated, Any

import msgspec
import typer

from sealrun import ItemOutcome, Json, SealrunError, StepOptions, StoredValue, Table
from sealrun_base.errors import StartupError
from sealrun_cli import run_report
from sealrun_cli.connection import Target, with_server
from sealrun_cli.failure import BadInput, note, report
from sealrun_cli.package_lists import read_dependencies
from sealrun_cli.quantities import duration_option, size_option
from sealrun_cli.reading import allow_list, json_fault, label, pairs, read_text
from sealrun_cli.source import DialectChoice, DialectOption, LanguageOption, Source
from sealrun_cli.step_inputs import StoredInputs, read_values

Words = list[str] | None

# The panels of the help.
ITEMS = "Items"
SHARED = "For every item"


def _option(panel: str, names: str, metavar: str | None, help: str, **more: Any) -> Any:
    return typer.Option(*names.split(), metavar=metavar, help=help, rich_help_panel=panel, **more)


def _read_list(path: Path) -> Json:
    """A JSON list, or JSON Lines. Either is passed on as text, so that no number is rounded."""
    text = read_text(path)
    is_lines = path.suffix.lower() in (".jsonl", ".ndjson")
    if not is_lines and text.lstrip().startswith("["):
        if fault := json_fault(text):
            raise BadInput(f"{label(path)} isn't valid JSON: {fault}.")
        return Json(text)
    lines = []
    for number, line in enumerate(text.split("\n"), 1):
        if not line.strip():
            continue
        if fault := json_fault(line):
            problem = fault.removeprefix("line 1, ")
            raise BadInput(f"{label(path)} is no JSON list, and its line {number} isn't JSON: {problem}.")
        lines.append(line)
    return Json(f"[{','.join(lines)}]")


def _items(path: Path | None, table: str, value: str) -> Json | Table | StoredValue:
    if sum(map(bool, (path, table, value))) != 1:
        raise BadInput("Give the items with one of --items, --items-table and --items-value.")
    if path:
        return _read_list(path)
    return Table(name=table) if table else StoredValue(id=value)


@contextlib.contextmanager
def _progress() -> Iterator[Callable[[int, int, int], None]]:
    """Yields a function of the items that have ended, that have failed, and that there are."""
    if not sys.stderr.isatty():
        yield lambda ended, failed, total: None
        return
    from rich import progress
    from rich.console import Console

    with progress.Progress(
        progress.BarColumn(),
        progress.MofNCompleteColumn(),
        progress.TextColumn("{task.description}"),
        progress.TimeRemainingColumn(),
        console=Console(stderr=True, soft_wrap=True),
        transient=True,
        redirect_stdout=sys.stdout.isatty(),  # On one terminal, the lines must scroll above the bar.
    ) as bars:
        task = bars.add_task("", total=None)
        yield lambda ended, failed, total: bars.update(
            task, completed=ended, total=total, description=f"{failed:,} failed" if failed else ""
        )


def _print_outcomes(outcomes: Iterable[ItemOutcome], reveal: bool) -> int:
    """Print a line for each, and return how many didn't succeed."""
    ended = failed = 0
    with _progress() as advance:
        for outcome in outcomes:
            result = run_report.result_text(run_report.shown_result(outcome, reveal))
            result = result.replace("\n", " ").replace("\r", " ")  # In JSON these are only white space.
            facts = {"index": outcome.index, **run_report.outcome_facts(outcome, result)}
            print(msgspec.json.encode(facts).decode(), flush=True)
            ended += 1
            failed += not outcome.ok
            advance(ended, failed, outcome.item_count)
    note(f"{ended - failed:,} of {ended:,} items succeeded.")
    return failed


@with_server
def map_items(
    target: Target,
    file: Annotated[Path, typer.Argument(metavar="FILE", help="The code; - for stdin.")],
    language: LanguageOption = None,
    dialect: DialectOption = DialectChoice.function,
    concurrency: Annotated[
        int | None, typer.Option("--concurrency", "-j", min=1, max=64, help="Items at once; else --cpus.")
    ] = None,
    request_id: Annotated[str, typer.Option(metavar="ID", help="With the same id, no item runs twice.")] = "",
    reveal: Annotated[bool, typer.Option("--reveal", help="Don't mask secrets in results.")] = False,
    path: Annotated[Path | None, _option(ITEMS, "--items", "PATH", "A JSON list or JSON Lines.")] = None,
    table: Annotated[str, _option(ITEMS, "--items-table", "NAME", "A table's rows.")] = "",
    value: Annotated[str, _option(ITEMS, "--items-value", "ID", "A stored list.")] = "",
    as_input: Annotated[str, _option(ITEMS, "--as-input", "NAME", "The whole item is this input.")] = "",
    as_block: Annotated[str, _option(ITEMS, "--as-block", "NAME", "The whole item is this block.")] = "",
    inputs: Annotated[Words, _option(SHARED, "--input -i", "NAME=VALUE", "JSON, text or @FILE.")] = None,
    blocks: Annotated[Words, _option(SHARED, "--block -b", "NAME=VALUE", "Read as <NAME.path>.")] = None,
    files: Annotated[Words, _option(SHARED, "--file -f", "NAME=PATH", "Upload a file as an input.")] = None,
    packages: Annotated[Words, _option(SHARED, "--with -w", "PACKAGE", "A dependency.")] = None,
    lists: Annotated[
        list[Path] | None, _option(SHARED, "--requirements -r", "PATH", "requirements.txt or package.json.")
    ] = None,
    sandbox: Annotated[str, _option(SHARED, "--sandbox -s", "NAME", "A saved one.")] = "",
    version: Annotated[str, _option(SHARED, "--runtime-version", "VERSION", "Of Python or Node.")] = "",
    secrets: Annotated[Words, _option(SHARED, "--secret", "NAME", "Only these. By default all.")] = None,
    no_secrets: Annotated[bool, _option(SHARED, "--no-secrets", None, "Bind none.")] = False,
    masked: Annotated[Words, _option(SHARED, "--mask-secret", "NAME", "Mask it without binding it.")] = None,
    connections: Annotated[Words, _option(SHARED, "--connection", "ALIAS=NAME", "For a script.")] = None,
    hosts: Annotated[Words, _option(SHARED, "--allow-host", "HOST", "Only these: host or *.domain.")] = None,
    no_network: Annotated[bool, _option(SHARED, "--no-network", None, "Allow no host.")] = False,
    time_zone: Annotated[str, _option(SHARED, "--time-zone", "NAME", "UTC by default.")] = "",
    timeout: Annotated[timedelta | None, duration_option(help="Such as 30s or 5m.", panel=SHARED)] = None,
    memory: Annotated[int | None, size_option(help="Such as 512MiB.", panel=SHARED)] = None,
    cpus: Annotated[int | None, _option(SHARED, "--cpus", "N", "Processors.", min=1, max=2**20)] = None,
) -> None:
    """Run a file once for each item, and print a line of JSON as each ends.

    An item is an object of inputs, unless --as-input or --as-block names it.

    Exit codes: 0 if every item succeeded, and 1 if not; 125 refused.
    """
    source = Source.read(file, language)
    items = _items(path, table, value)
    if as_input and as_block:
        raise BadInput("--as-input and --as-block can't go together.")
    if memory == 0:
        raise BadInput("--memory can't be 0.")
    given: dict[str, Any] = read_values(inputs, "--input")
    stored_inputs = StoredInputs(files=files, values=None)
    options = StepOptions(
        language=source.language.value,
        dialect=dialect.value,
        inputs=given,
        blocks=read_values(blocks, "--block"),
        dependencies=read_dependencies(packages, lists, source.language),
        runtime_version=version,
        sandbox=sandbox,
        wait_for_sandbox=True,
        secrets=allow_list(secrets, no_secrets, "--secret and --no-secrets"),
        mask_secrets=masked or (),
        connections=pairs(connections, "--connection"),
        allow_hosts=allow_list(hosts, no_network, "--allow-host and --no-network"),
        timeout=timeout,
        memory_bytes=memory or 0,
        cpus=cpus or 0,
        time_zone=time_zone,
        request_id=request_id,
    )
    try:
        with target.connect() as client:
            given.update(stored_inputs.resolve(client))  # `options` holds this same dictionary.
            outcomes = client.map(
                source.code,
                items,
                as_input=as_input,
                as_block=as_block,
                concurrency=concurrency or 0,
                **options,
            )
            with contextlib.closing(outcomes):
                failed = _print_outcomes(outcomes, reveal)
    except (SealrunError, StartupError) as error:
        report(error)
        raise typer.Exit(run_report.NOT_RUN) from None
    raise typer.Exit(1 if failed else 0)
