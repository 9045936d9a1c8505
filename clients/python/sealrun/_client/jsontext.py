"""Reading JSON with every integer exact."""

import json
from dataclasses import dataclass, field
from decimal import Decimal
from typing import Any


@dataclass(frozen=True, slots=True)
class Json:
    """JSON text to send as it is, so that no number is rounded on the way."""

    text: str = field(repr=False)


def parse(text: str | bytes) -> Any:
    try:
        return json.loads(text)
    except json.JSONDecodeError:
        raise
    except ValueError:  # `int` refuses over 4,300 digits; by way of Decimal it takes any number.
        return json.loads(text, parse_int=lambda digits: int(Decimal(digits)))
