"""The entry point of each worker process but the first. `WorkerSupervisor` starts it."""

import os
import sys

from sealrun_server.lifetime import run_server
from sealrun_server.main import startup_errors_explained
from sealrun_server.reader import SettingsReader
from sealrun_server.workers import WorkerLaunch

if __name__ == "__main__":
    launch = WorkerLaunch.from_line(sys.stdin.readline())
    for descriptor in launch.plan.descriptors:
        os.set_inheritable(descriptor, False)  # No sandbox may get them.
    with startup_errors_explained():
        run_server(SettingsReader(launch.overrides, launch.egress_hosts), launch.only, plan=launch.plan)
