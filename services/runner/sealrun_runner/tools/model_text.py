"""Words a tool's outcome for the model that called it."""

from sealrun.runner.v1.outcome_pb2 import Outcome
from sealrun.runner.v1.runner_pb2 import RunResponse
from sealrun_runner.jsontext.paths import as_text
from sealrun_runner.values.store import ValueStore

_STDERR_CHARACTERS = 2000
_MAX_LISTED_TYPES = 8


def _failure_text(ran: RunResponse) -> str:
    error = ran.outcome.error
    if error.type:
        return f"The tool failed: {error.type}: {error.message}"
    # With no exception, as after `exit 1`, only the logs say why.
    stream = "stderr" if ran.stderr.strip() else "stdout"
    said = getattr(ran, stream).strip()[-_STDERR_CHARACTERS:]
    return f"The tool failed: {error.message}" + (f"\nIts {stream} ended with:\n{said}" if said else "")


def _notes(outcome: Outcome) -> list[str]:
    """What the tool made besides its result, which the model would otherwise never hear of."""
    notes = []
    for each in outcome.files:
        about = f"{each.value.file.content_type}, {each.size_bytes:,} bytes, {each.value.file.url}"
        notes.append(f"[The tool wrote the file {each.name} ({about}).]")
    if outcome.displays:
        types = dict.fromkeys(each.media_type for display in outcome.displays for each in display.formats)
        listed = ", ".join(list(types)[:_MAX_LISTED_TYPES])
        notes.append(f"[The tool showed {len(outcome.displays)} display(s), as {listed}.]")
    return notes


def _cut(text: bytes, size: int, limit: int) -> str:
    if size <= limit:
        return text.decode(errors="replace")
    return f"{text[:limit].decode(errors='ignore')}\n[Cut: these are the first {limit:,} of {size:,} bytes.]"


async def model_text(ran: RunResponse, store: ValueStore, tenant: str, limit: int) -> str:
    outcome = ran.outcome
    result = outcome.masked_result if outcome.HasField("masked_result") else outcome.result
    notes = _notes(outcome)
    if outcome.HasField("error"):
        text = _failure_text(ran).encode()
    elif result.HasField("stored"):
        stored = await store.get(tenant, result.stored.id)
        text = b"".join([chunk async for chunk in store.read(stored, 0, limit)])
    elif result.json == "null" and (ran.stdout.strip() or notes):
        text = ran.stdout.rstrip("\n").encode()
    else:
        text = as_text(result.json.encode())
    body = _cut(text, result.stored.size_bytes or len(text), limit)
    return "\n".join([body, *notes] if body else notes)
