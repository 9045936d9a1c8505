"""What is decided without building anything."""

import random
from ipaddress import ip_address

import pytest

from sealrun.type.v1.code_pb2 import Language
from sealrun_base.errors import InvalidArgument
from sealrun_base.languages import DIALECTS
from sealrun_builder.base import load_base
from sealrun_builder.catalog import load_catalog
from sealrun_builder.detection import detect_packages
from sealrun_builder.ecosystems import Ecosystem, ecosystem_of
from sealrun_builder.local.apt_sources import find_apt_sources
from sealrun_builder.local.failures import explain
from sealrun_builder.local.routes import is_public
from sealrun_builder.log import BuildLog
from sealrun_builder.recipe import BuildFailed, PackageSource
from sealrun_builder.settings import BuilderSettings
from sealrun_builder.spec import parse_spec
from sealrun_net.registry_discovery import find_registries

SETTINGS = BuilderSettings()
PIP, NPM = Ecosystem.PIP, Ecosystem.NPM


def test_pasted_lists_come_to_one_normal_form():
    pasted = "\ufeff# data\r\n\r\nPandas [Excel] >= 2 , <4  # why\r\n  ruamel.yaml\r\nruamel_yaml\r\n"
    assert parse_spec(SETTINGS, PIP, [pasted]).pip == ("pandas[excel]<4,>=2", "ruamel-yaml")
    assert parse_spec(SETTINGS, NPM, ["b@latest", "@a/b @ >= 1 < 2 ||3.x"]).npm == ("@a/b@>=1 <2 || 3.x", "b")
    system = parse_spec(SETTINGS, PIP, [], ["g++\njq", "jq=1.6-2.1", "libc6:i386=1:2~a"]).system_packages
    assert system == ("g++", "jq=1.6-2.1", "libc6:i386=1:2~a")


@pytest.mark.parametrize(
    ("ecosystem", "line", "reason"),
    [
        (PIP, "-r other.txt", "options"),
        (PIP, "six --no-deps", "options"),
        (PIP, "git+ssh://host/x", "version control"),
        (PIP, "six @ https://host/x.whl", "URLs"),
        (PIP, "../x", "paths"),
        (PIP, "six-1.0-py3-none-any.whl", "files"),
        (PIP, "six$(id)", "shell"),
        (PIP, "ѕix", "ASCII"),
        (NPM, "a@npm:b", "aliases"),
        (NPM, "user/repository", "repositories"),
        (NPM, "a@file:x", "paths"),
        (NPM, "a.tgz", "files"),
        (NPM, "a@1 --global", "not a version"),
    ],
)
def test_forbidden_dependencies(ecosystem, line, reason):
    with pytest.raises(InvalidArgument, match=f"line 2: .*{reason}"):
        parse_spec(SETTINGS, ecosystem, ["fine", line])


def test_every_offending_line_is_named():
    with pytest.raises(InvalidArgument) as caught:
        parse_spec(SETTINGS, PIP, ["ok\n\n-e ."], ["lib*", "jq", "a b", "jq-", "x;y"], ["aws"], ["aws-cli"])
    places = [f"{field} {text.partition(':')[0]}" for field, text in caught.value.violations]
    system = [f"system_packages line {number}" for number in (1, 3, 4, 5)]
    assert places == ["dependencies line 3", *system, "managed_clis line 1"]
    assert "did you mean `aws-cli`" in caught.value.message


def test_lists_are_bounded():
    assert len(parse_spec(SETTINGS, PIP, [f"p{n}" for n in range(50)] * 2).pip) == 50
    with pytest.raises(InvalidArgument, match="at most 50"):
        parse_spec(SETTINGS, PIP, [f"p{n}" for n in range(51)])


def test_whatever_passes_is_normal_and_no_flag():
    pieces = [*"ab1.-_@/=<>^~*[],;: \t#|x", "==", "--", "latest"]
    chance, passed = random.Random(3), 0
    for _ in range(3000):
        ecosystem, line = chance.choice([PIP, NPM]), "".join(chance.choices(pieces, k=chance.randint(1, 6)))
        try:
            spec = parse_spec(SETTINGS, ecosystem, [line])
        except InvalidArgument:
            continue
        for entry in spec.pip + spec.npm:
            passed += 1
            assert entry[0].isalnum() or entry[0] == "@"
            assert parse_spec(SETTINGS, ecosystem, [entry]) == spec
    assert passed > 100


def test_the_base_is_a_valid_spec():
    recipe = load_base().recipe
    spec = parse_spec(BuilderSettings(max_dependencies=99), PIP, recipe.pip, recipe.system_packages)
    assert (spec.pip, spec.system_packages) == (recipe.pip, recipe.system_packages)
    mains = {package.modules[0] for package in load_base().python.values()}
    assert {name for package in load_base().python.values() for name in package.companions} <= mains


def test_each_built_in_cli_is_checked_with_a_command_of_its_own():
    catalog = load_catalog(None)
    assert len(catalog) == 24
    assert all(cli.check[0] in cli.commands for cli in catalog.values())


