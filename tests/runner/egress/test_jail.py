"""Programs in the jail, which know nothing of the connection broker."""

import asyncio
import json
import socket
import socketserver
import ssl
import struct

import dns.message
import pytest

from sealrun_runner.egress.main import Contact, TenantPolicy
from tests.support.web import listening

CONNECT = """
import socket
def attempt(host, port):
    try:
        socket.create_connection((host, port), 60).close()
    except OSError as error:
        return type(error).__name__
    return "connected"
"""


class Counter(socketserver.StreamRequestHandler):
    """Speaks first, and answers only once the client has finished."""

    def handle(self):
        self.wfile.write(b"hello\n")
        self.server.seen.append(size := len(self.rfile.read()))
        self.wfile.write(b"%d" % size)


class Resetter(socketserver.BaseRequestHandler):
    def handle(self):
        self.request.recv(1)
        self.request.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))


async def test_raw_tcp_passes_both_ways_with_a_half_close(new_network, run):
    network = await new_network()
    with listening(Counter) as server:
        source = f"""
import socket
with socket.create_connection(("API.test.", {server.port})) as s, s.makefile() as replies:
    greeting = replies.readline()
    s.sendall(bytes(20_000_000))
    s.shutdown(socket.SHUT_WR)
    __sim_result__ = [greeting, replies.read()]"""
        assert await run(network, "python", source) == ["hello\n", "20000000"]
    assert network.contacts == [Contact("api.test", server.port)]


async def test_what_a_step_sends_as_it_ends_arrives(new_network, run):
    class Listener(socketserver.StreamRequestHandler):
        def handle(self):
            self.server.seen.append(len(self.rfile.read()))

    with listening(Listener) as server:
        await run(await new_network(), "shell", f"head -c 3000000 /dev/zero >/dev/tcp/api.test/{server.port}")
        async with asyncio.timeout(60):
            while not server.seen:
                await asyncio.sleep(0.01)
    assert server.seen == [3_000_000]


async def test_a_reset_is_not_taken_for_the_end(new_network, run):
    with listening(Resetter) as server:
        source = f"""
import socket
s = socket.create_connection(("api.test", {server.port}))
s.send(b"x")
try:
    s.recv(1)
except ConnectionResetError:
    __sim_result__ = "reset\""""
        assert await run(await new_network(), "python", source) == "reset"


async def test_refusals_fail_the_look_up_or_the_connect(new_network, run, api):
    network = await new_network(egress_hosts=(f"api.test=127.0.0.1:{api.port}", "down.test=127.0.0.1"))
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        other = unheard.getsockname()[1]
        places = {
            ("api.test", api.port): "connected",
            ("api.test", other): "ConnectionRefusedError",
            ("down.test", other): "ConnectionRefusedError",
            ("inner.test", api.port): "gaierror",
            ("unknown.test", api.port): "gaierror",
            ("127.0.0.1", api.port): "ConnectionRefusedError",  # The step's own loopback.
        }
        source = f"{CONNECT}\n__sim_result__ = [attempt(*place) for place in {list(places)}]"
        assert await run(network, "python", source) == list(places.values())
    assert [each.message for each in network.warnings] == [
        f"The connection to api.test:{other} was refused: "
        f"the operator publishes this host only on port {api.port}.",
        "The connection to inner.test was refused: "
        "loopback addresses are closed unless the operator publishes them.",
    ]


@pytest.mark.parametrize("allow_hosts", [[], ["other.test"]])
async def test_a_refused_name_is_never_looked_up(new_network, run, zone, api, allow_hosts):
    network = await new_network(allow_hosts, egress_ranges=("127.0.0.1/32",))
    assert (
        await run(network, "python", f"{CONNECT}\n__sim_result__ = attempt('inner.test', {api.port})")
        == "gaierror"
    )
    assert zone.asked == []
    assert [(each.host, each.port) for each in network.contacts if each.refusal] == [("inner.test", 0)]


