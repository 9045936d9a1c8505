"""Python imports and commands that install themselves, and declarations with markers and hashes."""

import hashlib

import msgspec
import pytest

from sealrun.builder.v1.builder_pb2 import Image, Layer
from sealrun.type.v1.code_pb2 import LANGUAGE_SHELL
from sealrun.type.v1.uses_pb2 import Uses
from sealrun_base.errors import FailedPrecondition, InvalidArgument, StartupError
from sealrun_builder.base import BaseManifest, BasePackage, load_base
from sealrun_builder.ecosystems import Ecosystem
from sealrun_builder.first_use import FirstUse
from sealrun_builder.import_table import load_import_table
from sealrun_builder.recipe import BuiltImage, Package, PackageSource
from sealrun_builder.requirements import pip_requirement
from sealrun_builder.settings import BuilderSettings
from sealrun_builder.spec import parse_spec
from sealrun_compiler.python.companions import _COMPANIONS

SETTINGS = BuilderSettings()
BASE = load_base()
TABLE = load_import_table(BASE, SETTINGS)


@pytest.fixture(scope="module", autouse=True)
def packages(registry):
    for version in ("1.0", "2.0"):
        registry.add_wheel("httpx", version)
        registry.add_wheel("leaf", version)
    registry.add_wheel("google-cloud-storage", module="google/cloud/storage")
    registry.add_wheel("google-cloud-bigquery", module="google/cloud/bigquery")
    registry.add_wheel("csvkit", command="csvcut")


def digest(registry, name, version):
    return hashlib.sha256(registry.files[f"/files/{name}-{version}-py3-none-any.whl"]).hexdigest()


def test_the_table_is_valid_and_has_every_companion():
    assert len(TABLE.entries) > 500
    assert all(pip_requirement(each.requirement) == each.requirement for each in TABLE.entries.values())
    named = {*_COMPANIONS, *(name for each in _COMPANIONS.values() for name in each), *BASE.python_commands}
    assert named <= TABLE.entries.keys()
    on_first_use = {name for each in (BASE.system_commands | BASE.python_commands).values() for name in each}
    assert set(BASE.commands) - on_first_use == {"gzip", "tar", *BASE.npm}


def test_operators_extend_limit_and_switch_off_the_table(tmp_path):
    def found(**settings):
        table = load_import_table(BASE, BuilderSettings(**settings))
        entries = map(table.find, ("httpx", "jwt", "acme.billing.api", "acme", "yaml"))
        return [each.requirement for each in entries if each]

    path = tmp_path / "imports.toml"
    path.write_text('acme.billing = "Acme_Billing >= 2"\njwt = false\nyaml = "pyyaml<7"')
    assert found(import_table=path) == ["httpx", "acme-billing>=2", "pyyaml<7"]
    assert found(auto_install_only="lodash, PyJWT") == ["pyjwt[crypto]", "pyyaml"]
    assert found(auto_install=False) == ["pyyaml"]
    assert found(auto_install=False, base_on_first_use=False) == []
    path.write_text('acme = "-e ."')
    with pytest.raises(StartupError, match=r"'acme'.*options"):
        found(import_table=path)


async def test_a_namespaces_packages_come_one_by_one_and_once(builder, registry):
    uses = Uses(modules=["google.cloud.bigquery.Client", "google.cloud.unknown"])
    wanted = {"dependencies": ["google-cloud-storage"], "imports": ["google"], "uses": uses}
    image = await builder.image(**wanted)
    modules = ("google.cloud.storage", "google.cloud.bigquery")
    assert await builder.python_versions(image, *modules) == ["1.0", "1.0"]
    asked = len(registry.requests)
    assert await builder.image(**wanted) == image
    assert len(registry.requests) == asked
    assert not any("unknown" in path for path in registry.requests)


async def test_an_optional_import_that_cant_be_installed_is_done_without(builder):
    modules = ["httpx", "ujson"]
    image = await builder.image(imports=modules, uses=Uses(modules=modules, optional_modules=modules))
    assert await builder.python_versions(image, "httpx") == ["2.0"]
    with pytest.raises(FailedPrecondition, match="no package ujson"):
        await builder.image(imports=["ujson"])


async def test_a_modules_name_as_a_dependency_suggests_its_package(builder):
    with pytest.raises(FailedPrecondition, match="Did you mean PyYAML"):
        await builder.image(dependencies=["yaml"])


async def test_inline_pins_hold_unless_the_step_has_its_own(builder):
    uses = Uses(modules=["httpx"], dependencies=["httpx==1.0", "leaf==1.0"])
    image = await builder.image(dependencies=["leaf==2.0"], imports=["httpx"], uses=uses)
    assert await builder.python_versions(image, "httpx", "leaf") == ["1.0", "2.0"]