IMPORTS = ["fs/promises", "node:test", "./a", "/b", "https://c/d", "#e", "lodash/fp", "@s/p/deep", "ms@2.1/x"]


@pytest.mark.parametrize(
    ("settings", "wanted"),
    [
        ({}, ("@s/p", "lodash", "ms@2.1")),
        ({"auto_install": False}, ()),
        ({"auto_install_only": "ms, @s/*"}, ("@s/p", "ms@2.1")),
    ],
)
def test_detection(settings, wanted):
    assert detect_packages(IMPORTS, (), (), BuilderSettings(**settings)) == wanted


def test_detection_leaves_what_is_there():
    assert detect_packages(["a@2", "b", "c@3"], {"a"}, {"a", "b", "c"}, SETTINGS) == ("c@3",)
    with pytest.raises(InvalidArgument, match="both a@1 and a@2"):
        detect_packages(["a@1", "a", "a@2"], (), (), SETTINGS)


def test_only_public_addresses_are_open_to_installers():
    closed = ("127.0.0.1", "10.1.2.3", "192.168.0.1", "169.254.0.9", "::1", "fd00::1")
    assert not any(is_public(ip_address(each)) for each in closed)


async def test_a_long_log_keeps_its_start_and_its_end():
    rows = []

    async def store(position, text):
        rows.append(text)

    log = BuildLog(100, store)
    for number in range(100_000):
        log.write(f"\x1b[31mline\0 {number}")
    log.close()
    await log.flush()
    lines = "".join(rows).splitlines()
    assert (lines[0], lines[-1]) == ("line 0", "line 99999")
    assert sum("left out" in line for line in lines) == 1
    assert len("".join(rows)) < 70_000


def test_the_hosts_apt_sources_for_the_release_are_used(tmp_path):
    (tmp_path / "sources.list.d").mkdir()
    (tmp_path / "sources.list").write_text(
        "# deb http://off.test/ stone main\ndeb [signed-by=/k.gpg] http://a.test/d stone main contrib # x\n"
        "deb http://other.test/ pebble main\ndeb-src http://a.test/d stone main\n"
    )
    (tmp_path / "sources.list.d/b.sources").write_text(
        "Types: deb\nURIs: https://b.test/s\nSuites: stone-security\nComponents: main\n\n"
        "Types: deb\nURIs: http://off.test\nSuites: stone\nEnabled: no\n"
    )
    (tmp_path / "auth.conf").write_text("machine b.test/s\nlogin me\npassword pw\n")
    first, second = find_apt_sources(BuilderSettings(debian_suite="stone"), tmp_path).sources
    assert (first.registry.url, first.components) == ("http://a.test/d", "main contrib")
    assert first.options == {"signed-by": "/k.gpg"}
    assert (second.suite, second.registry.authorization.reveal()) == ("stone-security", "Basic bWU6cHc=")
    with pytest.raises(BuildFailed, match="SEALRUN_APT_SOURCES"):
        find_apt_sources(BuilderSettings(debian_suite="unknown"), tmp_path)


def test_the_hosts_registries_are_found_with_their_credentials_kept_apart(tmp_path):
    (tmp_path / ".npmrc").write_text(
        "registry=https://npm.test/\n@co:registry=https://co.test/n/\n//co.test/:_authToken=${TOKEN}\n"
    )
    environment = {"HOME": str(tmp_path), "TOKEN": "t0", "PIP_INDEX_URL": "https://me:p%40@pip.test/simple"}
    found = find_registries(
        SETTINGS, environment | {"https_proxy": "proxy.test:3128", "no_proxy": ".co.test"}
    )
    assert (found.pip_index.url, found.pip_index.authorization.reveal()) == (
        "https://pip.test/simple",
        "Basic bWU6cEA=",
    )
    assert (found.npm.authorization, found.npm_scopes["@co"].authorization.reveal()) == (None, "Bearer t0")
    assert (found.proxy_for("npm.test").port, found.proxy_for("co.test")) == (3128, None)


@pytest.mark.parametrize(
    "file", ["a_b-0.2-py3-none-any.whl", "a_b-1-py3-none-any.whl.metadata", "A.b-1.tar.gz"]
)
def test_a_failed_download_names_the_package_and_not_its_file(file):
    ending = f"error: Request failed\n  cause: Failed to fetch: https://files.test/47/{file}\n  cause: tunnel"
    assert explain(PackageSource.PIP, ending).failure.package == "a-b"


def test_every_language_has_its_installer():
    found = {Language.Name(language): ecosystem_of(language) for language in DIALECTS}
    assert found == {
        "LANGUAGE_JAVASCRIPT": Ecosystem.NPM,
        "LANGUAGE_TYPESCRIPT": Ecosystem.NPM,
        "LANGUAGE_PYTHON": Ecosystem.PIP,
        "LANGUAGE_SHELL": None,
    }
