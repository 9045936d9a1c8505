"""Loads our JavaScript files into an isolate: the usual ones into the snapshot, and others on first use.

Compiling a file is most of what its first use would cost. So that is done once, in the zygote, which has
never seen a step.
"""

import functools
from pathlib import Path

from .v8 import CodeCache, Context, Handle

_HERE = Path(__file__).parent
_IN_SNAPSHOT = (
    "shared/builtins.js",
    "shared/wire.js",
    "shared/json.js",
    "shared/work.js",
    "shared/errors.js",
    "shared/inputs.js",
    "shared/result.js",
    "shared/step.js",
    "shared/console.js",
    "isolate/host.js",
    "isolate/loop.js",
    "isolate/globals.js",
    "isolate/main.js",
)
_CACHED_FOLDERS = ("isolate", "shared", "vendor")
# These are tables with little code, or code that few steps need.
_NOT_CACHED = ("vendor/charsets.js", "vendor/idna.js", "vendor/zlib.js")

_caches: dict[str, CodeCache] = {}


@functools.cache
def _source(path: str) -> bytes:
    """One of our CommonJS files, as a function expression."""
    return b'(function (module, require) {"use strict";%b\n})' % (_HERE / path).read_bytes()


def _script_name(path: str) -> bytes:
    return b"sealrun:" + path.encode()


def load(context: Context, path: str) -> Handle:
    """The file's function, which hasn't been called yet."""
    source = context.text(_source(path))
    if path in _caches:
        function = context.evaluate_cached(source, _script_name(path), _caches[path])
    else:
        function = context.evaluate(source, _script_name(path))
    return function or context.number(0)  # It fails only when the stack is full, and V8 then throws.


def boot(context: Context) -> None:
    """Put our runtime into a context for the snapshot."""
    arguments = [context.number(0), context.number(0)]  # `boot.js` has no use for `module` and `require`.
    for path in _IN_SNAPSHOT:
        arguments += (context.text(path.encode()), load(context, path))
    if not context.call(load(context, "isolate/boot.js"), *arguments):
        raise RuntimeError("The isolate's runtime failed to load.")


def fill_caches(context: Context) -> None:
    """The context must come from the snapshot, or V8 would reject the code in a step's isolate."""
    for folder in _CACHED_FOLDERS:
        for file in (_HERE / folder).glob("*.js"):
            path = f"{folder}/{file.name}"
            if path in _IN_SNAPSHOT or path in _NOT_CACHED:
                continue
            cache = context.create_cache(context.text(_source(path)), _script_name(path))
            if not cache:
                raise RuntimeError(f"The isolate's {path} failed to compile.")
            _caches[path] = cache
