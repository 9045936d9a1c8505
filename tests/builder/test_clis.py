import bz2
import gzip
import hashlib
import json
import lzma
import platform
import subprocess
import tarfile

import pytest

from sealrun.builder.v1 import builder_pb2 as pb
from sealrun_base.errors import InvalidArgument, StartupError
from sealrun_builder.catalog import load_catalog
from tests.builder.harness import running_builder
from tests.support.registry import tar_of, zip_of

PROGRAM = '#!/bin/sh\necho "ran $*"\n'
WITH_A_TREE = {
    "sdk/bin/tool": '#!/bin/sh\n. "$(dirname "$0")/../lib/main"\n',
    "sdk/lib/real": 'echo "ran $*"',
}


def link(target):
    entry = tarfile.TarInfo()
    entry.type, entry.linkname = tarfile.SYMTYPE, target
    return entry


def deb(folder):
    control = "Package: tool\nVersion: 1\nArchitecture: all\nMaintainer: a\nDescription: a\n"
    for name, text in {"DEBIAN/control": control, "opt/tool": PROGRAM}.items():
        (path := folder / "tree" / name).parent.mkdir(mode=0o755, parents=True)
        path.write_text(text)
    (folder / "tree/tool").symlink_to("/opt/tool")
    subprocess.run(
        ["dpkg-deb", "--build", folder / "tree", folder / "t.deb"], check=True, capture_output=True
    )
    return (folder / "t.deb").read_bytes()


def entry(name, url, sha256, kind, place, machine=None):
    return f"""
        [[cli]]
        name = "{name}"
        group = "ours"
        version = "1.2"
        description = "Made for a test"
        check = ["{name}-run", "--version"]
        [cli.artifacts.{machine or platform.machine()}]
        url = "{url}"
        sha256 = "{sha256}"
        format = "{kind}"
        commands = {{ {name}-run = {json.dumps(place)} }}
    """


GOOD = {
    "tgz": ("tar", "sdk/bin/tool", tar_of(WITH_A_TREE | {"sdk/lib/main": link("real")})),
    "txz": ("tar", "tool", tar_of({"./tool": PROGRAM}, "w:xz")),
    "zip": ("zip", "a/tool", zip_of({"a/tool": PROGRAM})),
    "bare": ("binary", "tool", PROGRAM.encode()),
    "gz": ("gz", "tool", gzip.compress(PROGRAM.encode())),
    "bz2": ("bz2", "tool", bz2.compress(PROGRAM.encode())),
    "xz": ("xz", "tool", lzma.compress(PROGRAM.encode())),
}
BAD = {
    "climbing-tar": ("tar", "tool", tar_of({"../bin/x": PROGRAM})),
    "climbing-zip": ("zip", "tool", zip_of({"/tmp/x": PROGRAM})),
    "climbing-link": ("tar", "tool", tar_of({"out": link("../.."), "tool": PROGRAM})),
    "misplaced": ("tar", "elsewhere", tar_of({"tool": PROGRAM})),
    "unsound": ("binary", "tool", b"#!/bin/sh\necho missing a library; exit 1\n"),
}


@pytest.fixture(scope="module")
async def shared_builder(new_database, tmp_path_factory, registry):
    folder = tmp_path_factory.mktemp("clis")
    entries = []
    for name, (kind, place, content) in (GOOD | BAD | {"deb": ("deb", "tool", deb(folder))}).items():
        url = registry.add_file(f"{name}-latest", registry.add_file(name, content))  # Vendors redirect.
        entries.append(entry(name, url, hashlib.sha256(content).hexdigest(), kind, place))
    url = f"{registry.url}/files/bare"
    entries.append(entry("tampered", url, "0" * 64, "binary", "tool"))
    entries.append(entry("gone", f"{url}-gone", "0" * 64, "binary", "tool"))
    entries.append(entry("foreign", url, "0" * 64, "binary", "tool", "vax"))
    entries.append(entry("helm", url, "0" * 64, "binary", "tool"))
    (catalog := folder / "catalog.toml").write_text("".join(entries))
    async with (
        new_database() as database,
        running_builder(database, folder / "data", cli_catalog=catalog, **registry.settings) as builder,
    ):
        yield builder


async def test_every_kind_of_artifact_is_installed_and_runs(builder):
    names = [*GOOD, "deb"]
    image = await builder.ready("all", managed_clis=names)
    output = await builder.run(image, "; ".join(f"{name}-run 'as {name}'" for name in names))
    assert output.splitlines() == [f"ran as {name}" for name in names]
    assert await builder.lock("all") == dict.fromkeys(names, "1.2")


@pytest.mark.parametrize(
    ("name", "complaint"),
    [
        ("tampered", "the catalog says 0000"),
        ("climbing-tar", "leads out"),
        ("climbing-zip", "leads out"),
        ("climbing-link", "leads out"),
        ("misplaced", "no file elsewhere"),
        ("unsound", "missing a library"),
        ("gone", "404"),
        ("foreign", "no artifact"),
    ],
)
async def test_a_bad_artifact_fails_the_build(builder, name, complaint):
    build, _ = await builder.built("s", managed_clis=[name])
    assert (build.state, build.failure.package) == (pb.BUILD_STATE_FAILED, name)
    assert complaint in build.failure.message
    assert await builder.stored_layers() == []


async def test_the_catalog_is_searched_and_paged(builder):
    async def names(**fields):
        return [cli.name for cli in (await builder.ListManagedClis(**fields)).managed_clis]

    assert await names(query="BQ cloud") == ["google-cloud-cli"]
    assert await names(group="kubernetes") == [
        "argocd",
        "kubectl",
        "kustomize",
    ]  # The operator's helm is elsewhere.
    first = await builder.ListManagedClis(page_size=5)
    assert await names(page_token=first.next_page_token) == (await names())[5:]
    with pytest.raises(InvalidArgument, match="not in the catalog"):
        await builder.CreateSandbox(name="s", managed_clis=["unheard-of"])


@pytest.mark.parametrize(
    "fields",
    [
        ("A b", "0" * 64, "zip", "t"),
        ("a", "short", "zip", "t"),
        ("a", "0" * 64, "rar", "t"),
        ("a", "0" * 64, "zip", "x/../../t"),
    ],
)
def test_a_bad_catalog_is_refused(tmp_path, fields):
    (path := tmp_path / "catalog.toml").write_text(entry(fields[0], "http://127.0.0.1/t", *fields[1:]))
    with pytest.raises(StartupError, match=r"catalog\.toml"):
        load_catalog(path)
