"""The command with no server running."""

import os
import pty
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from sealrun_cli.main import COMMANDS
from tests.support.server import COMMAND

DEMO = Path(__file__).parents[2] / "examples" / "demo" / "pipeline.py"


@pytest.mark.parametrize("name", COMMANDS)
def test_each_command_has_help_and_no_option_for_a_token(sealrun, name):
    shown = sealrun(name, "--help").out
    assert f"sealrun {name}" in shown and "--token " not in shown


def test_the_help_loads_no_command():
    code = "import sys, sealrun_cli.main as m; m.build_app(''); assert 'grpc' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_check_lists_what_code_uses_and_points_at_a_fault(sealrun):
    Path("a.py").write_text("import csv\nreturn <api.rows[0]>, {{KEY}}\n")
    found = sealrun("check", "a.py", "--block", "api", "--json").json
    assert (found["secrets"], found["imports"], found["references"][0]["path"]) == (
        ["KEY"],
        ["csv"],
        ["rows", "0"],
    )
    shown = sealrun("check", "a.py", "--block", "api", "--secret", "OTHER", code=1).err.splitlines()
    assert shown[0].startswith("a.py:2:23: error: {{KEY}}")
    assert shown[2].index("^") == shown[1].index("{{KEY}}")
    assert not Path("data").exists()


def test_doctor_proves_this_hosts_isolation(sealrun):
    assert sealrun("doctor").out.endswith("This host can run steps.\n")


def test_a_secret_typed_at_the_prompt_is_kept_for_a_later_run(sealrun):
    with socket.socket() as reserved:  # Where a killed server listened, and nothing does now.
        reserved.bind(("127.0.0.1", 0))
        Path("data").mkdir()
        Path("data/address").write_text(f"127.0.0.1:{reserved.getsockname()[1]}\n")
        ours, theirs = pty.openpty()
        command = [COMMAND, "secrets", "set", "KEY"]
        with subprocess.Popen(
            command, stdin=theirs, stdout=theirs, stderr=theirs, start_new_session=True
        ) as process:
            shown = b""
            while b"Value of KEY" not in shown:
                shown += os.read(ours, 1000)
            os.write(ours, b"hunter2-hunter2\n")
        shown += os.read(ours, 1000)
        os.close(ours)
        os.close(theirs)
        assert process.returncode == 0 and b"hunter2" not in shown
        assert sealrun("run", "-", "-l", "python", stdin="return len({{KEY}})").json == 15
        assert "sealrun serve" in sealrun("sessions", "open", code=1).err


def test_the_demo_masks_its_secret_in_all_three_steps():
    shown = subprocess.run([sys.executable, DEMO], check=True, stdout=subprocess.PIPE, text=True).stdout
    logs = shown.split("\n== ")[1:4]
    assert all("{{PORTAL_KEY}}" in each and "succeeded" in each for each in logs)
    assert "pk_live" not in shown and '"revenue_eur"' in shown
