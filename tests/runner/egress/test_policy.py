"""Where a connection may go. Routes are only worked out here: nothing is sent."""

from ipaddress import IPv4Address, IPv6Address, ip_address

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import ValidationError

from sealrun_base.errors import InvalidArgument, StartupError
from sealrun_net.addresses import closed_kind
from sealrun_net.errors import Refused
from sealrun_net.hosts import parse_host_pattern
from sealrun_runner.egress.main import EgressSettings, TenantPolicy
from sealrun_runner.egress.policy import Policy, Rules
from sealrun_runner.egress.record import NetworkRecord
from sealrun_runner.egress.routes import Router, Topology

SEEDED = settings(derandomize=True, deadline=None, database=None)
KINDS = {
    None: "8.8.8.8 172.32.0.1 100.128.0.1 2606:4700::1 64:ff9b::808:808 ::ffff:8.8.8.8",
    "loopback": "127.0.0.1 127.255.0.9 ::1 ::ffff:127.0.0.1 64:ff9b::7f00:1 2002:7f00:1::",
    "private": "10.0.0.1 172.31.255.255 192.168.0.1 fd00:ec2::254 fec0::1",
    "link-local": "169.254.169.254 fe80::1 ::ffff:a9fe:a9fe",
    "carrier-grade NAT": "100.64.0.0 100.100.100.200",
    "multicast": "224.0.0.1 ff02::1",
    "cloud platform": "168.63.129.16",
    "reserved": "0.0.0.0 255.255.255.255 192.0.0.192 198.18.0.2 :: ::7f00:1 2001::1 64:ff9b:1::a00:1",
}


def router(zone, *layers, environment=(), **fields):
    return Router(
        Topology.of(EgressSettings(**fields), dict(environment)), zone, Policy(layers), NetworkRecord()
    )


@pytest.mark.parametrize(("kind", "addresses"), KINDS.items())
def test_addresses_are_classed(kind, addresses):
    assert {each: closed_kind(ip_address(each)) for each in addresses.split()} == dict.fromkeys(
        addresses.split(), kind
    )


@SEEDED
@given(st.ip_addresses(v=4))
def test_no_spelling_opens_what_is_not_global(address: IPv4Address):
    assert address.is_global or closed_kind(address)
    for carrier in (
        0xFFFF << 32 | int(address),
        0x64FF9B << 96 | int(address),
        0x2002 << 112 | int(address) << 80,
    ):
        assert closed_kind(IPv6Address(carrier)) == closed_kind(address)


async def test_only_a_names_open_addresses_are_in_its_route(zone):
    zone.names["mixed.test"] = ["10.0.0.1", "8.8.8.8", "::1", "8.8.4.4"]
    routing = router(zone, Rules.parse("the server", None, ["8.8.4.4"]))
    route = await routing.route("mixed.test", 443)
    assert (route.addresses, route.published) == ((ip_address("8.8.8.8"),), False)


async def test_a_name_that_turns_private_is_refused(zone, monkeypatch):
    monkeypatch.setattr("sealrun_runner.egress.routes._CACHE_SECONDS", -1)
    routing, zone.names["turn.test"] = router(zone), ["8.8.8.8"]
    await routing.route("turn.test", None)
    zone.names["turn.test"] = ["10.0.0.1"]
    with pytest.raises(Refused, match=r"turn\.test:443 was refused: private addresses are closed"):
        await routing.route("turn.test", 443)


async def test_what_is_published_is_open_and_no_more(zone):
    hosts = ("db.test=10.0.0.5:5432", "web.test:443=10.0.0.6:8443", "any.test=inner.test")
    routing = router(zone, egress_hosts=hosts, egress_ranges=("10.2.0.0/16",))
    opened = {("db.test", 5432): 5432, ("web.test", 443): 8443, ("any.test", 7): 7, ("10.2.3.4", 80): 80}
    for place, port in opened.items():
        route = await routing.route(*place)
        assert (route.target_port, route.published) == (port, True)
    for place in (
        ("db.test", 22),
        ("web.test", 8443),
        ("10.0.0.5", 5432),
        ("10.3.0.1", 80),
        ("inner.test", 7),
    ):
        with pytest.raises(Refused):
            await routing.route(*place)


async def test_a_step_cannot_open_a_private_address_by_listing_it(zone):
    with pytest.raises(Refused, match="private"):
        await router(zone, Rules.parse("the step", ["10.0.0.1"])).route("10.0.0.1", 80)


@pytest.mark.parametrize(
    ("no_proxy", "is_direct"),
    [("", False), ("*", True), (".site.test", True), ("te.test", False), ("8.0.0.0/8", True)],
)
async def test_no_proxy(zone, no_proxy, is_direct):
    zone.names["www.site.test"] = ["8.8.8.8"]
    routing = router(zone, environment={"HTTPS_PROXY": "proxy.test:3128", "no_proxy": no_proxy})
    assert ((await routing.route("www.site.test", 443)).proxy is None) == is_direct


