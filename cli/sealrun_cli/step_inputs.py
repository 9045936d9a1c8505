"""A step's blocks and inputs, from options. JSON is passed on as text, so that no number is rounded."""

from datetime import timedelta
from pathlib import Path

import msgspec

from sealrun import Client, File, Json, StoredValue
from sealrun_cli import transfers
from sealrun_cli.failure import BadInput
from sealrun_cli.reading import STDIN, json_fault, pairs, read_json_text, read_text

_UPLOAD_TTL = timedelta(days=1)


def _value(text: str, origin: str) -> Json | str:
    if text.startswith("@"):
        path = Path(text[1:]).expanduser()
        if path.suffix.lower() == ".json":
            return Json(read_json_text(path))
        text = read_text(path)
        return Json(text) if path == STDIN and not json_fault(text) else text
    fault = json_fault(text)
    if fault and text.lstrip().startswith(("{", "[")):
        raise BadInput(f"{origin} looks like JSON but isn't: {fault}. For text, use --text or JSON's quotes.")
    return text if fault else Json(text)


def _members(argument: str, option: str) -> dict[str, Json | str]:
    """Read several values from one JSON object, which is typed out or in a file."""
    if not argument.lstrip().startswith("{"):
        path = Path(argument.removeprefix("@")).expanduser()
        if not (argument.startswith("@") or path == STDIN or path.exists()):
            raise BadInput(
                f"{option} takes NAME=VALUE, a JSON object or a file of one, not {argument[:100]!r}."
            )
        argument = read_json_text(path)
    elif fault := json_fault(argument):
        raise BadInput(f"{option} isn't valid JSON: {fault}.")
    try:
        members = msgspec.json.decode(argument, type=dict[str, msgspec.Raw])
    except msgspec.DecodeError as error:
        raise BadInput(f"With no NAME=, {option} takes a JSON object: {error}.") from None
    return {name: Json(bytes(text).decode()) for name, text in members.items()}


def read_values(arguments: list[str] | None, option: str) -> dict[str, Json | str]:
    """Each is `NAME=JSON`, `NAME=TEXT`, `NAME=@FILE`, or an object of several. A later one wins."""
    values: dict[str, Json | str] = {}
    for argument in arguments or ():
        name, equals, text = argument.partition("=")
        if name and equals and not name.lstrip().startswith(("{", "@")):
            values[name] = _value(text, f"{option} {name}")
        else:
            values |= _members(argument, option)
    return values


class StoredInputs:
    """The inputs of `--file` and `--value`. They are checked at once, but need a server to be resolved."""

    def __init__(self, *, files: list[str] | None, values: list[str] | None) -> None:
        self._paths = {
            name: transfers.require_file(Path(path).expanduser())
            for name, path in pairs(files, "--file").items()
        }
        self._ids = pairs(values, "--value")

    def resolve(self, client: Client) -> dict[str, File | StoredValue]:
        """Look up the stored values and upload the files."""
        handles = {name: client.values.get(id) for name, id in self._ids.items()}
        for name, path in self._paths.items():
            handles[name] = transfers.upload(client, path, ttl=_UPLOAD_TTL)
        return handles
