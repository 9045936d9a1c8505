"""Sealed secrets, by way of the isolate's `fetch` and of the jail."""

import asyncio
import base64
import json
import shutil
import socketserver
from ipaddress import ip_address

import h11
import pytest

from sealrun_base.secret import Secret
from sealrun_net.dialer import Route
from sealrun_net.errors import NetworkError
from sealrun_runner.egress.main import Seal
from sealrun_runner.egress.record import NetworkRecord
from sealrun_runner.egress.seals import Seals
from sealrun_runner.model.job import HostCallError
from tests.runner.egress.fetching import fetch
from tests.support.web import COMPRESSORS, Api, listening

KEY = "plum/7731+quince"
CURL = 'curl -sS -H "X-Key: $K"'


def sealed(*hosts, value=KEY, in_url=False):
    return {"K": Seal(Secret(value), hosts or ("api.test",), in_url)}


@pytest.fixture(params=["fetch", "curl"])
def get(request, run):
    """Asks with the stand-in in X-Key and wherever the URL has `$K`. Gives the reply's headers and body."""

    async def get(network, url):
        if request.param == "curl":
            return await run(network, "shell", f'{CURL} -iL --compressed "{url}"')
        stand_in = network.stand_ins["K"].reveal()
        try:
            answer, body = await fetch(network, url.replace("$K", stand_in), headers=[["x-key", stand_in]])
        except HostCallError as error:
            return error.message
        return json.dumps(answer) + body.decode()

    return get


@pytest.mark.parametrize("path", ["/", "/dribble", *(f"/compressed?as={each}" for each in COMPRESSORS)])
async def test_the_value_goes_out_and_the_stand_in_comes_back(new_network, get, tls_api, path):
    network = await new_network(seals=sealed())
    reply = await get(network, f"https://api.test:{tls_api.port}{path}")
    assert tls_api.seen[0].headers["x-key"] == KEY
    assert KEY not in reply and f'"x-key": "{network.stand_ins["K"].reveal()}"' in reply


async def test_a_reply_that_cannot_be_masked_is_withheld(new_network, get, api):
    reply = await get(await new_network(seals=sealed()), f"http://api.test:{api.port}/compressed?as=rot0")
    assert "no secret could be masked" in reply and KEY not in reply


@pytest.mark.parametrize("in_url", [False, True])
async def test_a_url_gets_the_value_only_if_the_secret_opts_in(new_network, get, api, in_url):
    network = await new_network(seals=sealed(in_url=in_url))
    stand_in = network.stand_ins["K"].reveal()
    assert f'"target": "/?k={stand_in}"' in await get(network, f"http://api.test:{api.port}/?k=$K")
    assert api.seen[0].target == "/?k=" + ("plum%2F7731%2Bquince" if in_url else stand_in)
    assert [each.reason for each in network.warnings] == ([] if in_url else ["SEALED_SECRET_WITHHELD"])


async def test_a_redirect_carries_only_the_stand_in_elsewhere(new_network, get, api):
    network = await new_network(seals=sealed(in_url=True))
    await get(network, f"http://api.test:{api.port}/redirect?to=http://other.test:{api.port}/$K")
    first, second = api.seen
    stand_in = network.stand_ins["K"].reveal()
    assert (first.headers["x-key"], second.headers["x-key"], second.target) == (KEY, stand_in, f"/{stand_in}")


async def test_a_host_with_the_wrong_certificate_gets_nothing(new_network, get, tls_api):
    reply = await get(await new_network(seals=sealed("other.test")), f"https://other.test:{tls_api.port}/")
    assert "certificate isn't trusted" in reply and not tls_api.seen


async def test_the_connection_and_the_request_must_both_name_the_host(new_network, run, api):
    network, port = await new_network(seals=sealed()), api.port
    source = f"""set -e
{CURL} -H 'Host: api.test' http://other.test:{port}/
{CURL} --connect-to api.test:{port}:other.test:{port} http://api.test:{port}/
{CURL} -H 'Host: other.test' http://api.test:{port}/
{CURL} --request-target http://other.test/ http://api.test:{port}/
{CURL} -X TRACE http://api.test:{port}/"""
    await run(network, "shell", source)
    assert [each.headers["x-key"] for each in api.seen] == [network.stand_ins["K"].reveal()] * 5


async def test_basic_auth_is_filled_in_and_a_body_never_is(new_network, run, tls_api):
    network = await new_network(seals=sealed())
    reply = await run(network, "shell", f'curl -sS -u "ann:$K" -d "$K" https://api.test:{tls_api.port}/')
    login = base64.b64encode(f"ann:{KEY}".encode()).decode()
    assert tls_api.seen[0].headers["authorization"] == f"Basic {login}"
    assert tls_api.seen[0].body.decode() == network.stand_ins["K"].reveal()
    assert login[8:-4] not in reply


async def test_one_connection_carries_uploads_downloads_and_heads(new_network, run, tls_api):
    source = f"""
import http.client
connection, __sim_result__ = http.client.HTTPSConnection("api.test", {tls_api.port}), []
for method, path, body in [
    ("POST", "/zeros?size=5", bytes(3_000_000)),
    ("HEAD", "/", None),
    ("PUT", "/zeros?size=0", iter([b"a", b"b"])),
    ("GET", "/zeros?size=3000000", None),
]:
    connection.request(method, path, body, {{"X-Key": environmentVariables["K"], "Expect": "100-continue"}})
    __sim_result__.append(len(connection.getresponse().read()))"""
    assert await run(await new_network(seals=sealed()), "python", source) == [5, 0, 0, 3_000_000]
    assert [len(each.body) for each in tls_api.seen] == [3_000_000, 0, 2, 0]
    assert len({(each.client_port, each.headers["x-key"]) for each in tls_api.seen}) == 1


