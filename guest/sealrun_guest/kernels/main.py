"""Turns a process of a stateful session into a kernel: an interpreter that outlives its steps.

A kernel reads jobs from its channel and answers each with the usual frames, and then with one DONE that has
the step's exit code. It sends nothing between steps. SIGINT interrupts a step, and is ignored between them.
If a kernel exits, its state is gone.
"""

import gc
import os
import sys
import traceback
from typing import NoReturn

from ..python import main as plain_python
from . import NOTEBOOK_PACKAGES
from .node import main as node
from .shell import main as shell


def warm() -> None:
    """In a zygote that serves only stateful sessions."""
    plain_python.leave_displays_to_ipython()
    sys.path.append(NOTEBOOK_PACKAGES)
    from .python import main as python  # It loads IPython, which no other zygote has.

    python.warm()


def serve(runtime: str, channel: int, memory_bytes: int) -> NoReturn:
    try:
        os.set_inheritable(channel, False)
        gc.enable()
        if runtime == "node":
            node.serve(channel, memory_bytes)
        elif runtime == "shell":
            shell.serve(channel)
        else:
            from .python import main as python

            python.serve(channel)
    except (EOFError, ConnectionError):  # The session is over.
        os._exit(0)
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(1)
