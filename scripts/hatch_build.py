"""Build hook: bundles the third-party JavaScript, which is never committed, and ships the protos."""

import shutil
import subprocess
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class BundleHook(BuildHookInterface):  # type: ignore[type-arg]
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        if self.target_name != "wheel":
            return
        if not shutil.which("npm"):
            raise SystemExit("Building sealrun needs Node.js 20 or later, with npm, on PATH.")
        folder = Path(self.root, "guest", "bundling")
        if not (folder / "node_modules").exists():
            subprocess.run(["npm", "ci", "--omit=dev", "--no-audit", "--no-fund"], cwd=folder, check=True)
        subprocess.run(["node", "bundle.mjs"], cwd=folder, check=True)
        if version != "editable":
            build_data["force_include"][str(Path(self.root, "protos"))] = "sealrun/protos"