async def test_the_servers_own_listener_is_closed_though_published(new_egress, run, api):
    egress = await new_egress()
    egress.protect(api.port)
    network = egress.for_run("acme", TenantPolicy(), None, {})
    source = f"{CONNECT}\n__sim_result__ = attempt('api.test', {api.port})"
    assert await run(network, "python", source) == "ConnectionRefusedError"
    assert "own listeners" in network.contacts[0].refusal


async def test_a_steps_own_loopback_works_and_udp_has_no_route(new_network, run, api):
    network = await new_network()
    source = f"""{CONNECT}
own = socket.create_server(("", 0))
port = own.getsockname()[1]
__sim_result__ = [attempt("localhost", port), attempt("198.18.0.1", port)]
try:
    socket.socket(type=socket.SOCK_DGRAM).sendto(b"x", ("api.test", {api.port}))
except OSError as error:
    __sim_result__.append(error.strerror)"""
    assert await run(network, "python", source) == ["connected", "connected", "Network is unreachable"]
    assert network.contacts == []


async def test_connections_are_limited_and_end_with_the_step(new_network, run):
    def open_sockets():
        with open("/proc/self/net/tcp") as table:
            rows = [line.split() for line in table]
        # The third column is the remote address, and the state 01 is ESTABLISHED.
        return [row for row in rows if row[2].endswith(f":{server.port:04X}") and row[3] == "01"]

    network = await new_network(max_step_connections=20)
    with listening(Counter) as server:
        source = f"""{CONNECT}
held = [socket.create_connection(("api.test", {server.port})) for _ in range(20)]
__sim_result__ = attempt("api.test", {server.port})"""
        assert await run(network, "python", source) == "ConnectionRefusedError"
        assert not open_sockets()
    assert "20 connections" in network.contacts[-1].refusal


async def test_a_step_that_never_connects_starts_no_gate(new_network, run, monkeypatch):
    monkeypatch.delattr("sealrun_runner.egress.network.ConnectionBroker")
    assert await run(await new_network(), "python", "__sim_result__ = 1") == 1


async def test_tls_passes_untouched_for_curl_python_and_node(new_network, run, tls_api):
    url, network = f"https://api.test:{tls_api.port}/a", await new_network()
    assert json.loads(await run(network, "shell", f"curl -sSf {url}"))["target"] == "/a"
    assert await run(network, "node", f"return (await (await fetch('{url}')).json()).target") == "/a"
    source = f"""
import socket, ssl
s = socket.create_connection(("api.test", {tls_api.port}))
s = ssl.create_default_context().wrap_socket(s, server_hostname="api.test")
__sim_result__ = s.getpeercert(True).hex()"""
    certificate = bytes.fromhex(await run(network, "python", source))
    assert certificate == await asyncio.to_thread(served_certificate, tls_api.port)


def served_certificate(port):
    return ssl.PEM_cert_to_DER_cert(ssl.get_server_certificate(("127.0.0.1", port)))


async def test_other_records_are_forwarded_and_long_ones_come_over_tcp(new_network, run, zone):
    zone.servers["zone.test"] = ["ns.test."]
    zone.names["ns.test"] = ["127.0.0.2"]
    srv, txt = (dns.message.make_query("_db._tcp.zone.test", kind).to_wire() for kind in ("SRV", "TXT"))
    source = f"""
import socket
s = socket.socket(type=socket.SOCK_DGRAM)
s.connect(("127.0.0.53", 53))
__sim_result__ = []
for query in ({srv}, {txt}):
    s.send(query[:15])  # No query, so it gets no answer.
    s.send(query)
    __sim_result__.append(s.recv(4096).hex())
s = socket.create_connection(("127.0.0.53", 53))
s.sendall(len(query).to_bytes(2) + query)
s.shutdown(socket.SHUT_WR)
__sim_result__.append(s.makefile("rb").read()[2:].hex())"""
    replies = await run(await new_network(egress_ranges=["127.0.0.2/32"]), "python", source)
    service, cut, whole = (dns.message.from_wire(bytes.fromhex(each)) for each in replies)
    assert [each.to_text() for each in service.answer[0]] == ["0 5 27017 api.test."]
    assert cut.flags & dns.flags.TC and not cut.answer
    assert whole.answer[0][0].strings == (b"x" * 200,)
