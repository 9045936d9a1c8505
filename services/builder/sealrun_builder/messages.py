"""Between the builder's own types and the API's messages."""

import base64
import binascii
from collections.abc import Callable, Sequence
from typing import TypeVar

from sealrun.builder.v1 import builder_pb2 as pb
from sealrun.type.v1 import code_pb2
from sealrun_base.errors import InvalidArgument, invalid_field
from sealrun_base.languages import language_and_dialect
from sealrun_builder.builds import Build, State
from sealrun_builder.catalog import ManagedCli
from sealrun_builder.recipe import BuiltImage
from sealrun_builder.sandboxes import Sandbox
from sealrun_builder.spec import Ecosystem

Item = TypeVar("Item")

_DEFAULT_PAGE, _MAX_PAGE = 50, 200
_SPEC_FIELDS = ("language", "dependencies", "system_packages", "managed_clis")


def ecosystem_of(language: code_pb2.Language.ValueType) -> Ecosystem | None:
    """None for Bash."""
    language, _ = language_and_dialect(language, code_pb2.DIALECT_FUNCTION)
    return {code_pb2.LANGUAGE_SHELL: None, code_pb2.LANGUAGE_PYTHON: Ecosystem.PIP}.get(
        language, Ecosystem.NPM
    )


def sandbox_ecosystem(language: code_pb2.Language.ValueType) -> Ecosystem:
    ecosystem = ecosystem_of(language)
    if ecosystem is None:
        raise invalid_field(
            "language", "choose Python for pip or JavaScript for npm; Bash steps can use either"
        )
    return ecosystem


def updated(old: Sandbox, request: pb.UpdateSandboxRequest) -> pb.Sandbox:
    paths = list(request.update_mask.paths) or [
        name for name in _SPEC_FIELDS if getattr(request.sandbox, name)
    ]
    if not set(paths) <= {"*", *_SPEC_FIELDS}:
        raise invalid_field("update_mask", f"its paths may be {', '.join(_SPEC_FIELDS)} and *")
    kept = sandbox_message(old)
    sources = {name: request.sandbox if {"*", name} & set(paths) else kept for name in _SPEC_FIELDS}
    return pb.Sandbox(**{name: getattr(source, name) for name, source in sources.items()})


def _state(state: State) -> pb.BuildState.ValueType:
    return pb.BuildState.Value(f"BUILD_STATE_{state.name}")


def build_message(build: Build) -> pb.Build:
    message = pb.Build(id=build.id, state=_state(build.state), summary=build.summary, attempts=build.attempts)
    if failure := build.failure:
        message.failure.kind = pb.BuildFailure.Kind.Value(f"KIND_{failure.kind.name}")
        message.failure.package, message.failure.message = failure.package, failure.message
    if build.built:
        image = build.built.image
        message.image_id, message.size_bytes = image.id, sum(each.unpacked_bytes for each in image.layers)
    for field, moment in (
        (message.create_time, build.create_time),
        (message.start_time, build.start_time),
        (message.end_time, build.end_time),
        (message.retry_time, build.due_time if build.failure else None),
    ):
        if moment:
            field.FromDatetime(moment)
    return message


def sandbox_message(sandbox: Sandbox) -> pb.Sandbox:
    is_pip = sandbox.ecosystem is Ecosystem.PIP
    message = pb.Sandbox(
        name=sandbox.name,
        language=code_pb2.LANGUAGE_PYTHON if is_pip else code_pb2.LANGUAGE_JAVASCRIPT,
        dependencies=sandbox.spec.pip or sandbox.spec.npm,
        system_packages=sandbox.spec.system_packages,
        managed_clis=sandbox.spec.managed_clis,
        state=_state(sandbox.state),
        build=build_message(sandbox.build),
        image_id=sandbox.built.image.id if sandbox.built else "",
        etag=sandbox.etag,
    )
    message.create_time.FromDatetime(sandbox.create_time)
    message.update_time.FromDatetime(sandbox.update_time)
    return message


def lock_message(built: BuiltImage) -> pb.Lock:
    lock = pb.Lock(image_id=built.image.id)
    for each in built.packages:
        source = pb.LockedPackage.Source.Value(f"SOURCE_{each.source.name}")
        lock.packages.add(source=source, name=each.name, version=each.version)
    lock.packages.sort(key=lambda each: (each.source, each.name))
    return lock


def cli_message(cli: ManagedCli) -> pb.ManagedCli:
    return pb.ManagedCli(
        name=cli.name,
        group=cli.group,
        version=cli.version,
        description=cli.description,
        commands=cli.commands,
        machines=sorted(cli.artifacts),
    )


def bad_page_token() -> InvalidArgument:
    return invalid_field("page_token", "it isn't from this list")


class Page:
    """A list's request. Fetch `size + 1` items after `place`, and give them to `cut`."""

    def __init__(self, size: int, token: str) -> None:
        if size < 0:
            raise invalid_field("page_size", "it can't be negative")
        self.size = min(size or _DEFAULT_PAGE, _MAX_PAGE)
        try:
            self.place = base64.b64decode(token, b"-_", validate=True).decode("ascii")
        except (binascii.Error, ValueError):
            raise bad_page_token() from None
        if not self.place.isprintable():
            raise bad_page_token()

    def cut(self, items: Sequence[Item], place_of: Callable[[Item], str]) -> tuple[Sequence[Item], str]:
        """The page, and the next one's token."""
        more = len(items) > self.size
        place = place_of(items[self.size - 1]) if more else ""
        return items[: self.size], base64.urlsafe_b64encode(place.encode()).decode()
