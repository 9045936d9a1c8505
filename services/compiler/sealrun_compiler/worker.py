"""A process that compiles one request at a time, read from stdin and answered on stdout.

Each message is a 4-byte length and a protobuf. An empty first message says that the process is ready.
"""

import contextlib
import ctypes
import json
import os
import resource
import signal
import struct
import sys
import traceback
from pathlib import Path
from typing import BinaryIO

from sealrun.compiler.v1 import compiler_pb2 as pb
from sealrun_base.settings import CodeLimits
from sealrun_compiler.compile import compile_code
from sealrun_compiler.front_ends import FRONT_ENDS

LENGTH = struct.Struct("!I")
_PR_SET_PDEATHSIG = 1


def _confine(parent: int) -> None:
    """Leave no core file of a tenant's code, and never outlive the service."""
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL, 0, 0, 0)
        with contextlib.suppress(OSError):  # Short of memory, the kernel should pick this process first.
            Path("/proc/self/oom_score_adj").write_text("1000")
    if os.getppid() != parent:
        os._exit(0)


def _send(replies: BinaryIO, message: bytes) -> None:
    replies.write(LENGTH.pack(len(message)) + message)
    replies.flush()


def _preload_front_ends(limits: CodeLimits) -> None:
    for language, front_end in FRONT_ENDS.items():
        if front_end.is_preloaded:
            # A front end that is broken will fail its own requests, and must not stop the others.
            with contextlib.suppress(Exception):
                compile_code(pb.CompileRequest(language=language, code="x"), limits)


def main(options: str) -> None:
    given = json.loads(options)
    _confine(given["parent"])
    limits = CodeLimits.model_construct(data_dir=Path(), **given["limits"])
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # Whatever a parser prints must not pass for a reply.

    _preload_front_ends(limits)
    try:
        _send(replies, b"")
        while header := sys.stdin.buffer.read(LENGTH.size):
            (size,) = LENGTH.unpack(header)
            request = pb.CompileRequest.FromString(sys.stdin.buffer.read(size))
            _send(replies, compile_code(request, limits).SerializeToString())
    except BrokenPipeError:
        pass
    except Exception as error:
        # An exception's own text could quote the code, so only its type and frames are logged.
        frames = "".join(traceback.format_tb(error.__traceback__))
        print(f"The compiler failed with {type(error).__qualname__}\n{frames}", file=sys.stderr, flush=True)
        os._exit(1)
    os._exit(0)  # V8's threads would delay an orderly exit, and there is nothing to save.
