"""The isolate's `fetch`."""

import asyncio
import gzip
import json
import zlib
from urllib.parse import quote

import pytest

from sealrun_runner.egress.codings import DamagedBody, decoded
from sealrun_runner.egress.main import Contact, TenantPolicy
from sealrun_runner.model.job import HostCallError
from tests.runner.egress.fetching import fetch
from tests.support.web import COMPRESSORS, Proxy, listening


def at(server, path="/", host="api.test"):
    return f"{'https' if server.context else 'http'}://{host}:{server.port}{path}"


async def test_every_kind_of_body(new_network, run, api):
    source = f"""
const form = new FormData();
form.append("file", new Blob(["abc"]), "a.txt");
const bodies = ["é", new Uint8Array([0, 255]), new URLSearchParams({{ a: "b c" }}), form, undefined];
const send = async (body) => (await fetch("{at(api)}", {{ method: "put", body }})).json();
return Promise.all(bodies.map(send));"""
    text, binary, fields, form, empty = await run(await new_network(), "isolate", source)
    assert (text["method"], text["body"], binary["body"], fields["body"]) == ("PUT", "Ã©", "\0ÿ", "a=b+c")
    assert 'filename="a.txt"' in form["body"] and "abc" in form["body"]
    assert form["headers"]["content-type"].startswith("multipart/form-data; boundary=")
    assert empty["headers"]["content-length"] == "0"


async def test_a_slow_request_holds_up_no_other_and_can_be_aborted(new_network, run, api):
    source = f"""
const control = new AbortController();
const slow = fetch("{at(api, "/hang")}", {{ signal: control.signal }}).catch((error) => error.name);
const quick = await Promise.all(Array.from({{ length: 40 }}, () => fetch("{at(api)}")));
control.abort();
const timed = await fetch("{at(api, "/hang")}", {{ signal: AbortSignal.timeout(20) }}).catch((e) => e.name);
return [quick.every((each) => each.ok), await slow, timed, await (await fetch("data:,a%20b")).text()];"""
    assert await run(await new_network(), "isolate", source) == [True, "AbortError", "TimeoutError", "a b"]


async def test_a_refusal_is_a_type_error_that_names_host_and_rule(new_network, run, api):
    source = f"""const error = await fetch("{at(api, host="other.test")}").catch((error) => error);
return [error instanceof TypeError, error.message, error.cause.code, error.cause.message];"""
    rule = "it isn't in the step's allow_hosts"
    message = f"The connection to other.test:{api.port} was refused: {rule}."
    seen = await run(await new_network(["api.test"]), "isolate", source)
    assert seen == [True, "fetch failed", "ECONNREFUSED", message]


@pytest.mark.parametrize(
    "host", ["127.0.0.1", "localhost", "inner.test", "[::ffff:127.0.0.1]", "2130706433", "0x7f.1"]
)
async def test_loopback_is_closed_on_a_redirect_too(new_network, api, host):
    network, closed = await new_network(), at(api, "/closed", host)
    for url in (closed, at(api, f"/redirect?to={quote(closed)}")):
        with pytest.raises(HostCallError, match=r"loopback addresses are closed|host or port isn't valid"):
            await fetch(network, url)
    assert len(api.seen) == 1


@pytest.mark.parametrize(
    ("status", "host", "method", "keeps_login"),
    [(302, "api.test", "GET", True), (303, "other.test", "GET", False), (307, "other.test", "POST", False)],
)
async def test_redirects(new_network, api, status, host, method, keeps_login):
    network, target = await new_network(), at(api, "/end", host)
    headers = [["Authorization", "a"], ["cookie", "b"], ["content-type", "text/plain"]]
    start = at(api, f"/redirect?status={status}&to={target}")
    answer, body = await fetch(network, start, b"x", method="POST", headers=headers)
    seen = json.loads(body)
    assert (answer["url"], answer["redirected"], seen["method"]) == (target, True, method)
    assert ("authorization" in seen["headers"], "cookie" in seen["headers"]) == (keeps_login, keeps_login)
    assert (bool(seen["body"]), "content-type" in seen["headers"]) == (method == "POST",) * 2
    assert Contact(host, api.port) in network.contacts


