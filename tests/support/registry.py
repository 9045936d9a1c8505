"""A package registry on loopback, for pip, npm and plain files, with packages that a test makes up."""

import base64
import contextlib
import hashlib
import io
import json
import tarfile
import threading
import zipfile
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit


def tar_of(files, mode="w:gz"):
    """`files` maps a name to its text, or to a TarInfo for a link."""
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode=mode) as archive:
        for name, content in files.items():
            if isinstance(content, tarfile.TarInfo):
                content.name = name
                archive.addfile(content)
            else:
                entry = tarfile.TarInfo(name)
                entry.size, entry.mode = len(content.encode()), 0o755
                archive.addfile(entry, io.BytesIO(content.encode()))
    return buffer.getvalue()


def zip_of(files):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, content in files.items():
            archive.writestr(zipfile.ZipInfo(name), content)
    return buffer.getvalue()


def _wheel(name, version, requires, module, command):
    stem = name.replace("-", "_")
    info = f"{stem}-{version}.dist-info"
    files = {
        f"{module or stem}/__init__.py": f"VERSION = {version!r}\ndef main():\n    print(VERSION)\n",
        f"{info}/METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n"
        + "".join(f"Requires-Dist: {each}\n" for each in requires),
        f"{info}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
    }
    if command:
        files[f"{info}/entry_points.txt"] = f"[console_scripts]\n{command} = {module or stem}:main\n"
    files[f"{info}/RECORD"] = "".join(f"{path},,\n" for path in [*files, f"{info}/RECORD"])
    return f"{stem}-{version}-py3-none-any.whl", zip_of(files)


class Registry:
    def __init__(self, url):
        self.url = url
        self.files = {}  # By path: bytes, a status, or a str to redirect to.
        self.requests = []  # Paths.
        self.authorization = None  # The header that it insists on.
        self._gates = {}
        self._wheels, self._npm = {}, {}

    @property
    def settings(self):
        return {"pip_index_url": f"{self.url}/simple", "npm_registry": f"{self.url}/npm"}

    def add_file(self, name, content):
        self.files[f"/files/{name}"] = content
        return f"{self.url}/files/{name}"

    def add_distribution(self, name, filename, content):
        self._wheels.setdefault(name, []).append(self.add_file(filename, content))
        links = "".join(f'<a href="{url}">{url.rpartition("/")[2]}</a>' for url in self._wheels[name])
        self.files[f"/simple/{name}/"] = links.encode()

    def add_wheel(self, name, version="1.0", requires=(), module=None, command=None):
        self.add_distribution(name, *_wheel(name, version, requires, module, command))

    def add_npm(self, name, version="1.0.0", files=None, **fields):
        manifest = {"name": name, "version": version, **fields}
        contents = {"package.json": json.dumps(manifest), "index.js": f"module.exports = '{version}';"}
        packed = tar_of({f"package/{path}": text for path, text in (contents | (files or {})).items()})
        dist = {
            "tarball": self.add_file(f"{name.replace('/', '-')}-{version}.tgz", packed),
            "integrity": "sha512-" + base64.b64encode(hashlib.sha512(packed).digest()).decode(),
        }
        versions = self._npm.setdefault(name, {})
        versions[version] = {**manifest, "dist": dist}
        page = {"name": name, "versions": versions, "dist-tags": {"latest": max(versions)}}
        self.files[f"/npm/{name}"] = json.dumps(page).encode()

    @contextlib.contextmanager
    def holding(self, path):
        """Requests for the path wait until the block ends."""
        gate = self._gates[path] = threading.Event()
        try:
            yield
        finally:
            gate.set()

    def answer(self, handler):
        path = unquote(urlsplit(handler.path).path)
        self.requests.append(path)
        if gate := self._gates.get(path):
            gate.wait(120)
        found = self.files.get(path, 404)
        if self.authorization not in (None, handler.headers["Authorization"]):
            found = 401
        body = found if isinstance(found, bytes) else b""
        handler.send_response(200 if isinstance(found, bytes) else 302 if isinstance(found, str) else found)
        if isinstance(found, str):
            handler.send_header("Location", found)
        handler.send_header("Content-Type", "text/html" if path.startswith("/simple") else "application/json")
        handler.send_header("Content-Length", str(len(body)))
        handler.end_headers()
        if handler.command == "GET":
            handler.wfile.write(body)


@contextlib.contextmanager
def open_registry(tls=None):
    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"

        def do_GET(self):
            registry.answer(self)

        do_HEAD = do_GET

        def log_message(self, *arguments):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.handle_error = lambda *arguments: None  # Installers hang up when they have seen enough.
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True, do_handshake_on_connect=False)
        registry = Registry(f"{'https' if tls else 'http'}://127.0.0.1:{server.server_port}")
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield registry
        finally:
            server.shutdown()
