"""Run `uv pip` for this environment, with the index that pip is configured to use, which uv doesn't read."""

import os
import subprocess
import sys
from pathlib import Path


def pip_setting(name: str) -> str:
    if value := os.environ.get(f"PIP_{name.upper().replace('-', '_')}"):
        return value
    command = [sys.executable, "-m", "pip", "config", "get", f"global.{name}"]
    return subprocess.run(command, capture_output=True, text=True).stdout.strip()


if __name__ == "__main__":
    if "UV_INDEX_URL" not in os.environ and (index := pip_setting("index-url")):
        os.environ.setdefault("UV_DEFAULT_INDEX", index)
    if certificates := pip_setting("cert"):
        os.environ.setdefault("SSL_CERT_FILE", certificates)
    uv = Path(sys.executable).with_name("uv")
    os.execv(uv, [uv, "pip", *sys.argv[1:], "--python", sys.executable])