async def test_bash_gets_a_python_packages_command(builder):
    image = await builder.image(LANGUAGE_SHELL, uses=Uses(commands=["csvcut", "unknown"]))
    assert await builder.run(image, "csvcut") == "1.0"
    own = Uses(commands=["csvcut"], self_installed=["csvkit"])
    assert (await builder.image(LANGUAGE_SHELL, uses=own)).id == "default"


async def test_markers_choose_and_hashes_are_checked(builder, registry):
    old, new = digest(registry, "leaf", "1.0"), digest(registry, "leaf", "2.0")
    locked = (
        f"leaf==1.0 ; python_version >= '3' \\\r\n    --hash=sha256:{old}\r\n    # via -r requirements.in\r\n"
        f"leaf==2.0 ; python_version < '3' \\\r\n    --hash=sha256:{new}\r\n"
        'windows-only==1 ; sys_platform == "win32"\r\n'
    )
    assert await builder.python_versions(await builder.ready("locked", dependencies=[locked]), "leaf") == [
        "1.0"
    ]
    # Even though the sandbox already has that version.
    with pytest.raises(FailedPrecondition, match="none of the hashes"):
        await builder.image(sandbox="locked", dependencies=[f"leaf==1.0 --hash=sha256:{new}"])


def test_a_lock_file_with_hashes_may_be_long():
    hashes = "".join(f" \\\n    --hash=sha256:{number:064x}" for number in range(40))
    spec = parse_spec(SETTINGS, Ecosystem.PIP, ["\n".join(f"p{n}==1{hashes}" for n in range(200))])
    assert len(spec.pip) == 200
    assert parse_spec(SETTINGS, Ecosystem.PIP, spec.pip) == spec


@pytest.mark.parametrize(
    ("line", "reason"),
    [
        ("a; rm -rf /", "marker"),
        ("a; os_name == 'x --index-url=y'", "marker"),
        ("a; os_name == '${HOME}'", "marker"),
        (f"a>=1 --hash=sha256:{'0' * 64}", "exact version"),
        ("a==1 \\\n --hash=md5:00", "not a hash"),
        (f"a==1 --hash=sha256:{'0' * 64} --no-deps", "not a hash"),
    ],
)
def test_faulty_markers_and_hashes(line, reason):
    with pytest.raises(InvalidArgument, match=f"line 2: .*{reason}"):
        parse_spec(SETTINGS, Ecosystem.PIP, ["fine", line])


def test_a_debian_root_comes_only_for_what_the_host_lacks():
    first_use = FirstUse(SETTINGS, BASE, TABLE, frozenset({"make", "gcc"}))

    def installed(image=None, **uses):
        lack = first_use.system_packages(Uses(**uses), image or BuiltImage())
        return lack and lack.recipe.system_packages

    assert installed(commands=["make", "gcc", "uuidgen", "unknown"]) is None
    assert installed(commands=["make", "rg"]) == ("make", "ripgrep")
    assert installed(commands=["gcc", "rg"], optional_commands=["rg"]) is None
    root = Image(layers=[Layer(kind=Layer.KIND_ROOT)]).SerializeToString()
    with_root = BuiltImage(root, (Package(PackageSource.APT, "ripgrep", "1"),))
    assert installed(with_root, commands=["make", "rg"]) == ("make",)


def test_a_sandboxs_python_packages_are_installed_again_for_a_roots_python():
    image = Image(layers=[Layer(kind=Layer.KIND_PYTHON)], requirements={"python": "cpython-312"})
    sandbox = BuiltImage(image.SerializeToString(), (Package(PackageSource.PIP, "leaf", "1.0"),), ("leaf",))
    lack = FirstUse(SETTINGS, BASE, TABLE, frozenset()).system_packages(Uses(commands=["fd"]), sandbox)
    assert (lack.recipe.pip, lack.recipe.aliases) == (("leaf", "leaf==1.0"), (("fd", "fdfind"),))
    assert not lack.parent.image.layers


async def test_a_built_base_outlasts_a_change_of_its_manifest(start_builder, monkeypatch):
    python = {"leaf": BasePackage(("leaf",))}
    old = BaseManifest(python, npm=(), system_packages=(), aliases={}, commands=(), preload=())
    monkeypatch.setattr("sealrun_builder.main.load_base", lambda: old)
    async with start_builder() as builder:
        await builder.finished(await builder.BuildBase())
        base = await builder.image()
    new = msgspec.structs.replace(old, python=python | {"httpx": BasePackage(("httpx",))})
    monkeypatch.setattr("sealrun_builder.main.load_base", lambda: new)
    async with start_builder() as builder:
        assert await builder.image(imports=["leaf"]) == base
        assert len(await builder.builds()) == 1
        added = await builder.image(imports=["leaf", "httpx"])
        assert added.layers[:-1] == base.layers[:]
        assert await builder.python_versions(added, "leaf", "httpx") == ["2.0", "2.0"]