@pytest.mark.parametrize(
    ("host", "port", "rule"),
    [
        ("a.site.test", 443, None),
        ("b.a.site.test", 443, None),
        ("site.test", 443, "it isn't in the server's allow_hosts"),
        ("evilsite.test", 443, "it isn't in the server's allow_hosts"),
        ("a.site.test", 80, "it isn't in the step's allow_hosts"),
        ("admin.site.test", 443, "the tenant's deny_hosts has admin.site.test"),
    ],
)
def test_every_layer_must_agree(host, port, rule):
    layers = [
        Rules.parse("the server", ["*.site.test"]),
        Rules.parse("the tenant", None, ["Admin.site.test"]),
    ]
    assert Policy([*layers, Rules.parse("the step", ["*.test:443"])]).refusal(host, port) == rule


NAMES = ("a", "b", "a.a", "b.a", "a.b.a")
PATTERNS = st.sampled_from(
    [f"{star}{name}{port}" for star in ("", "*.") for name in NAMES for port in ("", ":1", ":2")]
)


@SEEDED
@given(st.lists(st.none() | st.lists(PATTERNS, max_size=5), min_size=1, max_size=3))
def test_the_common_patterns_allow_just_what_the_layers_do(lists):
    policy = Policy([Rules.parse("one", each) for each in lists])
    common = Policy([Rules.parse("all", policy.allowed())])
    for place in [(name, port) for name in (*NAMES, "c.a.b.a") for port in (1, 2, 3)]:
        assert (policy.refusal(*place) is None) == (common.refusal(*place) is None)


@pytest.mark.parametrize(
    ("text", "spelling"),
    [
        ("API.Test.:443", "api.test:443"),
        ("*.bücher.test", "*.xn--bcher-kva.test"),
        ("[::FFFF:1.2.3.4]:8", "1.2.3.4:8"),
    ],
)
def test_a_pattern_has_one_spelling(text, spelling):
    assert str(parse_host_pattern(text)) == spelling


@pytest.mark.parametrize(
    "patterns",
    [[""], ["*"], ["a.*.test"], ["https://a.test"], ["a.test:0"], ["0x7f.1"], ["a b"], ["a.test"] * 257],
)
def test_a_bad_pattern_is_a_bad_request(first_egress, patterns):
    with pytest.raises(InvalidArgument, match=r"step\.network\.allow_hosts: "):
        first_egress.for_run("acme", TenantPolicy(), patterns, {})


def test_settings_come_as_lists_and_bad_ones_are_named(monkeypatch):
    monkeypatch.setenv("SEALRUN_EGRESS_DENY_HOSTS", "[::1]:80, *.b.test")
    monkeypatch.setenv("SEALRUN_EGRESS_ALLOW_HOSTS", "[]")
    assert (EgressSettings().egress_deny_hosts, EgressSettings().egress_allow_hosts) == (
        ("[::1]:80", "*.b.test"),
        (),
    )
    for bad in ({"egress_hosts": "a.test"}, {"egress_hosts": "a.test=b:0"}, {"egress_ranges": "10.0.0.1/8"}):
        with pytest.raises(ValidationError, match=next(iter(bad))):
            EgressSettings(**bad)


async def test_an_unusable_proxy_or_bundle_stops_the_start(new_egress, tmp_path):
    with pytest.raises(StartupError, match="EGRESS_PROXY") as caught:
        await new_egress(egress_proxy="socks5://ann:gate-key@proxy.test")
    assert "gate-key" not in str(caught.value)
    with pytest.raises(StartupError, match="can't be read"):
        await new_egress(egress_ca_bundle=tmp_path / "bundle.pem")
    (tmp_path / "bundle.pem").write_text("nothing")
    with pytest.raises(StartupError, match="no valid PEM"):
        await new_egress(egress_ca_bundle=tmp_path / "bundle.pem")


async def test_a_key_in_the_operators_bundle_stays_out_of_sandboxes(new_egress, issuer, tmp_path):
    (bundle := tmp_path / "both.pem").write_text(
        issuer.bundle.read_text() + "-----BEGIN PRIVATE KEY-----\nAA\n"
    )
    content = b"".join((await new_egress(egress_ca_bundle=bundle)).sandbox_extras.files.values())
    assert issuer.bundle.read_bytes() in content and b"PRIVATE" not in content


def test_a_flood_of_refusals_hides_no_host_that_was_reached():
    record = NetworkRecord()
    for number in range(300):
        record.refuse(f"{number}.test", 80, "no")
    record.reached("api.test", 443)
    assert (len(record.contacts), list(record.contacts)[-1].host, len(record.warnings)) == (
        100,
        "api.test",
        10,
    )


async def test_txt_records_come_only_from_zones_with_an_open_name_server(zone):
    zone.servers |= {"test": ["ns.test."], "shop.test": ["gone.test.", "ns.test."]}
    zone.servers["corp.shop.test"] = ["dc.test."]
    zone.names |= {"ns.test": ["8.8.8.8"], "dc.test": ["10.0.0.2"]}
    routing = router(zone, Rules.parse("the step", ["*.shop.test", "*.cluster.test"]))
    assert len(await routing.records("_dmarc.mail.shop.test", "TXT")) == 4
    for name in ("corp.shop.test", "_kerberos.corp.shop.test", "version.cluster.test"):
        with pytest.raises(Refused, match="TXT records of internal zones"):
            await routing.records(name, "TXT")
    assert len(await router(zone, egress_ranges=["10.0.0.0/24"]).records("corp.shop.test", "TXT")) == 4
