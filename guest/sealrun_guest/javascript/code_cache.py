"""V8's compiled code for the files that an isolate loads on first use.

Compiling them is most of what a first use would cost. So it is done once, in the process that workers are
forked from, which has never seen a step.
"""

import ctypes

from . import v8
from .engine import HERE, Context, Handle, module_source
from .v8 import api

_CONSUME_CACHE, _EAGER = 1, 2
_FOLDERS = ("isolate", "shared", "vendor")
# These are tables with little code, or code that few steps need.
_LEFT_OUT = ("vendor/charsets.js", "vendor/idna.js", "vendor/zlib.js")

_caches: dict[str, int] = {}  # The address of each file's `CachedData`, which is never freed.


def _compile(context: Context, path: str, options: int, cache: int | None = None) -> Handle | None:
    name = context.text(b"sealrun:" + path.encode())
    source = v8.ScriptSource(text=context.text(module_source(path)), name=name, cache=cache)
    script: Handle | None = api.compile_source(context.handle, ctypes.byref(source), options, 0)
    return script


def fill(context: Context, preloaded: list[str]) -> None:
    """V8 accepts the code only in isolates from the same snapshot as this one's."""
    for folder in _FOLDERS:
        for file in (HERE / folder).glob("*.js"):
            path = f"{folder}/{file.name}"
            if path not in preloaded and path not in _LEFT_OUT:
                if not (script := _compile(context, path, _EAGER)):
                    raise RuntimeError(f"The isolate's {path} failed to compile.")
                _caches[path] = api.create_cache(api.unbound_script(script))


def load(context: Context, path: str) -> Handle:
    if path not in _caches:
        return context.load(path)
    script = _compile(context, path, _CONSUME_CACHE, _caches[path])
    function: Handle | None = script and api.run(script, context.handle)
    return function or context.number(0)  # Only when the stack is full; V8 then throws.
