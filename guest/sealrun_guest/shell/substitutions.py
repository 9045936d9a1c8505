"""Keeps a Bash step alive until its process substitutions have ended, which Bash itself doesn't.

Each substitution starts by adding its pid to a list, through a hook that the compiler put there. The step's
process stays behind as Bash's parent and adopts them. A script with no substitution has no such parent.
"""

import contextlib
import os
import re
import signal
from typing import NoReturn

from .. import family, paths
from . import position

_LIST = f"{paths.PRIVATE}/substitutions"
# It keeps `$?`, and its last argument is `$_`.
SETUP = f'__sr_join() {{ local __sr_status=$?; builtin echo "$BASHPID" >>{_LIST}; return $__sr_status; }}\n'
_HOOK = "__sr_join"
_RUNS_SCRIPT = re.compile(
    r"\.sh\b|(?:^|[\s;&|(])(?:source|bash)[ \t]|(?:^|[;&|])[ \t]{0,40}\.[ \t]", re.MULTILINE
)

# A new process that has neither slept nor used this much CPU time may not have reached its hook yet.
_STARTING_TICKS = 3
_FIRST_PAUSE_SECONDS, _LONGEST_PAUSE_SECONDS = 0.001, 0.1


def may_occur_in(source: str) -> bool:
    return _HOOK in source or _may_have_unlisted(source)


def _may_have_unlisted(source: str) -> bool:
    """The compiler sees no substitution in text for `eval`, or in another script that this one runs."""
    written = source.count(">(") + source.count("<(")
    return written > source.count(_HOOK) or bool(_RUNS_SCRIPT.search(source))


def fork_supervisor(source: str) -> None:
    """Fork. The child returns, to become Bash; the parent ends as Bash did, once the work is done."""
    family.adopt_orphans()
    # A script's `kill 0` isn't meant for us.
    unblocked = signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
    if (bash := os.fork()) == 0:
        signal.pthread_sigmask(signal.SIG_SETMASK, unblocked)
        return
    while (ended := os.wait())[0] != bash:
        pass
    _wait(has_unlisted=_may_have_unlisted(source))
    _end_as(ended[1])


def _end_as(status: int) -> NoReturn:
    code = os.waitstatus_to_exitcode(status)
    if code < 0:
        if -code != signal.SIGKILL:
            signal.signal(-code, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [-code])
        os.kill(os.getpid(), -code)
    os._exit(code)


def _wait(*, has_unlisted: bool) -> None:
    pause = _FIRST_PAUSE_SECONDS
    own_pipes = _pipes("self")
    # A job may start a child just as it is killed. That orphan is known by the input that it inherited.
    inputs_of_killed_jobs: set[str] = set()
    while family.reap(0)[1]:
        children = family.children_by_parent()
        adopted = children.get(str(os.getpid()), [])
        starting = set(filter(_may_be_starting, adopted))  # Before the list is read, so that none is missed.
        listed = listed_pids()
        awaited = listed.intersection(adopted)
        if has_unlisted:
            candidates = [pid for pid in adopted if _target(pid, "0") not in inputs_of_killed_jobs]
            awaited.update(filter(_is_substitution, candidates))
        if not awaited and not starting:
            return
        # A job that holds a substitution's pipe would keep it from ever seeing the end of its input.
        # Other jobs stay for now, since a substitution may be talking to one.
        needed = {pipe for pid in family.trees(awaited, children) for pipe in _pipes(pid)} - own_pipes
        for pid in family.trees(set(adopted) - awaited - starting, children):
            if needed & _pipes(pid):
                inputs_of_killed_jobs |= ({_target(pid, "0")} & _pipes(pid)) - needed
                with contextlib.suppress(ProcessLookupError):
                    os.kill(int(pid), signal.SIGKILL)
        signal.sigtimedwait([signal.SIGCHLD], pause)
        pause = min(2 * pause, _LONGEST_PAUSE_SECONDS)


def forget() -> None:
    """In a stateful session, before the next step."""
    with contextlib.suppress(FileNotFoundError):
        os.unlink(_LIST)


def listed_pids() -> set[str]:
    try:
        with open(_LIST, errors="replace") as file:
            return set(file.read().split())
    except OSError:
        return set()


def _is_substitution(pid: str) -> bool:
    """Tells a substitution that has no hook from a job."""
    if (answer := position.is_process_substitution(int(pid))) is not None:
        return answer
    # It has become another program. Bash starts a job's programs with SIGQUIT ignored, or in their own group.
    try:
        with open(f"/proc/{pid}/status", "rb") as file:
            ignored = int(file.read().partition(b"\nSigIgn:")[2].split()[0], 16)
        is_job = ignored & (1 << (signal.SIGQUIT - 1)) or os.getpgid(int(pid)) != os.getpgrp()
    except (OSError, IndexError):
        return False
    return not is_job and _target(pid, "0").startswith("pipe:")


def _may_be_starting(pid: str) -> bool:
    """One that has ended counts too, since it may have left a child that we haven't seen."""
    try:
        with open(f"/proc/{pid}/stat", "rb") as file:
            fields = file.read().rpartition(b")")[2].split()
    except OSError:
        return False
    state = fields[0]
    ticks = int(fields[11]) + int(fields[12])  # In user and in kernel mode.
    threads = int(fields[17])
    return (state == b"Z" and threads == 1) or (state in (b"R", b"D") and ticks < _STARTING_TICKS)


def _target(pid: str, fd: str) -> str:
    try:
        return os.readlink(f"/proc/{pid}/fd/{fd}")
    except OSError:
        return ""


def _pipes(pid: str) -> set[str]:
    try:
        targets = [_target(pid, fd) for fd in os.listdir(f"/proc/{pid}/fd")]
    except OSError:
        return set()
    return {target for target in targets if target.startswith("pipe:")}
