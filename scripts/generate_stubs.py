"""Generate the Python stubs from protos/. With --check, fail if the committed ones are stale."""

import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
PROTOS = ROOT / "protos"
SDK = ROOT / "clients" / "python"


def generate() -> dict[Path, bytes]:
    plugins = Path(sys.executable).parent
    with tempfile.TemporaryDirectory() as out:
        command = [sys.executable, "-m", "grpc_tools.protoc", f"-I{PROTOS}"]
        command += [f"--plugin={plugins / name}" for name in ("protoc-gen-mypy", "protoc-gen-mypy_grpc")]
        command += [f"--python_out={out}", f"--grpc_python_out={out}"]
        command += [f"--mypy_out=quiet:{out}", f"--mypy_grpc_out=quiet:{out}"]
        subprocess.run([*command, *map(str, sorted(PROTOS.rglob("*.proto")))], check=True)
        files = {SDK / path.relative_to(out): path.read_bytes() for path in Path(out).rglob("*.py*")}
    for path in list(files):
        files[path.parent / "__init__.py"] = files[path.parent.parent / "__init__.py"] = b""
    return files


def main() -> int:
    wanted = generate()
    changed = [path for path, text in wanted.items() if not path.exists() or path.read_bytes() != text]
    orphans = [path for path in SDK.rglob("*_pb2*.py*") if path.suffix != ".pyc" and path not in wanted]
    if "--check" in sys.argv:
        for path in changed + orphans:
            print(f"stale: {path.relative_to(ROOT)} (run `make protos`)")
        return 1 if changed or orphans else 0
    for path in changed:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(wanted[path])
    for path in orphans:
        path.unlink()
    return 0


if __name__ == "__main__":
    raise SystemExit(main())
