"""Build hook: ships the stubs without what ties them to the newest protobuf and grpcio.

Generated code refuses any library older than its generator. A platform can't choose those versions freely,
and the code needs none of what is new, apart from an optional shortcut for gRPC calls.
"""

import re
import tempfile
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

_TIES = re.compile(
    r"""
      ^from\ google\.protobuf\ import\ runtime_version\ .*\n
    | ^_runtime_version\.ValidateProtobufRuntimeVersion\((?s:.*?)^\)\n
    | ^GRPC_GENERATED_VERSION\ =(?s:.*?)^\ {4}\)\n
    | ,\s+_registered_method=True
    | ^\ +server\.add_registered_method_handlers\(.*\n
    """,
    re.MULTILINE | re.VERBOSE,
)


class PortableStubs(BuildHookInterface):  # type: ignore[type-arg]
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        self._folder = tempfile.TemporaryDirectory()
        if version == "editable":
            return
        for stub in Path(self.root, "sealrun").rglob("*_pb2*.py"):
            name = stub.relative_to(self.root)
            portable = Path(self._folder.name, ".".join(name.parts))
            portable.write_text(_TIES.sub("", stub.read_text("utf-8")), "utf-8")
            build_data["force_include"][str(portable)] = name.as_posix()

    def finalize(self, version: str, build_data: dict[str, Any], artifact_path: str) -> None:
        self._folder.cleanup()
