"""Running the other languages' tools."""

import os
import re
import subprocess
from pathlib import Path

ROOT = Path(__file__).parents[3]


def run(*command, env=None, code=0, **options):
    inherited = {name: value for name, value in os.environ.items() if not name.startswith("SEALRUN_")}
    done = subprocess.run(command, env=inherited | (env or {}), capture_output=True, text=True, **options)
    assert done.returncode == code, done.stdout + done.stderr
    return done


def example(page, language):
    """The first block of this language on a page of the manual."""
    return re.search(rf"```{language}\n(.*?)```", (ROOT / "docs" / page).read_text(), re.S)[1]
