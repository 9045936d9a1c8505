"""One definition of each method, for the blocking client and the asyncio one.

A method is written once, as a coroutine over a transport. The blocking transport's coroutines never
suspend, so they can be run to their end with no event loop and no thread. The decorators here do
that, and tell a type checker which form each client has.
"""

import contextlib
import functools
from collections.abc import AsyncGenerator, Awaitable, Callable, Coroutine, Generator
from typing import Any, Concatenate, Generic, ParamSpec, TypeVar, overload

P = ParamSpec("P")
R = TypeVar("R")


class Sync:
    """Marks the parts of a `Client`."""


class Async:
    """Marks the parts of an `AsyncClient`."""


Mode = TypeVar("Mode", bound=Sync | Async)


class Modal(Generic[Mode]):
    _blocking: bool


def run_blocking(work: Awaitable[R]) -> R:
    """Run a coroutine that never suspends to its end, with no event loop."""
    try:
        work.__await__().send(None)
    except StopIteration as end:
        return end.value  # type: ignore[no-any-return]
    raise RuntimeError("A method of the blocking client awaited something other than its transport.")


def iterate_blocking(items: AsyncGenerator[R, None]) -> Generator[R, None, None]:
    """Iterate an async generator that never suspends, even in a thread that runs an event loop."""
    try:
        while True:
            try:
                item = run_blocking(anext(items))
            except StopAsyncIteration:
                return
            yield item
    finally:
        run_blocking(items.aclose())


class _Method:
    """A descriptor that gives an async method the form of the client on which it is looked up."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function
        self.__doc__ = function.__doc__

    def _adapt(self, bound: Callable[..., Any], blocking: bool) -> Callable[..., Any]:
        raise NotImplementedError

    def _bind(self, owner: Modal[Any] | None) -> Any:
        if owner is None:  # For `help` and `mock.create_autospec`.
            return self._function
        bound = self._function.__get__(owner)
        adapted = self._adapt(bound, owner._blocking)
        return bound if adapted is bound else functools.wraps(bound)(adapted)


class returning(_Method, Generic[P, R]):
    """A coroutine: called in one client, awaited in the other."""

    def __init__(self, function: Callable[Concatenate[Any, P], Coroutine[Any, Any, R]]) -> None:
        super().__init__(function)

    def _adapt(self, bound: Callable[..., Any], blocking: bool) -> Callable[..., Any]:
        return (lambda *args, **kwargs: run_blocking(bound(*args, **kwargs))) if blocking else bound

    @overload
    def __get__(self, owner: Modal[Sync], kind: Any = None) -> Callable[P, R]: ...
    @overload
    def __get__(self, owner: Modal[Async], kind: Any = None) -> Callable[P, Coroutine[Any, Any, R]]: ...
    def __get__(self, owner: Modal[Any] | None, kind: Any = None) -> Any:
        return self._bind(owner)


class yielding(_Method, Generic[P, R]):
    """An async generator: `for` in one client, `async for` in the other."""

    def __init__(self, function: Callable[Concatenate[Any, P], AsyncGenerator[R, None]]) -> None:
        super().__init__(function)

    def _adapt(self, bound: Callable[..., Any], blocking: bool) -> Callable[..., Any]:
        return (lambda *args, **kwargs: iterate_blocking(bound(*args, **kwargs))) if blocking else bound

    @overload
    def __get__(self, owner: Modal[Sync], kind: Any = None) -> Callable[P, Generator[R, None, None]]: ...
    @overload
    def __get__(self, owner: Modal[Async], kind: Any = None) -> Callable[P, AsyncGenerator[R, None]]: ...
    def __get__(self, owner: Modal[Any] | None, kind: Any = None) -> Any:
        return self._bind(owner)


class entering(_Method, Generic[P, R]):
    """An async generator that yields once: `with` in one client, `async with` in the other.

    It must clean up in `finally`: the blocking form closes it instead of throwing the error in.
    """

    def __init__(self, function: Callable[Concatenate[Any, P], AsyncGenerator[R, None]]) -> None:
        super().__init__(function)

    def _adapt(self, bound: Callable[..., Any], blocking: bool) -> Callable[..., Any]:
        if blocking:
            return contextlib.contextmanager(lambda *args, **kwargs: iterate_blocking(bound(*args, **kwargs)))
        return contextlib.asynccontextmanager(bound)

    @overload
    def __get__(
        self, owner: Modal[Sync], kind: Any = None
    ) -> Callable[P, contextlib.AbstractContextManager[R, None]]: ...
    @overload
    def __get__(
        self, owner: Modal[Async], kind: Any = None
    ) -> Callable[P, contextlib.AbstractAsyncContextManager[R, None]]: ...
    def __get__(self, owner: Modal[Any] | None, kind: Any = None) -> Any:
        return self._bind(owner)
