"""The check of V8 at start-up. V8 loads once in a process, so each case has a process of its own."""

import subprocess
import sys

import pytest


def start_v8(before="", after=""):
    code = f"""
import ctypes, os
from sealrun_guest.javascript import worker
from sealrun_guest.javascript.v8 import abi
{before}
worker.warm()
{after}
"""
    return subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, timeout=60)


def test_the_pinned_build_passes_and_starts_no_thread():
    started = start_v8(after="print(len(os.listdir('/proc/self/task')))")
    assert (started.returncode, started.stdout, started.stderr) == (0, "1\n", "")


@pytest.mark.parametrize(
    ("mistake", "named"),
    [
        ("abi.VERSION = '1.0'", "not 1.0"),
        ("abi._FUNCTIONS['gone'] = abi._Function('_ZN2v84GoneEv', None, [])", "_ZN2v84GoneEv"),
        ("abi.HandleScopeData.OFFSET = 0", "HandleScopeData"),
        ("abi.TryCatch = abi.P * 1", "TryCatch"),
        ("abi.ScriptOrigin.line_offset = abi.ScriptOrigin.column_offset", "ScriptOrigin"),
        ("abi.CONSUME_CODE_CACHE = 0", "CachedData"),
        ("abi.HANDLER_ADDED_AFTER_REJECT = 2", "PromiseRejectMessage"),
        ("abi.ALLOCATE_SLOT = abi.ALLOCATE_UNINITIALIZED_SLOT", "Allocator"),
    ],
)
def test_another_build_is_refused_with_the_cause(mistake, named):
    started = start_v8(before=mistake)
    assert started.returncode == 1
    last_line = started.stderr.splitlines()[-1]
    assert "UnknownBuildError" in last_line
    assert named in last_line
