"""A conversation with a model that has one tool, whichever API it speaks."""

import json
import uuid
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Sequence
from dataclasses import dataclass, replace
from types import ModuleType
from typing import Any, TypeVar

import msgspec

from sealrun_base.errors import FailedPrecondition, ResourceExhausted, ServiceError, Unavailable
from sealrun_base.secret import Secret
from sealrun_base.settings import KIB
from sealrun_runner.jsontext.strings import without_lone_surrogates

Shape = TypeVar("Shape")

_MAX_REPLY_BYTES = 256 * KIB
_MAX_BODY_BYTES = 8 * _MAX_REPLY_BYTES
_BYTES_FOR_A_TOKEN = 3  # Prose has about 4; code and data have fewer.


@dataclass(frozen=True, slots=True)
class ToolDefinition:
    name: str
    description: str
    parameters: dict[str, Any]  # A JSON Schema.


@dataclass(frozen=True, slots=True)
class ToolCall:
    id: str
    name: str
    arguments: dict[str, Any] | None  # None if they weren't a JSON object.


@dataclass(frozen=True, slots=True)
class ToolResult:
    id: str
    text: str
    is_error: bool = False


@dataclass(frozen=True, slots=True)
class Reply:
    text: str
    calls: Sequence[ToolCall]  # Empty if the reply was cut off, since half a command must never run.
    cut_off: bool
    declined: bool
    input_tokens: int
    output_tokens: int


def _tokens(value: object) -> int:
    return len(json.dumps(value, ensure_ascii=False).encode()) // _BYTES_FOR_A_TOKEN + 1


def invalid_reply(problem: str) -> Unavailable:
    message = f"The model's reply {problem}. Check SEALRUN_MODEL_API and SEALRUN_MODEL_BASE_URL."
    return Unavailable("MODEL_REPLY_INVALID", message)


def shaped(value: object, shape: type[Shape]) -> Shape:
    try:
        return msgspec.convert(value, shape)
    except msgspec.ValidationError as error:
        raise invalid_reply(f"isn't of its API's form: {str(error)[:200]}") from None


def read_call(id: object, name: object, arguments: object) -> ToolCall:
    """Endpoints differ: some give no id, and the arguments come as an object or as its text."""
    if isinstance(arguments, str):
        try:
            arguments = msgspec.json.decode(without_lone_surrogates(arguments.encode()))
        except (msgspec.DecodeError, RecursionError):
            arguments = None
    return ToolCall(
        id if id and isinstance(id, str) else f"call_{uuid.uuid4().hex[:24]}",
        name if name and isinstance(name, str) else "unnamed",
        arguments if isinstance(arguments, dict) else None,
    )


def _refusal(status: int, body: object, key: Secret) -> ServiceError:
    if status == 429:
        message = "The model's endpoint is still rate-limited after every retry."
        return ResourceExhausted("MODEL_RATE_LIMITED", message, retry_after=30)
    if status >= 500 or status == 408:
        return Unavailable("MODEL_UNAVAILABLE", f"The model's endpoint answered {status} to every retry.")
    if status in (401, 403):  # Their own words may quote part of the key.
        message = f"The model's endpoint refused the key ({status}). Check SEALRUN_MODEL_API_KEY."
        return FailedPrecondition("MODEL_REFUSED", message)
    while isinstance(body, dict):
        body = body.get("error") or body.get("message")
    said = str(body or "").replace(key.reveal(), "***")[:500]
    return FailedPrecondition("MODEL_REFUSED", f"The model's endpoint answered {status}. {said}".strip())


class Chat(ABC):
    def __init__(self, sdk: ModuleType, key: Secret, preamble: object) -> None:
        self._sdk = sdk
        self._key = key
        self._messages: list[Any] = []
        self._counted_messages = 0
        self._counted_tokens = _tokens(preamble)

    @property
    def next_input_tokens(self) -> int:
        """The endpoint's own count of what it has seen, and an estimate of the rest."""
        return self._counted_tokens + _tokens(self._messages[self._counted_messages :])

    def tell(self, text: str) -> None:
        self._messages.append({"role": "user", "content": text})

    async def ask(self, max_tokens: int) -> Reply:
        """The next reply, which joins the conversation. Each of its calls must be given an `answer`."""
        estimate = self.next_input_tokens
        sent = len(self._messages)
        reply = self._read_reply(await self._body(self._request(max_tokens)))
        if max(len(each.encode()) for each in (reply.text, *map(str, reply.calls))) > _MAX_REPLY_BYTES:
            raise invalid_reply(f"is over {_MAX_REPLY_BYTES:,} bytes")
        reply = replace(
            reply,
            input_tokens=reply.input_tokens or estimate,
            output_tokens=reply.output_tokens or _tokens(self._messages[sent:]),
        )
        self._counted_messages = len(self._messages)
        self._counted_tokens = reply.input_tokens + reply.output_tokens
        return reply

    async def _body(self, request: Awaitable[Any]) -> Any:
        try:
            content: bytes = (await request).http_response.content
        except self._sdk.APIStatusError as error:
            raise _refusal(error.status_code, error.body, self._key) from None
        except self._sdk.APITimeoutError:
            raise Unavailable("MODEL_UNAVAILABLE", "The model didn't answer in time.") from None
        except self._sdk.APIConnectionError:
            raise Unavailable(
                "MODEL_UNAVAILABLE", "The model's endpoint can't be reached, or hung up."
            ) from None
        if len(content) > _MAX_BODY_BYTES:
            raise invalid_reply(f"is over {_MAX_BODY_BYTES:,} bytes")
        try:  # The SDKs don't check what they parse, and "compatible" endpoints stray.
            return msgspec.json.decode(without_lone_surrogates(content))
        except (ValueError, RecursionError, msgspec.DecodeError):
            raise invalid_reply("isn't JSON") from None

    @abstractmethod
    def answer(self, results: Sequence[ToolResult]) -> None: ...

    @abstractmethod
    def _request(self, max_tokens: int) -> Awaitable[Any]:
        """Send the conversation, and return the SDK's raw response."""

    @abstractmethod
    def _read_reply(self, body: Any) -> Reply:
        """Read a response, and add it to the conversation. A count that it lacks is 0."""
