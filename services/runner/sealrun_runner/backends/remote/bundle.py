"""The guest's code as one runnable archive. It goes with each step, so no image holds an outdated copy."""

import io
import zipfile
from functools import cache
from pathlib import Path

from sealrun_runner import guest

_ONLY_FOR_ISOLATES = {"isolate", "vendor"}


@cache
def guest_bundle() -> bytes:
    top, content = Path(guest.__file__).parent, io.BytesIO()
    with zipfile.ZipFile(content, "w", zipfile.ZIP_DEFLATED) as archive:
        for path in sorted(top.rglob("*")):
            inside = path.relative_to(top)
            if path.suffix in (".py", ".js", ".sh") and _ONLY_FOR_ISOLATES.isdisjoint(inside.parts):
                archive.writestr(f"sealrun_guest/{inside}", path.read_bytes())
        archive.writestr("__main__.py", (top / "remote" / "boot.py").read_bytes())
    return content.getvalue()
