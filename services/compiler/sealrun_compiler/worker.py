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
from sealrun.type.v1 import code_pb2
from sealrun_base.settings import CodeLimits
from sealrun_compiler.compile import compile_code

LENGTH = struct.Struct("!I")
_PR_SET_PDEATHSIG = 1


def _confine(parent: int) -> None:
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


def main(options: str) -> None:
    given = json.loads(options)
    _confine(given["parent"])
    limits = CodeLimits.model_construct(data_dir=Path(), **given["limits"])
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # Whatever a parser prints must not pass for a reply.

    for language in (code_pb2.LANGUAGE_JAVASCRIPT, code_pb2.LANGUAGE_PYTHON, code_pb2.LANGUAGE_SHELL):
        # Only a warm-up: a front end that is broken will fail its own requests, and not the others.
        with contextlib.suppress(Exception):
            compile_code(pb.CompileRequest(language=language, code="x"), limits)
    try:
        _send(replies, b"")
        while header := sys.stdin.buffer.read(LENGTH.size):
            request = pb.CompileRequest.FromString(sys.stdin.buffer.read(*LENGTH.unpack(header)))
            _send(replies, compile_code(request, limits).SerializeToString())
    except BrokenPipeError:
        pass
    except Exception as error:
        # An exception's own text could quote the code, so only its type and frames are logged.
        frames = "".join(traceback.format_tb(error.__traceback__))
        print(f"The compiler failed with {type(error).__qualname__}\n{frames}", file=sys.stderr, flush=True)
        os._exit(1)
    os._exit(0)  # V8's threads would delay an orderly exit, and there is nothing to save.
