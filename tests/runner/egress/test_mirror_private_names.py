"""A name that the operator's own index has never comes from another, through the mirror."""

import pytest

from sealrun_net.registries import RegistrySettings
from tests.support.registry import open_registry


@pytest.fixture
def public():
    with open_registry() as opened:
        yield opened


@pytest.fixture
def own():
    with open_registry() as opened:
        yield opened


def named(registry):
    return registry.url.replace("127.0.0.1", "inner.test")


def versions(*names):
    """A script that prints, for each project, the versions that the mirror offers."""
    return f"""for name in {" ".join(names)}; do
      echo $name $(curl -s http://pypi.sealrun.internal/simple/$name/ | grep -oP '>[a-z]+-\\K[0-9.]+')
    done"""


async def test_python_names_come_from_the_first_index_alone(new_network, run, own, public, tmp_path):
    names = ("acme", "linked", "filed", "emptied", "refused", "broken", "cached", "helper")
    for name in names:
        public.add_wheel(name, "9.0")
    own.add_wheel("acme", "1.0")
    own.add_wheel("linked", "1.0")
    own.files["/simple/links/"] = own.files.pop("/simple/linked/")
    own.files |= {"/simple/emptied/": b"<html></html>", "/simple/refused/": 403, "/simple/broken/": 503}
    for name, digest in (("filed", "a" * 64), ("cached", "b" * 64)):
        (folder := tmp_path / "simple" / name).mkdir(parents=True)
        (folder / "index.html").write_text(f'<a href="../../files/{name}-1.0.tar.gz#sha256={digest}">x</a>')
    public.files["/simple/cached/"] += (
        f'<a href="/cached-1.0-py3-none-any.whl#sha256={"b" * 64}">x</a>'.encode()
    )
    environment = {
        "PIP_INDEX_URL": f"{named(public)}/simple",
        "PIP_EXTRA_INDEX_URL": f"{named(own)}/simple {tmp_path}/simple",
        "PIP_FIND_LINKS": f"{named(own)}/simple/links/",
    }
    offered = await run(await new_network(environment=environment), "shell", versions(*names))
    assert offered.splitlines() == [
        *("acme 1.0", "linked 1.0", "filed 1.0.", "emptied", "refused", "broken"),
        *("cached 9.0 1.0", "helper 9.0"),
    ]


async def test_nothing_public_stands_in_for_an_index_that_is_down(new_network, run, public, tmp_path):
    with open_registry() as stopped:
        pass
    public.add_wheel("acme", "9.0")
    public.add_npm("@acme/core", "9.0.0")
    (config := tmp_path / "npmrc").write_text(f"@acme:registry={named(stopped)}/npm\n")
    script = f"{versions('acme')}; curl -sf http://npm.sealrun.internal/@acme%2fcore || echo refused"
    for index in (f"{named(stopped)}/simple", str(tmp_path / "unmounted")):
        settings = RegistrySettings(
            pip_index_url=f"{named(public)}/simple",
            pip_extra_index_urls=index,
            npm_registry=f"{named(public)}/npm",
            npm_config=config,
        )
        assert await run(await new_network(registries=settings), "shell", script) == "acme\nrefused\n"
    assert public.requests == []
