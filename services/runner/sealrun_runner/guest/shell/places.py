"""Where a Bash step stopped."""

from typing import Any


def read() -> dict[str, Any]:
    return {}
