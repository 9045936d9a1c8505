"""The `run_code` tool."""

import base64
import binascii
import contextlib
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from jsonschema_rs import ValidationError, iter_errors

from sealrun import AsyncClient, Outcome
from sealrun.errors import InvalidArgument, SealrunError

NAME = "run_code"

_LANGUAGES = ("javascript", "typescript", "python", "bash")
_NEW = "new"
_OPENED_HERE = {"opened_by": "mcp"}
_MAX_PART = 30_000  # Characters of each of the result, the error, stdout and stderr.
_DESCRIPTION = (
    "Run code in a fresh sandbox, and get its result and output. Nothing lasts from one call to the next,"
    " unless you use `session`: then variables, imports, files and background processes do, Python behaves as"
    " a notebook does, and the last expression is the result."
    " In JavaScript, TypeScript and Python a top-level `return` gives the result, and `inputs` are in"
    " `params`. In Bash an input `name` is in $INPUT_NAME. A chart that Python shows comes back as an image."
)
SCHEMA: dict[str, Any] = {
    "type": "object",
    "properties": {
        "code": {"type": "string"},
        "language": {"type": "string", "enum": list(_LANGUAGES), "description": "By default javascript."},
        "inputs": {"type": "object", "description": "Data for the code, so that it needn't be pasted in."},
        "dependencies": {
            "type": "array",
            "items": {"type": "string"},
            "description": "npm packages, or pip ones for Python and Bash. In a session, only at its start.",
        },
        "session": {
            "type": "string",
            "minLength": 1,
            "description": f"`{_NEW}` to start keeping state, and after that the id that the reply gave.",
        },
        "files": {
            "type": "array",
            "maxItems": 20,
            "description": "Files to write into the working folder first. Each has `text` or `base64`.",
            "items": {
                "type": "object",
                "properties": {
                    "path": {"type": "string", "minLength": 1},
                    "text": {"type": "string"},
                    "base64": {"type": "string"},
                },
                "required": ["path"],
                "additionalProperties": False,
            },
        },
    },
    "required": ["code"],
    "additionalProperties": False,
}


def _fault(error: ValidationError) -> str:
    name = ".".join(map(str, error.instance_path)) or "arguments"
    # The library's own message names only two of the choices.
    return f"{name}: {'must be one of ' + ', '.join(_LANGUAGES) if name == 'language' else error.message}"


def _check(arguments: Mapping[str, Any]) -> None:
    if faults := list(dict.fromkeys(map(_fault, iter_errors(SCHEMA, arguments, mask="the value")))):
        opening = f"{NAME} was not run. Correct these arguments and call it again:"
        raise InvalidArgument("\n- ".join([opening, *faults[:20]])[:_MAX_PART])


def _content(file: Mapping[str, str]) -> bytes:
    opening = f"{NAME} was not run: the file {file['path'][:200]!r}"
    if ("text" in file) == ("base64" in file):
        raise InvalidArgument(f"{opening} needs either `text` or `base64`.")
    if "text" in file:
        return file["text"].encode()
    try:
        return base64.b64decode("".join(file["base64"].split()).encode(), validate=True)
    except binascii.Error:
        raise InvalidArgument(f"{opening} isn't valid base64.") from None


def _cut(text: str) -> str:
    if len(text) <= _MAX_PART:
        return text
    return f"{text[:_MAX_PART]}\n[Cut: these are the first {_MAX_PART:,} of {len(text):,} characters.]"


def _display_text(display: Mapping[str, object]) -> str:
    texts = (display.get(media_type) for media_type in ("text/markdown", "text/plain", "text/html"))
    return next((text for text in texts if isinstance(text, str)), f"[{', '.join(display)}]")


def report(outcome: Outcome, session: str) -> str:
    proto = outcome.proto
    if error := outcome.error:
        place = f" at line {error.line}" if error.line else ""
        parts = {f"error{place}": f"{error.type}: {error.message}".removeprefix(": ")}
    else:
        parts = {"result": (proto.masked_result if proto.HasField("masked_result") else proto.result).json}
    parts |= {"stdout": outcome.stdout, "stderr": outcome.stderr}
    parts["files"] = "\n".join(
        f"{name} ({file.content_type}, {file.size_bytes:,} bytes, {file.url})"
        for name, file in outcome.files.items()
    )
    parts["displays"] = "\n".join(map(_display_text, outcome.displays))
    parts["warnings"] = "\n".join(each.message for each in outcome.warnings)
    parts["session"] = session
    if session and outcome.state_lost:
        parts["session"] += "\nIts interpreter had to be restarted, so its variables are gone."
    return "\n\n".join(f"{name}:\n{_cut(text).rstrip()}" for name, text in parts.items() if text)


@dataclass(frozen=True)
class RunCode:
    secrets: tuple[str, ...]
    # Over stdio, the sessions to close when the client leaves. Over HTTP nothing says when that is.
    opened: list[str] | None = None

    @property
    def description(self) -> str:
        names = ", ".join(f"{{{{{name}}}}}" for name in self.secrets)
        return f"{_DESCRIPTION} These placeholders stand for secrets: {names}." if names else _DESCRIPTION

    async def __call__(self, client: AsyncClient, arguments: Mapping[str, Any]) -> tuple[Outcome, str]:
        """The outcome, and the id of the session that keeps its state, if any."""
        try:
            _check(arguments)
        except ValueError:
            raise InvalidArgument(f"{NAME} was not run: its arguments aren't plain JSON.") from None
        files = {each["path"]: _content(each) for each in arguments.get("files", ())}
        session = arguments.get("session", "")
        if session not in ("", _NEW):
            # Another session's variables may hold secrets that this tool was never given.
            if dict((await client.sessions.get(session)).metadata) != _OPENED_HERE:
                raise InvalidArgument(f"{NAME} didn't start that session. Pass `{_NEW}` to start one.")
            return await self._run(client, arguments, session, files), session
        if not (session or files):
            return await self._run(client, arguments, "", files), ""
        return await self._run_in_new_session(client, arguments, files, is_kept=bool(session))

    async def _run_in_new_session(
        self, client: AsyncClient, arguments: Mapping[str, Any], files: Mapping[str, bytes], *, is_kept: bool
    ) -> tuple[Outcome, str]:
        async with contextlib.AsyncExitStack() as cleanup:
            session = await client.sessions.open(
                stateful=True,
                language=arguments.get("language", "javascript"),
                dependencies=arguments.get("dependencies", ()),
                metadata=_OPENED_HERE,
            )
            cleanup.push_async_callback(close_session, client, session)
            outcome = await self._run(client, arguments, session, files)
            if not is_kept:
                return outcome, ""
            cleanup.pop_all()
        if self.opened is not None:
            self.opened.append(session)
        return outcome, session

    async def _run(
        self, client: AsyncClient, arguments: Mapping[str, Any], session: str, files: Mapping[str, bytes]
    ) -> Outcome:
        for path, content in files.items():
            await client.sessions.attach(session).files.write(path, content)
        return await client.run(
            arguments["code"],
            language=arguments.get("language", "javascript"),
            inputs=arguments.get("inputs", {}),
            dependencies=arguments.get("dependencies", ()),
            secrets=self.secrets,
            session=session,
        )


async def close_session(client: AsyncClient, session: str) -> None:
    with contextlib.suppress(SealrunError):  # It may have expired, as it otherwise will.
        await client.sessions.close(session)
