"""`sealrun runs` and `sealrun usage`."""

from typing import Annotated, Any

import typer

from sealrun.runner.v1.run_service_pb2 import RunRecord
from sealrun_cli.connection import Target, with_server
from sealrun_cli.output import JsonFlag, Limit, enum_word, show, show_all

app = typer.Typer()

Id = Annotated[str, typer.Argument(metavar="RUN_ID")]


def _status_word(run: RunRecord) -> str:
    return enum_word(run.outcome, "status") if run.state == RunRecord.STATE_ENDED else enum_word(run, "state")


@app.command("list")
@with_server
def list_(
    target: Target,
    status: Annotated[
        str | None,
        typer.Option(
            "--status", metavar="STATUS", help="succeeded, failed, timed_out, out_of_memory or cancelled."
        ),
    ] = None,
    limit: Limit = 50,
    as_json: JsonFlag = False,
) -> None:
    """List the runs, newest first."""
    wanted: Any = status  # The client checks it.
    with target.connect() as client:
        show_all(
            client.runs.list(status=wanted),
            {
                "run": "run_id",
                "status": _status_word,
                "language": "language",
                "started": "create_time",
                "took": lambda run: run.outcome.usage.wall_time if run.outcome.HasField("usage") else "",
                "reason": lambda run: run.outcome.error.reason,
            },
            as_json,
            limit=limit,
        )


@app.command()
@with_server
def get(target: Target, run_id: Id, as_json: JsonFlag = False) -> None:
    """Describe a run: how it ended, what it used, the hosts that it reached and the end of its logs."""
    with target.connect() as client:
        show(client.runs.get(run_id), as_json)


@app.command()
@with_server
def cancel(target: Target, run_id: Id) -> None:
    """Stop a run, unless it has ended."""
    with target.connect() as client:
        client.runs.cancel(run_id)
    print(f"Asked {run_id} to stop.")


@with_server
def usage(
    target: Target,
    month: Annotated[str, typer.Option(metavar="YYYY-MM", help="In UTC. By default the present one.")] = "",
    as_json: JsonFlag = False,
) -> None:
    """Sum a calendar month's runs."""
    with target.connect() as client:
        show(client.runs.usage(month), as_json, always="run_count")
