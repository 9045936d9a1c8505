"""Three steps, JavaScript, Python and Bash, over a shop's orders, each reading the one before.

It starts a server of its own on a temporary folder, and leaves nothing behind.
"""

import json
import secrets
import tempfile
import time
from pathlib import Path
from typing import Unpack

from sealrun import Client, Event, Json, Log, Outcome, StepOptions
from sealrun_server.private import private_server

HERE = Path(__file__).parent


def show_log(event: Event) -> None:
    if isinstance(event, Log):
        print(event.text, end="", flush=True)


def run(client: Client, file: str, **options: Unpack[StepOptions]) -> Outcome:
    print(f"\n== {file}", flush=True)
    began = time.monotonic()
    outcome = client.run((HERE / "steps" / file).read_text("utf-8"), on_event=show_log, **options)
    print(f"-- {outcome.status} in {(time.monotonic() - began) * 1000:.0f} ms")
    return outcome.raise_for_status()


def pipeline(client: Client) -> None:
    client.secrets.put("PORTAL_KEY", f"pk_live_{secrets.token_hex(12)}")
    print("Stored the secret PORTAL_KEY")

    shop = Json((HERE / "orders.json").read_text("utf-8"))
    paid = run(client, "select_paid.js", language="javascript", blocks={"shop": shop})
    summary = run(client, "summarize.py", language="python", blocks={"paid": paid}, secrets=[])
    report = run(client, "report.sh", language="shell", blocks={"summary": summary})

    print("\n== revenue.csv")
    print(client.values.read(report.files["revenue.csv"]).decode())
    print("== result")
    print(json.dumps(report.masked_result, indent=2, ensure_ascii=False))


def main() -> None:
    print("Starting a server", flush=True)
    with tempfile.TemporaryDirectory(prefix="sealrun-demo-") as scratch:
        Path(scratch).chmod(0o711)  # Under root, the database runs as another user and must reach its folder.
        data_dir = Path(scratch, "data")
        with private_server(data_dir) as address:
            token = (data_dir / "admin-token").read_text()
            with Client(f"http://{address}", token=token, tenant="default") as client:
                pipeline(client)


if __name__ == "__main__":
    main()
