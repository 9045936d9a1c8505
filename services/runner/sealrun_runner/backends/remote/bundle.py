"""The guest's code as one runnable archive. It goes with each step, so no image holds an outdated copy."""

import io
import zipfile
from functools import cache
from pathlib import Path

import sealrun_guest

_ONLY_FOR_ISOLATES = {"isolate", "vendor"}
_ALSO_FOR_NODE = {f"javascript/vendor/{name}.js" for name in ("encoding", "charsets", "language")}


@cache
def guest_bundle() -> bytes:
    top = Path(sealrun_guest.__file__).parent
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w", zipfile.ZIP_DEFLATED) as archive:
        for path in sorted(top.rglob("*")):
            inside = path.relative_to(top)
            is_needed = _ONLY_FOR_ISOLATES.isdisjoint(inside.parts) or str(inside) in _ALSO_FOR_NODE
            if path.suffix in (".py", ".js", ".sh") and is_needed:
                archive.writestr(f"sealrun_guest/{inside}", path.read_bytes())
        archive.writestr("__main__.py", (top / "remote" / "boot.py").read_bytes())
    return content.getvalue()
