"""Dependencies from options, `requirements.txt`, `pyproject.toml` or `package.json`.

The server judges them.
"""

import json
from pathlib import Path

from sealrun import Language
from sealrun._client.arguments import requirements
from sealrun_cli.failure import BadInput, note
from sealrun_cli.reading import json_fault, label, read_json_text, read_lines, read_text

_MANIFEST_KEYS = {"dependencies", "devDependencies", "scripts", "private", "main", "name"}


def language_of(path: Path) -> Language | None:
    if path.name.lower() == "package.json":
        return "javascript"
    if path.suffix.lower() == ".toml":
        return "python"
    return "python" if path.suffix.lower() in (".txt", ".in") and "req" in path.name.lower() else None


def first_language(paths: list[Path] | None) -> Language | None:
    """Return the language of the first package list whose name tells it."""
    for path in paths or ():
        if language := language_of(path):
            return language
    return None


def _pins(text: str, language: str, origin: str) -> list[str]:
    """Read requirements from a `{name: range}` object, or from a package.json that holds one."""
    found = json.loads(text)
    if isinstance(found, dict) and found.keys() & _MANIFEST_KEYS:
        if language == "python":
            raise BadInput(f"{origin} lists npm packages, but the language is Python.")
        if found.get("devDependencies"):
            note(f"The devDependencies of {origin} are left out.")
        found = found.get("dependencies", {})
    if not isinstance(found, dict) or not all(isinstance(each, str) for each in found.values()):
        raise BadInput(f'{origin} must give its packages as {{"name": "range"}}, each range a string.')
    return requirements(found, language)


def read_dependencies(given: list[str] | None, files: list[Path] | None, language: str) -> list[str]:
    """Files come first, every line of them, so that the server's line numbers are the first file's."""
    lines: list[str] = []
    for path in files or ():
        if path.suffix.lower() == ".json":
            lines += _pins(read_json_text(path), language, label(path))
        elif language_of(path) == "python" and language in ("javascript", "typescript"):
            raise BadInput(f"{path} lists pip packages, but the language is {language}.")
        elif path.suffix.lower() == ".toml":
            from sealrun_cli.pyproject import pyproject_dependencies  # Its libraries are slow to import.

            lines += pyproject_dependencies(read_text(path), label(path))
        elif listed := read_lines(path):
            lines.append("\n".join(listed))
    for each in given or ():
        if not each.lstrip().startswith("{"):
            lines.append(each)
        elif fault := json_fault(each):
            raise BadInput(f"--with has pins that aren't valid JSON: {fault}.")
        else:
            lines += _pins(each, language, "--with")
    return lines
