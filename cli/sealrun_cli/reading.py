"""The one place that reads people's files and `NAME=VALUE` arguments."""

import codecs
import contextlib
import io
import json
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import BinaryIO, NoReturn

from sealrun_base.json_hints import with_hint
from sealrun_cli.failure import BadInput

STDIN = Path("-")


def label(path: Path) -> str:
    return "stdin" if path == STDIN else str(path)


def read_text(path: Path) -> str:
    """UTF-8, or the UTF-16 and BOMs that Windows writes. `-` is stdin. Line ends stay as they are."""
    try:
        if path != STDIN:
            content = path.read_bytes()
        elif sys.stdin.closed:
            raise BadInput("stdin can be read only once.")
        else:
            with sys.stdin:
                content = sys.stdin.buffer.read()
    except OSError as error:
        raise BadInput(f"Can't read {label(path)}: {error.strerror}.") from None
    try:
        return content.decode(json.detect_encoding(content))
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        raise BadInput(f"{label(path)}, line {line}: this isn't UTF-8 text. Save it as UTF-8.") from None


@contextlib.contextmanager
def open_as_utf8(path: Path) -> Iterator[BinaryIO]:
    """As `read_text`, for a file that is too large to hold."""
    with open(sys.stdin.fileno() if path == STDIN else path, "rb") as file:
        encoding = json.detect_encoding(file.peek(4)[:4])
        try:
            yield file if encoding == "utf-8" else codecs.EncodedFile(file, "utf-8", encoding)
        except UnicodeDecodeError:
            raise BadInput(f"{label(path)} isn't UTF-8 text. Save it as UTF-8.") from None


def read_lines(path: Path) -> list[str]:
    return [line.removesuffix("\n") for line in io.StringIO(read_text(path), newline=None)]


def _refuse_constant(name: str) -> NoReturn:
    raise ValueError(f"JSON has no {name}")


def json_fault(text: str) -> str | None:
    """What keeps this text from being JSON. Numbers aren't converted, so none is too long."""
    try:
        json.loads(text, parse_int=len, parse_float=len, parse_constant=_refuse_constant)
    except json.JSONDecodeError as error:
        problem = f"line {error.lineno}, column {error.colno}: {error.msg}"
        return with_hint(problem, text.encode(errors="replace"))
    except ValueError as error:
        return str(error)
    except RecursionError:
        return "it is nested too deeply"
    return None


def read_json_text(path: Path) -> str:
    text = read_text(path)
    if fault := json_fault(text):
        raise BadInput(f"{label(path)} isn't valid JSON: {fault}.")
    return text


def pairs(arguments: Iterable[str] | None, option: str) -> dict[str, str]:
    """Read the `NAME=VALUE` arguments of an option that may be repeated."""
    found: dict[str, str] = {}
    for argument in arguments or ():
        name, equals, value = argument.partition("=")
        if not (name and equals):
            raise BadInput(f"{option} takes NAME=VALUE, not {argument[:100]!r}.")
        if name in found:
            raise BadInput(f"{option} gives {name!r} twice.")
        found[name] = value
    return found


def allow_list(names: list[str] | None, none: bool, options: str) -> list[str] | None:
    """Read a pair of options such as `--secret` and `--no-secrets`. None means no restriction."""
    if names and none:
        raise BadInput(f"{options} can't go together.")
    return [] if none else names or None
