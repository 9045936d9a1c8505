"""The frames between the runner and a guest: a kind (one byte), a length (four, big-endian), a payload.

A job is one JOB frame, then its inputs, then each of its values in order, each as any number of
PART frames and one LAST. The guest answers on a channel of its own, which the runner doesn't trust.
"""

import io
import json
import os
import struct
from dataclasses import dataclass
from typing import Any, BinaryIO, TypedDict

HEADER = struct.Struct("!cI")
MAX_REPORT_PAYLOAD = 1024 * 1024  # The runner refuses a guest's frame that is larger.

# From the runner.
JOB = b"J"  # JSON: a JobHeader.
PART = b"p"  # Part of a value, or of the body of the next CALL, ANSWER or DISPLAY.
LAST = b"l"  # The rest of a value.
ANSWER = b"A"  # JSON: {id, result} or {id, error: {name, message}}.

# From the guest.
RESULT = b"R"  # The next part of the result's JSON text.
RESULT_IS_BYTES = b"Y"  # Empty: the result is a string that holds bytes in base64.
# JSON: {media_type, starts_display}. The PART frames before it are one format's content, text as UTF-8.
DISPLAY = b"V"
WARNING = b"W"  # JSON: {reason, message, line?, column?}.
ERROR = b"X"  # JSON: {reason, message, type?, line?, column?, stack?}. It fails the step.
CALL = b"C"  # JSON: {id, method, arguments}.
ABORT = b"B"  # JSON: {id}: the answer to that call is no longer wanted.
STDOUT = b"O"  # Only from an isolate worker; a process has real pipes.
STDERR = b"E"
# JSON: how the step ended. An isolate worker always sends it. Python and Node send {cpu_seconds,
# peak_memory_bytes} as they exit with 0 and leave no process, so that nobody need wait for their end.
DONE = b"D"


class ValueHeader(TypedDict):
    identifier: str
    written: str
    line: int
    is_json: bool


class JobHeader(TypedDict):
    runtime: str  # "isolate", "node", "python" or "shell".
    dialect: str  # "function", "tool" or "script".
    source: str
    written: str
    values: list[ValueHeader]
    secrets: dict[str, str]
    environment: dict[str, str]  # To add to the sandbox's own.
    time_zone: str
    memory_bytes: int
    result_bytes: int
    json_depth: int
    python_paths: list[str]
    node_paths: list[str]
    file_inputs: list[str]  # The inputs that are files.


@dataclass(slots=True)
class GuestJob:
    header: JobHeader
    inputs: bytes  # One JSON object.
    values: list[bytes]  # In the order of `header["values"]`.


def frame(kind: bytes, payload: bytes) -> bytes:
    return HEADER.pack(kind, len(payload)) + payload


def read_frame(stream: BinaryIO) -> tuple[bytes, bytes]:
    """The next frame of a buffered stream."""
    head = stream.read(HEADER.size)
    if len(head) == HEADER.size:
        kind, size = HEADER.unpack(head)
        payload = stream.read(size)
        if len(payload) == size:
            return kind, payload
    raise EOFError("the runner has gone")


def _read_value(stream: BinaryIO) -> bytes:
    parts, kind = [], PART
    while kind != LAST:
        kind, payload = read_frame(stream)
        parts.append(payload)
    return b"".join(parts)


def read_job(stream: BinaryIO) -> GuestJob:
    kind = b""
    while kind != JOB:  # What comes first is a late answer to a worker's previous step.
        kind, payload = read_frame(stream)
    header: JobHeader = json.loads(payload)
    return GuestJob(header, _read_value(stream), [_read_value(stream) for _ in header["values"]])


def sample_job(source: str) -> GuestJob:
    """A job with one value, `__sr_0_`, read as a real one is."""
    header: JobHeader = {
        "runtime": "python",
        "dialect": "function",
        "source": source,
        "written": "",
        "values": [{"identifier": "__sr_0_", "written": "{{A}}", "line": 1, "is_json": True}],
        "secrets": {},
        "environment": {},
        "time_zone": "UTC",
        "memory_bytes": 0,
        "result_bytes": 0,
        "json_depth": 0,
        "python_paths": [],
        "node_paths": [],
        "file_inputs": [],
    }
    frames = frame(JOB, json.dumps(header).encode()) + frame(LAST, b'{"a":1}') + frame(LAST, b"1")
    return read_job(io.BytesIO(frames))


def send(fd: int, kind: bytes, payload: bytes) -> None:
    """Write a payload, as several frames if it is large."""
    for start in range(0, len(payload) or 1, MAX_REPORT_PAYLOAD):
        rest = memoryview(frame(kind, payload[start : start + MAX_REPORT_PAYLOAD]))
        while rest:
            rest = rest[os.write(fd, rest) :]


def send_json(fd: int, kind: bytes, fields: dict[str, Any]) -> None:
    """Write one small record. Its texts must have been cut to fit in a frame."""
    send(fd, kind, json.dumps(fields).encode())