async def test_a_cut_reply_fails_and_an_old_client_works(new_network, run, api):
    url = f"http://api.test:{api.port}"
    source = f"""
for size in 100 9000000; do {CURL} -o /dev/null {url}/cut?size=$size 2>/dev/null || echo failed; done
{CURL} -0 {url}/zeros?size=2000000 | wc -c"""
    assert await run(await new_network(seals=sealed()), "shell", source) == "failed\nfailed\n2000000\n"


async def test_a_client_is_told_that_an_old_server_will_hang_up(new_network, run):
    class OldApi(Api):
        protocol_version = "HTTP/1.0"

    with listening(OldApi) as server:
        network = await new_network(seals=sealed(value=KEY * 200))
        assert "Connection: close" in await run(network, "shell", f"{CURL} -i http://api.test:{server.port}/")


async def test_a_slow_reader_that_has_finished_sending_gets_the_whole_reply(new_network, run, api):
    source = f"""
import socket, time
s = socket.create_connection(("api.test", {api.port}))
s.sendall(b"GET /zeros?size=1000000 HTTP/1.1\\r\\nHost: api.test\\r\\n\\r\\n")
s.shutdown(socket.SHUT_WR)
time.sleep(0.2)
__sim_result__ = s.makefile("rb").read().count(0)"""
    assert await run(await new_network(seals=sealed()), "python", source) == 1_000_000


async def test_a_websocket_opens_with_the_value(new_network, run, api):
    source = f"""
exec 3<>/dev/tcp/api.test/{api.port}
printf '%s\\r\\n' 'GET /socket HTTP/1.1' 'Host: api.test' 'Upgrade: websocket' "X-Key: $K" '' ping >&3
tail -1 <&3"""
    assert await run(await new_network(seals=sealed()), "shell", source) == "ping " + "*" * len(KEY)
    assert api.seen[0].headers["x-key"] == KEY


@pytest.mark.parametrize("secure", [False, True])
@pytest.mark.parametrize("greeting", [b"", b"hello\n"])
async def test_other_protocols_pass_with_the_stand_in(new_network, run, issuer, secure, greeting):
    class Lines(socketserver.StreamRequestHandler):
        def handle(self):
            self.wfile.write(greeting)
            self.server.seen.append(self.rfile.readline().decode())
            self.wfile.write(b"OK\n")

    network = await new_network(seals=sealed())
    with listening(Lines, issuer.context("api.test") if secure else None) as server:
        source = f"""
import socket, ssl
s = socket.create_connection(("api.test", {server.port}))
s = ssl.create_default_context().wrap_socket(s, server_hostname="api.test") if {secure} else s
replies = s.makefile()
replies.read({len(greeting)})
s.sendall(f"AUTH {{environmentVariables['K']}}\\n".encode())
__sim_result__ = replies.read()"""
        assert await run(network, "python", source) == "OK\n"
    assert server.seen == [f"AUTH {network.stand_ins['K'].reveal()}\n"]


def filled(seals, stand_in=None, port=443, secure=True):
    """For a public host. Nothing is sent."""
    headers = [("Host", "api.test"), ("X-Key", (stand_in or seals.stand_ins["K"]).reveal())]
    route = Route("api.test", port, (ip_address("8.8.8.8"),), port)
    return seals.fill(h11.Request(method="GET", target="/", headers=headers), route, secure=secure).headers[
        1
    ][1]


def test_the_value_is_withheld_from_plain_http_other_ports_and_other_runs():
    seals, other_run = (Seals(sealed("*.test:443"), NetworkRecord()) for _ in range(2))
    assert filled(seals) == KEY.encode()
    for withheld in (
        filled(seals, secure=False),
        filled(seals, port=8443),
        filled(seals, other_run.stand_ins["K"]),
    ):
        assert withheld.startswith(b"sealed_")


def test_a_value_cannot_add_a_header():
    assert filled(Seals(sealed(value=f"{KEY}\n"), NetworkRecord())) == KEY.encode()
    with pytest.raises(NetworkError, match="K has a line break") as caught:
        filled(Seals(sealed(value=f"{KEY}\r\nX-Other: 1"), NetworkRecord()))
    assert KEY not in str(caught.value)


@pytest.mark.skipif(not shutil.which("wget"), reason="the host has no wget")
async def test_wget_trusts_the_runners_and_the_operators_authorities(new_network, run, tls_api):
    source = f'wget -nv -O- --header "X-Key: ${{K:-none}}" https://api.test:{tls_api.port}/'
    for seals in (sealed(), {}):
        await run(await new_network(seals=seals), "shell", source)
    assert [each.headers["x-key"] for each in tls_api.seen] == [KEY, "none"]


@pytest.mark.parametrize(
    "value", [KEY, "".join(f"{number:x}q" for number in range(700))], ids=["short", "long"]
)
async def test_a_large_read_after_an_upgrade_is_masked_whole_while_other_work_goes_on(value):
    seals = Seals(sealed(value=value), NetworkRecord())
    # The gaps vary, so that values lie across the places where the data is cut.
    gaps = [b"." * (1 + number % 7) for number in range(100_000 // len(value))]
    masking = asyncio.create_task(seals.mask_in_place(value.encode().join(gaps)))
    turns = 0
    while not masking.done():
        turns += 1
        await asyncio.sleep(0)
    assert masking.result() == (b"*" * len(value)).join(gaps)
    assert turns > 2
