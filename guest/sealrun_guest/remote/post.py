"""The files that the runner and a launcher leave for each other in a run's folder.

Providers log commands, variables and stdin, and their streams drop output when cut. So all that matters
travels as numbered files of whole `wire` frames, and the launcher's stdout only says that one is ready.
"""

import struct
from typing import TypedDict

FOLDERS = "/step/post"  # Has a folder for each run.
BUNDLE = "guest.zip"
TO_LAUNCHER = "in-{}"  # Starts with LENGTH, since an upload can be seen half-written.
FROM_LAUNCHER = "out-{}"
RECEIPT = "read-"  # Followed by the number of the launcher's files that the runner has read.
STOP = "stop"
LENGTH = struct.Struct("!I")

PARCEL_BYTES = 4 * 1024 * 1024  # A file is sent once it has this much; it never has twice that.
WINDOW_BYTES = 8 * PARCEL_BYTES  # With this much unread, the step's writes wait.
RECEIPT_EVERY = 8  # Files.
HEARTBEAT_SECONDS = 5
ALREADY_STARTED = 75  # The exit code of a second launcher for the same run.

# From the runner, in this order.
PLAN = b"P"  # JSON: a Plan.
INPUT = b"I"  # An input file's name. DATA frames follow.
DATA = b"d"
CHANNEL = b"c"  # Either way: bytes of the step's own channel.

# From the launcher.
STDOUT = b"o"
STDERR = b"e"
ENDING = b"Z"  # JSON: how the step ended. DATA frames follow for each file that it lists.
UNFIT = b"U"  # JSON: {reason, message}. The machine can't run the step, which didn't start.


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
