"""What the runner asks of a child of a stateful jail. An order is the JOB frame that opens its channel.

The jail's first process never reads one, so it holds no path, command or variable of the session's.
"""

from typing import Literal, NotRequired, TypedDict


class Interpret(TypedDict):
    """Become a context's interpreter, which then takes one job after another on the same channel."""

    kind: Literal["interpret"]
    runtime: str
    directory: str
    environment: dict[str, str]


class Execute(TypedDict):
    """Become a program. The channel closes if it starts, and otherwise gets an ERROR frame with a `Fault`."""

    kind: Literal["execute"]
    command: list[str]
    directory: str
    environment: dict[str, str]


class FileOrder(TypedDict):
    """Work on files, answer, and exit. A "write" is followed by a LAST frame with its data.

    The answer is a RESULT frame for each `FileEntry`, PART frames for any content, and then DONE or an
    ERROR frame with a `Fault`.
    """

    kind: Literal["list", "stat", "read", "write", "make_folder", "move", "remove"]
    path: str  # Absolute.
    new_path: NotRequired[str]
    depth: NotRequired[int]
    offset: NotRequired[int]


class Collect(TypedDict):
    """Send what is under `$STEP_OUT` and delete it, or only delete it.

    The answer is any WARNING frames, then for each file a RESULT frame with its `packets.OutputFile` and PART
    frames of that size together, and then DONE. An ERROR frame with a `messages.Diagnostic` ends it early.
    """

    kind: Literal["collect"]
    discard: bool
    output_files: int
    output_bytes: int
    collect_path: str | None


class FileEntry(TypedDict):
    path: str
    mode: int  # As `st_mode`, with the type's bits.
    size: int
    modified_ns: int
    link_target: str


class Fault(TypedDict):
    errno: int


Order = Interpret | Execute | FileOrder | Collect
