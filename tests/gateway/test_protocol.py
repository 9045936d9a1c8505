import contextlib
import socket
from urllib.parse import urlsplit


def test_endless_headers_end_the_connection(url):
    address = urlsplit(url)
    with socket.create_connection((address.hostname, address.port), timeout=30) as connection:
        connection.sendall(b"GET /healthz HTTP/1.1\r\nx-long: " + b"a" * 100_000)
        reply = b""
        with contextlib.suppress(ConnectionResetError):  # A close with bytes unread is a reset.
            reply = connection.recv(1000)
    assert reply == b"" or reply.startswith(b"HTTP/1.1 400")


def test_the_bound_is_for_each_request(http):
    replies = [http.get("/healthz", headers={"x-long": "a" * 30_000}) for _ in range(5)]
    assert [each.status_code for each in replies] == [200] * 5
