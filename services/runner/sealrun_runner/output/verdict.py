"""Decides from the way a step ended whether it succeeded, and if not, which error to report."""

import re
from dataclasses import replace

from sealrun.runner.v1 import outcome_pb2 as pb
from sealrun_base.settings import MIB
from sealrun_guest.shell.names import SCRIPT
from sealrun_runner.backends.usage import Shortage
from sealrun_runner.model.job import Diagnostic, ExitReport, Job, Stop
from sealrun_runner.model.runtimes import RUNTIMES

# The last thing in stderr, or else a fatal complaint, which the output of an EXIT trap may follow.
_BASH_COMPLAINT = re.compile(
    rf"^{re.escape(SCRIPT)}: line (?P<line>[0-9]{{1,8}}): (?P<text>.*?(?P<fatal>: unbound variable)?)\n"
    rf"(?(fatal)(?!(?s:.*)^{re.escape(SCRIPT)}: line )|(?:{re.escape(SCRIPT)}: .*\n)?\Z)",
    re.M,
)
# What makes a process exit with another code than 0, which `allow_nonzero_exit` forgives.
EXIT_REASONS = frozenset({"NONZERO_EXIT", "UNCAUGHT_EXCEPTION", "UNHANDLED_REJECTION"})


def _exit_fault(report: ExitReport, job: Job, stderr_tail: str) -> Diagnostic:
    if report.signal:
        return Diagnostic("KILLED_BY_SIGNAL", f"The step was ended by {report.signal}.")
    message = f"The step exited with code {report.exit_code}."
    line = report.place.line
    complaint = (
        _BASH_COMPLAINT.search(stderr_tail) if RUNTIMES[job.runtime].reports_errors_on_stderr else None
    )
    if complaint:
        said_line = int(complaint["line"])
        said = complaint["text"]
        line = line or said_line
        message += f" Bash said: {said}" if line == said_line else f" Bash said of line {said_line}: {said}"
    return Diagnostic("NONZERO_EXIT", message, line=line, stack=report.place.stack)


def judge(report: ExitReport, job: Job, stderr_tail: str) -> tuple[pb.Status.ValueType, Diagnostic | None]:
    """The step's status, and its error if it has one."""
    if report.stop is Stop.TIMED_OUT:
        message = f"The step ran past its limit of {job.limits.timeout:g} s."
        return pb.STATUS_TIMED_OUT, replace(report.place, reason="TIMED_OUT", message=message, type="")
    too_much = f"The step passed its memory limit of {job.limits.memory_bytes / MIB:g} MiB."
    if report.stop is Stop.OUT_OF_MEMORY:
        return pb.STATUS_OUT_OF_MEMORY, Diagnostic("OUT_OF_MEMORY", too_much)
    if report.error is not None and report.error.reason == "OUT_OF_MEMORY":
        return pb.STATUS_OUT_OF_MEMORY, Diagnostic(
            "OUT_OF_MEMORY", too_much, report.error.type, report.error.line
        )
    if report.error is not None and report.error.reason == Shortage.MEMORY:
        return pb.STATUS_OUT_OF_MEMORY, report.error
    if report.error is not None or report.exit_code:
        return pb.STATUS_FAILED, report.error or _exit_fault(report, job, stderr_tail)
    return pb.STATUS_SUCCEEDED, None