async def test_redirect_modes_and_limits(new_network, api):
    network = await new_network()
    assert (await fetch(network, at(api, "/redirect"), redirect="manual"))[0]["status"] == 302
    assert (await fetch(network, at(api, "/redirect?to=a%20b")))[0]["url"] == at(api, "/a%20b")
    for path, mode, problem in [
        ("", "error", "'error'"),
        ("", "follow", "over 20"),
        ("?to=file:/a", "follow", "Only"),
    ]:
        with pytest.raises(HostCallError, match=problem):
            await fetch(network, at(api, f"/redirect{path}"), redirect=mode)


@pytest.mark.parametrize("coding", COMPRESSORS)
async def test_compression_is_undone(new_network, api, coding):
    network, path = await new_network(), f"/compressed?as={coding}&size="
    assert (await fetch(network, at(api, f"{path}1000000")))[1] == bytes(1_000_000)
    assert (await fetch(network, at(api, f"{path}10"), method="HEAD"))[1] == b""
    assert bytes(1000).startswith((await fetch(network, at(api, f"{path}1000&cut=1")))[1])


@pytest.mark.parametrize("coding", COMPRESSORS)
async def test_a_cut_is_forgiven_only_on_request_and_damage_never(coding):
    async def read(packed, **options):
        async def chunks():
            yield packed

        return [piece async for piece in decoded(chunks(), coding.encode(), **options)]

    packed = COMPRESSORS[coding](bytes(9_000_000))
    assert max(map(len, await read(packed))) < 3_000_000
    with pytest.raises(DamagedBody):
        await read(packed[:-4])
    with pytest.raises(DamagedBody):
        await read(b"\xff" * 40, forgives_cut=True)


async def test_a_paused_body_keeps_its_turn_until_it_is_cancelled(new_network, api):
    network = await new_network(max_step_connections=1)
    start = {"action": "start", "id": 0, "url": at(api, "/zeros?size=900000000")}
    head, data = await network.fetch(start, b"")
    assert not head["done"] and len(data) < 1_000_000
    waiting = asyncio.create_task(fetch(network, at(api)))
    for _ in range(20):
        assert len((await network.fetch({"action": "read", "id": 0}, b""))[1]) < 1_000_000
    assert len(api.seen) == 1
    await network.fetch({"action": "cancel", "id": 0}, b"")
    assert (await waiting)[0]["status"] == 200


async def test_bodies_that_nobody_reads_hold_up_no_request(new_network, run, api):
    source = f"""const ask = async () => (await fetch("{at(api, "/zeros?size=500000")}")).status;
return Promise.all(Array.from({{ length: 30 }}, ask));"""
    network = await new_network(max_step_connections=17)
    assert await run(network, "isolate", source) == [200] * 30
    await network.close()


@pytest.mark.parametrize(
    ("coding", "packed"),
    [
        (b"deflate", zlib.compress(b"one two", wbits=-15)),
        (b"gzip", gzip.compress(b"one", mtime=0) + gzip.compress(b" two", mtime=0) + bytes(3)),
        (b"zstd", COMPRESSORS["zstd"](b"one") + COMPRESSORS["zstd"](b" two")),
        (b"deflate, BR", COMPRESSORS["br"](zlib.compress(b"one two"))),
        (b"utf-8", b"one two"),
    ],
)
async def test_unusual_encodings_a_byte_at_a_time(coding, packed):
    async def chunks():
        for byte in packed:
            yield bytes([byte])

    assert b"".join([piece async for piece in decoded(chunks(), coding)]) == b"one two"


