"""The versions of Python and Node that a step, a session, a sandbox or a tool can ask for."""

from sealrun.type.v1 import code_pb2
from sealrun_base.errors import invalid_field

# Oldest first. No version is in both, so a version alone says which runtime it is of.
PYTHON_VERSIONS = ("3.11", "3.12", "3.13", "3.14")
NODE_VERSIONS = ("22", "24")

_PYTHON_CHOICES = f"{', '.join(PYTHON_VERSIONS)} for Python"
_NODE_CHOICES = f"{', '.join(NODE_VERSIONS)} for Node"


def check_runtime_version(version: str, language: code_pb2.Language.ValueType, field: str) -> None:
    """Raises InvalidArgument unless the version is empty or the language's. Bash takes either runtime's."""
    allowed: tuple[str, ...]
    if language == code_pb2.LANGUAGE_PYTHON:
        allowed, choices = PYTHON_VERSIONS, _PYTHON_CHOICES
    elif language == code_pb2.LANGUAGE_SHELL:
        allowed, choices = PYTHON_VERSIONS + NODE_VERSIONS, f"{_PYTHON_CHOICES} or {_NODE_CHOICES}"
    else:
        allowed, choices = NODE_VERSIONS, _NODE_CHOICES
    if version and version not in allowed:
        raise invalid_field(field, f"{version[:20]!r} isn't one of {choices}", "UNKNOWN_RUNTIME_VERSION")
