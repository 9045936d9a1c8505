"""Checks a Map request, apart from its items' values."""

from dataclasses import replace

from sealrun.runner.v1.runner_pb2 import MapRequest
from sealrun_base.errors import invalid_field
from sealrun_runner.model.step import Step, parse_step
from sealrun_runner.settings import RunnerSettings

MAX_ITEMS = 100_000
MAX_CONCURRENCY = 64


def parse_map(request: MapRequest, settings: RunnerSettings, size_bytes: int = 0) -> Step:
    if not request.HasField("step"):
        raise invalid_field("step", "is required")
    step = parse_step(request.step, settings, request.request_id, size_bytes or request.ByteSize())
    if request.step.session:
        raise invalid_field("step.session", "can't be set in a map, whose items share nothing")
    if request.step.output_table:
        raise invalid_field("step.output_table", "can't be set in a map: each item would replace the table")
    if len(request.items) > MAX_ITEMS:
        problem = f"has {len(request.items):,} entries, and the limit is {MAX_ITEMS:,}"
        raise invalid_field("items", problem, "TOO_MANY_ITEMS")
    if not 0 <= request.concurrency <= MAX_CONCURRENCY:
        raise invalid_field("concurrency", f"must be from 1 to {MAX_CONCURRENCY}")
    if request.HasField("source"):
        if request.items:
            raise invalid_field("source", "can't be set together with `items`")
        value = request.source.list
        if value.WhichOneof("kind") not in ("stored", "table", "json") or value.nested:
            raise invalid_field("source.list", "must be a stored value, a table or JSON with nothing nested")
        if (target := request.source.WhichOneof("target")) and not getattr(request.source, target):
            raise invalid_field(f"source.{target}", "can't be empty")
    return replace(step, map_request=request)