@pytest.mark.parametrize(
    ("path", "arguments", "problem"),
    [
        ("/cut", {}, "closed too early"),
        ("/", {"headers": [["a", "b\r\nc: d"]]}, "aren't valid HTTP"),
        ("/", {"headers": [["a", "€"]]}, "Latin-1"),
        ("/", {"method": "GET / HTTP/1.1"}, "aren't valid HTTP"),
        ("/", {"method": "connect"}, "isn't supported"),
        ("/", {"redirect": 5}, "redirect"),
    ],
)
async def test_failures_name_their_cause(new_network, api, path, arguments, problem):
    with pytest.raises(HostCallError, match=problem):
        await fetch(await new_network(), at(api, path), **arguments)


async def test_connections_are_reused_within_a_tenant_only(new_egress, tls_api):
    egress = await new_egress()
    for tenant in ("a", "a", "b", "a"):
        await fetch(egress.for_run(tenant, TenantPolicy(), None, {}), at(tls_api))
    ports = [each.client_port for each in tls_api.seen]
    assert ports[0] == ports[1] == ports[3] != ports[2]
    with pytest.raises(HostCallError, match="the tenant's allow_hosts is empty"):
        await fetch(egress.for_run("a", TenantPolicy(allow_hosts=()), None, {}), at(tls_api))


async def test_a_connection_that_the_server_dropped_is_replaced(new_network, api):
    network = await new_network()
    assert [(await fetch(network, at(api, "/last")))[0]["status"] for _ in range(20)] == [200] * 20


@pytest.mark.parametrize(("host", "settings"), [("other.test", {}), ("api.test", {"egress_ca_bundle": None})])
async def test_certificates_are_verified(new_network, tls_api, host, settings):
    with pytest.raises(HostCallError, match=f"{host} failed: its certificate isn't trusted"):
        await fetch(await new_network(**settings), at(tls_api, host=host))
    assert not tls_api.seen


@pytest.mark.parametrize("secure", [False, True])
async def test_a_proxy_is_given_the_checked_address(new_network, run, api, issuer, secure):
    with listening(Proxy, issuer.context("127.0.0.1") if secure else None) as proxy:
        environment = {"https_proxy": at(proxy, "", "ann:gate-key@127.0.0.1")}
        network = await new_network(environment=environment, egress_ranges=("127.0.0.1/32",))
        await fetch(network, at(api, host="inner.test"))
        await run(network, "shell", f"curl -sSf {at(api, host='inner.test')}")
        await fetch(network, at(api))  # Published, and so reached directly.
    assert [each.target for each in proxy.seen] == [f"127.0.0.1:{api.port}"] * 2
    assert len(api.seen) == 3 and not any(each.headers["proxy-authorization"] for each in api.seen)


async def test_a_proxy_can_resolve_and_can_refuse(new_network, zone, api):
    with listening(Proxy) as proxy:
        network = await new_network(
            egress_proxy=at(proxy, "", "ann:wrong@127.0.0.1"), egress_proxy_resolves=True
        )
        with pytest.raises(HostCallError, match=r"The proxy refused .* status 407"):
            await fetch(network, at(api, host="far.test"))
        for host in ("localhost", "127.0.0.1"):
            with pytest.raises(HostCallError, match="loopback"):
                await fetch(network, at(api, host=host))
    assert ([each.target for each in proxy.seen], zone.asked) == ([f"far.test:{api.port}"], [])


async def test_a_wrong_argument_is_named_and_sends_nothing(new_network, run, api):
    source = f"""
const wrong = [{{ headers: ["x-key: 1"] }}, {{ headers: [["x-key"]] }}, {{ signal: new AbortController() }}];
return Promise.all(wrong.map((init) => fetch("{at(api)}", init).catch((error) => error.message)));"""
    text, short, signal = await run(await new_network(), "isolate", source)
    assert "x-key: 1" in text and "name/value pair" in short and "AbortSignal" in signal
    assert not api.seen
