"""Makes Python functions callable by V8.

Keep each callback for as long as an isolate may call it. The function must not raise, because an exception
can't pass through V8's frames.
"""

from collections.abc import Callable

from . import abi
from .context import Handle


def function_callback(function: Callable[[], None]) -> object:
    """For `Context.function`. It is given none of JavaScript's arguments, to keep their layout out of use."""
    return abi.FunctionCallback(lambda _arguments: function())


def rejection_callback(function: Callable[[Handle, Handle | None], None]) -> object:
    """The function gets a promise and its reason if nobody handles it, and no reason once somebody does."""

    def on_message(message: abi.PromiseRejectMessage) -> None:
        if message.event == abi.REJECTED_WITH_NO_HANDLER:
            function(message.promise, message.value)
        elif message.event == abi.HANDLER_ADDED_AFTER_REJECT:
            function(message.promise, None)

    return abi.RejectionCallback(on_message)


def out_of_memory_callback(function: Callable[[], None]) -> object:
    """V8 aborts the process if the function returns."""
    return abi.OutOfMemoryCallback(lambda _location, _details: function())


def interrupt_callback(function: Callable[[], None]) -> object:
    return abi.InterruptCallback(lambda _isolate, _data: function())
