"""Calling a gateway over real HTTP."""

import contextlib
import json
import struct

import httpx

from tests.support.server import Process, eventually


def published_url(process):
    file = process.data_dir / "gateway-address"
    eventually(lambda: file.exists() or process.process.poll() is not None)
    assert file.exists(), process.log.read_text()
    return file.read_text().strip()


@contextlib.contextmanager
def lone_gateway(server, data_dir, **settings):
    """`sealrun serve gateway` in front of a server. Yields its `Process`."""
    peers = {f"{name}_address": each.address for name, each in server.processes.items() if name != "gateway"}
    process = Process(data_dir, "gateway", http_port=0, **peers, **settings)
    try:
        yield process
    finally:
        process.stop()


@contextlib.contextmanager
def gateway_url(server, data_dir):
    """The server's own gateway, or, if its services are split, one on its own."""
    if server.processes["runner"] is server.processes["secrets"]:
        yield published_url(server.processes["runner"])
        return
    with lone_gateway(server, data_dir) as process:
        yield published_url(process)


def client_of(url, token, **options):
    headers = {"authorization": f"Bearer {token}", "x-api-key": token} if token else {}
    options = {"verify": url.startswith("https"), **options}  # Loading the system's CAs is slow.
    return httpx.Client(base_url=url, headers=headers, timeout=170, trust_env=False, **options)


def events_of(response):
    """Each server-sent event's name and data, as it comes."""
    name = None
    pending = b""
    for chunk in response.iter_bytes():
        *lines, pending = (pending + chunk).split(b"\n")
        for line in lines:
            if line.startswith(b"event: "):
                name = line.removeprefix(b"event: ").decode()
            elif line.startswith(b"data: "):
                yield name, json.loads(line.removeprefix(b"data: "))


def framed(*messages):
    encoded = [json.dumps(each).encode() for each in messages]
    return b"".join(struct.pack(">BI", 0, len(each)) + each for each in encoded)


def call_streaming(client, path, *messages, **headers):
    """The replies of a Connect stream, and its last frame."""
    headers = {"content-type": "application/connect+json", **headers}
    response = client.post(path, content=framed(*messages), headers=headers)
    assert response.status_code == 200, response.text
    body = response.content
    frames = []
    while body:
        flags, size = struct.unpack_from(">BI", body)
        frames.append(json.loads(body[5 : 5 + size]))
        body = body[5 + size :]
        assert flags == (0 if body else 2)
    return frames[:-1], frames[-1]


def failure(response):
    """The status and reason of an error, which must have the one shape."""
    body = response.json()
    assert set(body) == {"code", "reason", "message", "violations", "metadata", "retry_after", "details"}
    return response.status_code, body["reason"]
