"""Web servers on loopback for the network's tests: plain, TLS, a proxy and package registries."""

import base64
import contextlib
import gzip
import hashlib
import io
import json
import socket
import socketserver
import ssl
import tarfile
import threading
import zipfile
import zlib
from dataclasses import dataclass
from email.message import Message
from http.server import BaseHTTPRequestHandler
from urllib.parse import parse_qsl, urlsplit

import brotli
import zstandard

from sealrun_net.certificates import Authority

COMPRESSORS = {
    "gzip": gzip.compress,
    "deflate": zlib.compress,
    "br": brotli.compress,
    "zstd": zstandard.compress,
}


@dataclass
class Seen:
    method: str
    target: str
    headers: Message
    body: bytes
    client_port: int


class Server(socketserver.ThreadingTCPServer):
    daemon_threads = True
    request_queue_size = 128

    def __init__(self, handler, context=None):
        super().__init__(("127.0.0.1", 0), handler)
        self.port, self.seen, self.context = self.server_address[1], [], context

    def finish_request(self, request, address):
        request.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        with (
            contextlib.suppress(OSError),  # Many a test's client hangs up on purpose.
            self.context.wrap_socket(request, server_side=True) if self.context else request as stream,
        ):
            super().finish_request(stream, address)


@contextlib.contextmanager
def listening(handler, context=None):
    with Server(handler, context) as server:
        thread = threading.Thread(target=server.serve_forever, args=(0.01,))
        thread.start()
        try:
            yield server
        finally:
            server.shutdown()
            thread.join()


class Issuer:
    """An authority for the tests' own TLS servers."""

    def __init__(self, folder):
        self._authority, self.bundle = Authority(), folder / "test-authority.pem"
        self.bundle.write_text(self._authority.certificate)

    def context(self, host) -> ssl.SSLContext:
        return self._authority.server_context(host)


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def log_message(self, *_):
        pass

    def _read_body(self):
        if "chunked" not in self.headers.get("transfer-encoding", ""):
            return self.rfile.read(int(self.headers.get("content-length", 0)))
        body = b""
        while size := int(self.rfile.readline(), 16):
            body += self.rfile.read(size + 2)[:-2]
        self.rfile.readline()
        return body

    def do_GET(self):
        self.body, parts = self._read_body(), urlsplit(self.path)
        self.server.seen.append(
            Seen(self.command, self.path, self.headers, self.body, self.client_address[1])
        )
        self.answer(parts.path, dict(parse_qsl(parts.query)))

    do_POST = do_PUT = do_PATCH = do_DELETE = do_HEAD = do_TRACE = do_GET

    def reply(self, body=b"", status=200, **headers):
        self.send_response(status)
        for name, value in {"content_length": len(body), **headers}.items():
            if value is not None:
                self.send_header(name.replace("_", "-"), str(value))
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)


class Api(Handler):
    """By default, answers with the request."""

    def answer(self, path, query):
        headers = {name.lower(): value for name, value in self.headers.items()}
        fields = {"method": self.command, "target": self.path, "headers": headers}
        echo = json.dumps({**fields, "body": self.body.decode("latin-1")}).encode()
        match path:
            case "/redirect":
                self.reply(status=int(query.get("status", 302)), location=query.get("to", self.path))
            case "/zeros":
                self.reply(content_length=query["size"])
                block, (blocks, rest) = bytes(2**20), divmod(int(query["size"]), 2**20)
                self.wfile.writelines([*[block] * blocks, bytes(rest)])
            case "/compressed":
                body = bytes(int(query["size"])) if "size" in query else echo
                packed = COMPRESSORS.get(query["as"], bytes)(body)
                self.reply(packed[:-4] if "cut" in query else packed, content_encoding=query["as"])
            case "/dribble":
                self.reply(content_length=None, transfer_encoding="chunked")
                self.wfile.writelines([*(b"1\r\n%c\r\n" % byte for byte in echo), b"0\r\n\r\n"])
            case "/cut":
                self.reply(b"half", content_length=query.get("size", 100))
                self.close_connection = True
            case "/last":  # Hangs up without having said so.
                self.reply(echo)
                self.close_connection = True
            case "/hang":
                self.rfile.read(1)
            case "/socket":
                self.reply(status=101, content_length=None, connection="upgrade", upgrade="websocket")
                self.wfile.write(self.rfile.readline().strip() + b" " + headers["x-key"].encode())
                self.close_connection = True
            case "/data/2.5/weather":
                weather = {"main": {"temp": 21.5, "humidity": 40}, "weather": [{"description": "clear sky"}]}
                self.reply(json.dumps(weather).encode(), content_type="application/json")
            case _:
                self.reply(echo, content_type="application/json", x_echo=headers.get("x-key"))


