"""A script that stands between the server and bubblewrap, and becomes the latter.

Under a root server, bubblewrap would leave jailed code as the host's uid 0. So this binds each source
onto a path that anyone can reach, in a mount namespace of its own, and then gives up root for good.
It imports nothing of sealrun's, so that it starts quickly.
"""

import ctypes
import marshal
import os
import resource
import stat
import sys

_STAGE = "/tmp"
_CLONE_NEWNS = 0x20000
_MS_BIND = 0x1000
_MS_REC = 0x4000
_MS_SLAVE = 0x80000
_PR_SET_PDEATHSIG = 1
_SIGKILL = 9

_libc = ctypes.CDLL(None, use_errno=True)


def _check(result: int, action: str) -> None:
    if result < 0:
        raise OSError(ctypes.get_errno(), f"{action}: {os.strerror(ctypes.get_errno())}")


def _mount(source: str, target: str, kind: bytes | None, flags: int) -> None:
    result = _libc.mount(os.fsencode(source), os.fsencode(target), kind, ctypes.c_ulong(flags), None)
    _check(result, f"mounting {target}")


def _stage(sources: set[str]) -> dict[str, str]:
    _check(_libc.unshare(_CLONE_NEWNS), "making a mount namespace")
    _mount("none", "/", None, _MS_REC | _MS_SLAVE)
    opened = {source: os.open(source, os.O_PATH) for source in sources}  # Before the stage covers any.
    _mount("tmpfs", _STAGE, b"tmpfs", 0)
    staged = {}
    for source, fd in opened.items():
        place = staged[source] = f"{_STAGE}/{fd}"
        if stat.S_ISDIR(os.fstat(fd).st_mode):
            os.mkdir(place)
        else:
            os.close(os.open(place, os.O_CREAT | os.O_WRONLY))
        _mount(f"/proc/self/fd/{fd}", place, None, _MS_BIND | _MS_REC)
    return staged


def main() -> None:
    with open(int(sys.argv[1]), "rb") as stream:
        plan = marshal.load(stream)
    # Event loops and the server's own parent leave descriptors open across exec.
    for fd in set(map(int, os.listdir("/proc/self/fd"))) - {0, 1, 2, *plan["fds"]}:
        os.closerange(fd, fd + 1)  # Unlike close, it doesn't mind the listing's own, now gone.
    os.umask(0o022)
    for path in plan["cgroups"]:
        with open(path, "w") as members:
            members.write("0")
    # A host path comes as a pair: what to bind, and the way on from there.
    sources = {argument[0] for argument in plan["arguments"] if isinstance(argument, tuple)}
    places = {source: source for source in sources}
    program = os.open(plan["program"], os.O_PATH)
    if os.geteuid() == 0:
        places = _stage(sources)
        os.setgroups([])
        os.setresgid(plan["gid"], plan["gid"], plan["gid"])
        os.setresuid(plan["uid"], plan["uid"], plan["uid"])
    _check(_libc.prctl(_PR_SET_PDEATHSIG, ctypes.c_ulong(_SIGKILL)), "following the server")
    if os.getppid() != plan["parent"]:
        sys.exit("the server has gone")
    for kind, wanted in {resource.RLIMIT_CORE: 0, **plan["rlimits"]}.items():
        ceiling = resource.getrlimit(kind)[1]
        limit = wanted if ceiling == resource.RLIM_INFINITY else min(wanted, ceiling)
        resource.setrlimit(kind, (limit, limit))
    # Through a descriptor, the options are in no process's command line.
    options = _libc.memfd_create(b"options", 0)  # Not every build of Python has `os.memfd_create`.
    _check(options, "making a file in memory")
    with open(options, "wb", closefd=False) as stream_out:
        for argument in plan["arguments"]:
            text = places[argument[0]] + argument[1] if isinstance(argument, tuple) else argument
            stream_out.write(os.fsencode(text) + b"\0")
    os.lseek(options, 0, os.SEEK_SET)
    os.execve(program, ["bwrap", "--args", str(options), "--", *plan["command"]], {})


if __name__ == "__main__":
    try:
        main()
    except OSError as error:
        sys.exit(f"can't start the jail: {error}")
