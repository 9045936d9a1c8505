"""V8's embedding interface, called through ctypes in the library that mini-racer ships.

Only this package knows V8's symbols and memory layouts, which belong to one build. Everything runs on the
calling thread, so a process may fork after `start`. README.md says how to move to a newer V8.
"""

from pathlib import Path

from . import abi, selfcheck
from .abi import UnknownBuildError
from .callbacks import function_callback, interrupt_callback, out_of_memory_callback, rejection_callback
from .context import CodeCache, Context, Handle
from .isolates import Factory

__all__ = [
    "CodeCache",
    "Context",
    "Factory",
    "Handle",
    "UnknownBuildError",
    "function_callback",
    "interrupt_callback",
    "out_of_memory_callback",
    "rejection_callback",
    "start",
]


def start(folder: Path) -> Factory:
    """Load V8 from mini-racer's package folder and check that it is the known build. Call this only once."""
    abi.load(folder)
    selfcheck.check_before_first_isolate()
    factory = Factory()
    selfcheck.check_in_isolate(factory)
    return factory
