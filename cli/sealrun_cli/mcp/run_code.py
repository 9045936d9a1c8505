"""The `run_code` tool."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from jsonschema_rs import ValidationError, iter_errors

from sealrun import AsyncClient, Outcome
from sealrun.errors import InvalidArgument

NAME = "run_code"

_LANGUAGES = ("javascript", "typescript", "python", "bash")
_MAX_PART = 30_000  # Characters of each of the result, the error, stdout and stderr.
_DESCRIPTION = (
    "Run code in a fresh sandbox, and get its result and output. Nothing lasts from one call to the next."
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
            "description": "npm packages, or pip ones for Python and Bash.",
        },
    },
    "required": ["code"],
    "additionalProperties": False,
}


def _fault(error: ValidationError) -> str:
    field = ".".join(map(str, error.instance_path)) or "arguments"
    # The library's own message names only two of the choices.
    return f"{field}: {'must be one of ' + ', '.join(_LANGUAGES) if field == 'language' else error.message}"


def _check(arguments: Mapping[str, Any]) -> None:
    if faults := list(dict.fromkeys(map(_fault, iter_errors(SCHEMA, arguments, mask="the value")))):
        opening = f"{NAME} was not run. Correct these arguments and call it again:"
        raise InvalidArgument("\n- ".join([opening, *faults[:20]])[:_MAX_PART])


def _cut(text: str) -> str:
    if len(text) <= _MAX_PART:
        return text
    return f"{text[:_MAX_PART]}\n[Cut: these are the first {_MAX_PART:,} of {len(text):,} characters.]"


def _display_text(display: Mapping[str, object]) -> str:
    texts = (display.get(media_type) for media_type in ("text/markdown", "text/plain", "text/html"))
    return next((text for text in texts if isinstance(text, str)), f"[{', '.join(display)}]")


def report(outcome: Outcome) -> str:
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
    return "\n\n".join(f"{name}:\n{_cut(text).rstrip()}" for name, text in parts.items() if text)


@dataclass(frozen=True)
class RunCode:
    secrets: tuple[str, ...]

    @property
    def description(self) -> str:
        names = ", ".join(f"{{{{{name}}}}}" for name in self.secrets)
        return f"{_DESCRIPTION} These placeholders stand for secrets: {names}." if names else _DESCRIPTION

    async def __call__(self, client: AsyncClient, arguments: Mapping[str, Any]) -> Outcome:
        try:
            _check(arguments)
        except ValueError:
            raise InvalidArgument(f"{NAME} was not run: its arguments aren't plain JSON.") from None
        return await client.run(
            arguments["code"],
            language=arguments.get("language", "javascript"),
            inputs=arguments.get("inputs", {}),
            dependencies=arguments.get("dependencies", ()),
            secrets=self.secrets,
        )
