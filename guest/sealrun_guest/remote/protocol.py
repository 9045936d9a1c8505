"""The files that the runner and a launcher leave for each other in a run's folder.

Providers log commands, variables and stdin, and their streams drop output when cut. So all that matters
travels as numbered files of whole `wire` frames, and the launcher's stdout only says that one is ready.
"""

import struct
from collections.abc import Mapping, Sequence
from typing import Any, NotRequired, TypedDict

FOLDERS = "/step/post"  # Has a folder for each run.
BUNDLE = "guest.zip"
TO_LAUNCHER = "in-{}"  # Starts with LENGTH, since an upload can be seen half-written.
FROM_LAUNCHER = "out-{}"
RECEIPT = "read-"  # Followed by the number of the launcher's files that the runner has read.
STOP = "stop"
LENGTH = struct.Struct("!I")

BATCH_BYTES = 4 * 1024 * 1024  # A file is sent once it has this much; it never has twice that.
WINDOW_BYTES = 8 * BATCH_BYTES  # With this much unread, the step's writes wait.
RECEIPT_EVERY = 8  # The runner sends a receipt after this many files.
HEARTBEAT_SECONDS = 5
ALREADY_STARTED = 75  # The exit code of a second launcher for the same run.

# The runner sends these kinds of frame, in this order.
PLAN = b"P"  # A Plan.
INPUT = b"I"  # An input file's name. DATA frames follow.
DATA = b"d"
CHANNEL = b"c"  # Either way: bytes of the step's own channel.

# The launcher sends these, besides DATA and CHANNEL.
STDOUT = b"o"
STDERR = b"e"
REPORT = b"Z"  # A Report. DATA frames follow for each file that it lists.
UNFIT = b"U"  # An Unfit.


class Plan(TypedDict):
    runtime: str
    timeout: float
    memory_bytes: int
    cpus: int
    processes: int
    disk_bytes: int
    output_files: int
    output_bytes: int
    collect_path: str | None
    time_zone: str
    bin_paths: list[str]
    environment: dict[str, str]  # The image's; never a secret.
    seccomp: dict[str, str]  # The filter for each processor, in hexadecimal.
    setup: str  # A script that installs the image's packages, if they aren't built in.
    setup_seconds: float


class Unfit(TypedDict):
    """The machine can't run the step, which didn't start."""

    reason: str
    message: str


class OutputFile(TypedDict):
    name: str
    size: int
    is_result: bool


class Report(TypedDict):
    """How the step ended. All of its processes have been killed and reaped."""

    code: int  # The exit code, or a signal's number negated.
    signal: str
    breach: str  # A `jail.packets.Breach`, "time" or "stopped".
    wall_seconds: float
    cpu_seconds: float
    peak_memory_bytes: int
    files: list[OutputFile]
    place: Mapping[str, Any]  # A `messages.Place`, for a step that can't report its own.
    refusal: NotRequired[Mapping[str, Any]]  # A `messages.Diagnostic` that says why no file is returned.
    warnings: NotRequired[Sequence[Mapping[str, Any]]]
