"""The sealrun client and the generated stubs.

from sealrun import Client

with Client() as client:
    print(client.run("return params.n * 2", inputs={"n": 21}).result)
"""

import importlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from sealrun import errors as errors
    from sealrun._client.public import *  # noqa: F403
else:
    # Loaded on first use, so that a process which wants only the messages doesn't load gRPC.
    def __getattr__(name):
        if name == "errors":
            return importlib.import_module("sealrun.errors")
        if name == "__all__" or name[:1].isupper() or name.endswith("_handle"):
            public = importlib.import_module("sealrun._client.public")
            if name == "__all__" or name in public.__all__:
                return getattr(public, name)
        raise AttributeError(f"module 'sealrun' has no attribute {name!r}")

    def __dir__():
        return sorted({*globals(), *__getattr__("__all__")})