class Proxy(Handler):
    """Tunnels to loopback, whichever host is asked for."""

    def do_CONNECT(self):
        self.server.seen.append(Seen("CONNECT", self.path, self.headers, b"", self.client_address[1]))
        self.close_connection = True
        if self.headers["proxy-authorization"] != "Basic " + base64.b64encode(b"ann:gate-key").decode():
            self.reply(status=407)
            return
        with socket.create_connection(("127.0.0.1", int(self.path.rpartition(":")[2]))) as upstream:
            self.reply(content_length=None)
            splice(self.connection, upstream)


def splice(one, other):
    threading.Thread(target=_copy, args=(one, other), daemon=True).start()
    _copy(other, one)


def _copy(source, target):
    with contextlib.suppress(OSError):
        while data := source.recv(65536):
            target.sendall(data)
        target.shutdown(socket.SHUT_WR)


def wheel(name):
    """Its file name, metadata and content. The module has `WORD`, which is its name."""
    metadata, info = f"Metadata-Version: 2.1\nName: {name}\nVersion: 1.0\n", f"{name}-1.0.dist-info"
    files = {f"{name}.py": f"WORD = {name!r}\n", f"{info}/METADATA": metadata, f"{info}/RECORD": ""}
    files[f"{info}/WHEEL"] = "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n"
    with zipfile.ZipFile(content := io.BytesIO(), "w") as archive:
        for path, text in files.items():
            archive.writestr(zipfile.ZipInfo(path), text)
    return f"{name}-1.0-py3-none-any.whl", metadata.encode(), content.getvalue()


def _tarball(name):
    files = {"package.json": json.dumps({"name": name, "version": "1.0.0"})}
    files["index.js"] = f"exports.word = {json.dumps(name)};"
    with tarfile.open(fileobj=(content := io.BytesIO()), mode="w") as archive:
        for path, text in files.items():
            member = tarfile.TarInfo(f"package/{path}")
            member.size = len(text)
            archive.addfile(member, io.BytesIO(text.encode()))
    return gzip.compress(content.getvalue(), mtime=0)


class PrivateRegistry(Handler):
    """Has `plum` for pip below /pypi/, and `plum` and `@fruit/pear` for npm below /npm/."""

    PASSWORD = "registry-key-5512"

    def answer(self, path, query):
        login = "Basic " + base64.b64encode(f"ann:{self.PASSWORD}".encode()).decode()
        filename, metadata, content = wheel("plum")
        name = path.removeprefix("/npm/").replace("%2f", "/").partition("/-/")[0]
        if self.headers["authorization"] not in (login, f"Bearer {self.PASSWORD}"):
            self.reply(f"Not valid: {self.headers['authorization']}".encode(), 401)
        elif path == "/pypi/plum/":
            href = f"../../files/{filename}#sha256={hashlib.sha256(content).hexdigest()}"
            page = f'<a href="{href}" data-requires-python="&gt;=3" data-core-metadata="true">{filename}</a>'
            self.reply(gzip.compress(page.encode()), content_type="text/html", content_encoding="gzip")
        elif path.startswith("/files/"):
            self.reply(status=302, location=path.replace("files", "store"))
        elif path.startswith(f"/store/{filename}"):
            self.reply(metadata if path.endswith(".metadata") else content)
        elif name not in ("plum", "@fruit/pear"):
            self.reply(status=404)
        elif path.endswith(".tgz"):
            self.reply(_tarball(name))
        else:
            scheme = "https" if self.server.context else "http"
            dist = {"tarball": f"{scheme}://{self.headers['host']}/npm/{name}/-/package-1.0.0.tgz"}
            dist["integrity"] = "sha512-" + base64.b64encode(hashlib.sha512(_tarball(name)).digest()).decode()
            versions = {"1.0.0": {"name": name, "version": "1.0.0", "dist": dist}}
            self.reply(
                json.dumps({"name": name, "dist-tags": {"latest": "1.0.0"}, "versions": versions}).encode()
            )
