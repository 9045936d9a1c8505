"""sealrun beside its peers. The two take turns, round after round, so that a noisy spell hits both."""

import json
import statistics
import sys
from dataclasses import dataclass, field
from typing import Any

from bench import rivals
from bench.server import checked_call, fresh_server
from bench.timing import Calls, Subject, percentile
from tests.support.server import step

PAUSE_SECONDS = 0.04
CALLERS = 4
ROUNDS = 5
_SPELL_SECONDS = 2.0  # Of one subject, by one method, in one round.
_MOST_CALLS = 200

_ROWS = [
    {"id": n, "name": f"customer {n:05}", "total": n * 37 % 1000, "paid": n % 3 > 0} for n in range(1650)
]


def _compact(value: object) -> str:
    return json.dumps(value, separators=(",", ":"))


@dataclass(frozen=True)
class Job:
    name: str
    peer: str
    floors: tuple[float, float]  # The least ratios: of the paced median, and of runs a second.
    language: str
    code: str
    inputs: dict[str, Any]
    expected: str
    fields: dict[str, Any] = field(default_factory=dict)
    rpc: str = "Run"


_ADD = {"a": 2, "b": 40}
JOBS = [
    Job(
        "JavaScript `a + b`", "isolated-vm", (1, 0.5), "javascript", "return params.a + params.b", _ADD, "42"
    ),
    Job(
        "The same, streamed",
        "isolated-vm",
        (1, 0.5),
        "javascript",
        "return params.a + params.b",
        _ADD,
        "42",
        rpc="Execute",
    ),
    Job(
        "JavaScript, filter 100 KB",
        "isolated-vm",
        (0.7, 0.5),
        "javascript",
        "return params.rows.filter((row) => row.paid && row.total > 900)",
        {"rows": _ROWS},
        _compact([row for row in _ROWS if row["paid"] and int(str(row["total"])) > 900]),
    ),
    Job(
        "Python `a + b`",
        "fresh Python",
        (8, 4),
        "python",
        "__sim_result__ = params['a'] + params['b']",
        _ADD,
        "42",
    ),
    Job(
        "Python, import pandas and sum",
        "fresh Python",
        (40, 20),
        "python",
        "import pandas\n__sim_result__ = int(pandas.Series(params['n']).sum())",
        {"n": [2, 40]},
        "42",
        {"dependencies": ["pandas"]},
    ),
    Job(
        "JavaScript with lodash",
        "fresh Node",
        (4, 0.9),
        "javascript",
        "const _ = require('lodash'); return _.sum(params.n)",
        {"n": [2, 40]},
        "42",
        {"dependencies": ["lodash@4.17.21"]},
    ),
    Job("Bash `echo`", "fresh Bash", (1, 0.6), "shell", "echo hello", {}, "hello\n"),
]


@dataclass
class Timings:
    paced: list[float] = field(default_factory=list)
    back_to_back: list[float] = field(default_factory=list)
    rates: list[float] = field(default_factory=list)

    def add_round(self, subject: Subject) -> None:
        typical = statistics.median(subject.latencies(3, PAUSE_SECONDS))
        for seconds, pause in ((self.paced, PAUSE_SECONDS), (self.back_to_back, 0)):
            seconds += subject.latencies(min(_MOST_CALLS, 1 + int(_SPELL_SECONDS / (typical + pause))), pause)
        self.rates.append(subject.rate(CALLERS, _SPELL_SECONDS))

    def summary(self) -> dict[str, float]:
        found = {"rate": statistics.median(self.rates)}
        for name, seconds in (("paced", self.paced), ("back_to_back", self.back_to_back)):
            found |= {name: percentile(seconds, 0.5) * 1000, f"{name}_p99": percentile(seconds, 0.99) * 1000}
        return found


@dataclass(frozen=True)
class Comparison:
    job: Job
    ours: dict[str, float]
    theirs: dict[str, float]

    @property
    def ratios(self) -> tuple[float, float]:
        return self.theirs["paced"] / self.ours["paced"], self.ours["rate"] / self.theirs["rate"]


def measure(only: str = "", rounds: int = ROUNDS) -> list[Comparison]:
    rivals.install()
    found = []
    with fresh_server() as server, rivals.isolated_vm_process() as process:
        for job in (each for each in JOBS if only in each.name):
            message, inputs = step(job.code, job.language, **job.fields), _compact(job.inputs)
            message["inputs"] = {name: {"json": _compact(value)} for name, value in job.inputs.items()}
            subjects: list[Subject] = [
                Calls(checked_call(server, message, job.expected, job.rpc)),
                rivals.IsolatedVm(process, {"code": job.code, "inputs": inputs, "expected": job.expected})
                if job.peer == "isolated-vm"
                else rivals.fresh(job.language, job.code, inputs, job.expected),
            ]
            timings = [Timings(), Timings()]
            for subject in subjects:
                subject.latencies(3, 0)  # Builds the image, and warms each side's caches.
            for _ in range(rounds):
                for subject, each in zip(subjects, timings, strict=True):
                    each.add_round(subject)
            found.append(compared := Comparison(job, *(each.summary() for each in timings)))
            sides = " | ".join(
                " ".join(f"{name} {value:.1f}" for name, value in side.items() if "p99" not in name)
                for side in (compared.ours, compared.theirs)
            )
            print(f"{job.name}: {compared.ratios[0]:.2f}, {compared.ratios[1]:.2f} ({sides})", flush=True)
    return found


if __name__ == "__main__":
    measure(*sys.argv[1:2], rounds=2)
