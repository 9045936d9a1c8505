"""envd's `Filesystem` service: listing, describing, making, moving and removing."""

import posixpath
import stat
from typing import Any

import msgspec
from google.protobuf.empty_pb2 import Empty
from starlette.routing import Route

from sealrun.runner.v1 import session_service_pb2 as pb
from sealrun_gateway.e2b.access import USER, Access, Sandbox
from sealrun_gateway.e2b.errors import E2bRoute, connect_error, refusing
from sealrun_gateway.e2b.options import Count
from sealrun_gateway.e2b.procedures import stream_error, unary

_SERVICE = "/filesystem.Filesystem"


class _Path(msgspec.Struct):
    path: str = ""
    depth: Count = 1


class _Move(msgspec.Struct):
    source: str
    destination: str


def _entry(file: pb.SessionFile) -> dict[str, Any]:
    is_folder = file.kind == pb.SessionFile.KIND_FOLDER
    entry = {
        "name": posixpath.basename(file.path),
        "type": "FILE_TYPE_DIRECTORY" if is_folder else "FILE_TYPE_FILE",
        "path": file.path,
        "size": str(file.size_bytes),
        "mode": file.mode,
        "permissions": stat.filemode(stat.S_IMODE(file.mode) | (stat.S_IFDIR if is_folder else stat.S_IFREG)),
        "owner": USER,
        "group": USER,
        "modifiedTime": file.modify_time.ToJsonString(),
    }
    if file.link_target:
        entry["symlinkTarget"] = file.link_target
    return entry


async def _list(sandbox: Sandbox, asked: _Path) -> object:
    request = pb.ListSessionFilesRequest(session=sandbox.session, path=asked.path, depth=asked.depth)
    listed = await sandbox.caller.call(
        "SessionService.ListSessionFiles", request, pb.ListSessionFilesResponse
    )
    return {"entries": [_entry(each) for each in listed.files]}


async def _stat(sandbox: Sandbox, asked: _Path) -> object:
    request = pb.StatSessionFileRequest(session=sandbox.session, path=asked.path)
    return {
        "entry": _entry(await sandbox.caller.call("SessionService.StatSessionFile", request, pb.SessionFile))
    }


async def _make_folder(sandbox: Sandbox, asked: _Path) -> object:
    request = pb.MakeSessionFolderRequest(session=sandbox.session, path=asked.path)
    folder = await sandbox.caller.call("SessionService.MakeSessionFolder", request, pb.SessionFile)
    return {"entry": _entry(folder)}


async def _move(sandbox: Sandbox, asked: _Move) -> object:
    request = pb.MoveSessionFileRequest(
        session=sandbox.session, path=asked.source, new_path=asked.destination
    )
    return {
        "entry": _entry(await sandbox.caller.call("SessionService.MoveSessionFile", request, pb.SessionFile))
    }


async def _remove(sandbox: Sandbox, asked: _Path) -> object:
    request = pb.RemoveSessionFileRequest(session=sandbox.session, path=asked.path)
    await sandbox.caller.call("SessionService.RemoveSessionFile", request, Empty)
    return {}


def routes(access: Access) -> list[Route]:
    no_watching = refusing(access.sandbox, "watching a folder", "List it instead.")
    return [
        unary(access, f"{_SERVICE}/ListDir", _Path, _list),
        unary(access, f"{_SERVICE}/Stat", _Path, _stat),
        unary(access, f"{_SERVICE}/MakeDir", _Path, _make_folder),
        unary(access, f"{_SERVICE}/Move", _Move, _move),
        unary(access, f"{_SERVICE}/Remove", _Path, _remove),
        E2bRoute("POST", f"{_SERVICE}/CreateWatcher", no_watching, connect_error),
        E2bRoute("POST", f"{_SERVICE}/WatchDir", no_watching, stream_error),
    ]
