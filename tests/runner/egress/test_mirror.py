"""pip and npm in a step, against a registry that wants a password."""

import pytest

from sealrun_net.registries import RegistrySettings
from sealrun_runner.model.job import Image
from sealrun_sandbox.images.layout import ImageLayout, Mount
from tests.support.web import PrivateRegistry, listening, wheel

PASSWORD = PrivateRegistry.PASSWORD
STATUS = "curl -s -o /dev/null -w '%{http_code} ' --path-as-is"


@pytest.fixture
def registry(issuer):
    with listening(PrivateRegistry, issuer.context("inner.test")) as server:
        yield server


def settings_for(registry, password=PASSWORD):
    place = f"inner.test:{registry.port}"
    return RegistrySettings(
        pip_index_url=f"https://ann:{password}@{place}/pypi",
        npm_registry=f"https://{place}/npm",
        npm_token=password,
    )


async def test_pip_installs_into_the_session_and_nowhere_else(new_network, run, backend, registry):
    network = await new_network(registries=settings_for(registry))
    install = f"pip install -q plum && ! grep -rqs {PASSWORD} ~ /tmp /work /proc/self/environ"
    await run(network, "shell", install, session="one")
    assert await run(network, "python", "import plum; __sim_result__ = plum.WORD", session="one") == "plum"
    await backend.jails.end_session("one")
    probe = "import importlib.util; __sim_result__ = importlib.util.find_spec('plum')"
    assert await run(network, "python", probe) is None
    assert any(each.target.endswith(".whl.metadata") for each in registry.seen)


async def test_npm_installs_beside_an_images_own_packages(new_network, run, registry, tmp_path):
    (packages := tmp_path / "node_modules").mkdir()
    place = "/opt/packages/node_modules"
    image = ImageLayout(id="with-packages", mounts=(Mount(packages, place),), node_paths=(place,))
    source = f"""
npm install --loglevel=error plum @fruit/pear >&2 && ! grep -rqs {PASSWORD} ~ /tmp /work /proc/self/environ &&
! grep -q resolved package-lock.json && node -p 'require("plum").word + require("@fruit/pear").word'"""
    network = await new_network(registries=settings_for(registry))
    assert await run(network, "shell", source, image=Image(image)) == "plum@fruit/pear\n"


async def test_the_mirror_serves_packages_and_nothing_else(new_network, run, registry):
    source = f"""
{STATUS} http://npm.sealrun.internal/plum/-/plum-1.0.0.tgz
{STATUS} -X PUT -d x http://npm.sealrun.internal/plum
for path in -/whoami ../admin %2e%2e/admin plum/-/../../x.tgz -/files/AAAA/x.tgz -/files//x; do
  {STATUS} http://npm.sealrun.internal/$path
done
{STATUS} http://pypi.sealrun.internal/simple/../"""
    statuses = await run(await new_network(registries=settings_for(registry)), "shell", source)
    assert statuses.split() == ["200", "405", *["404"] * 7]
    assert [each.target for each in registry.seen] == ["/npm/plum/-/plum-1.0.0.tgz"]


@pytest.mark.parametrize(
    ("allow_hosts", "status"),
    [([], "000"), (["api.test"], "403"), (["inner.test"], "200"), (["pypi.sealrun.internal"], "200")],
)
async def test_the_policy_holds_for_the_mirror(new_network, run, registry, allow_hosts, status):
    network = await new_network(allow_hosts, registries=settings_for(registry))
    assert (
        await run(network, "shell", f"{STATUS} http://pypi.sealrun.internal/simple/Plum/; true")
        == f"{status} "
    )
    assert bool(registry.seen) == (status == "200")


async def test_a_registrys_refusal_is_explained_but_not_repeated(new_network, run, registry):
    network = await new_network(registries=settings_for(registry, "stale-password"))
    message = f"The registry at inner.test:{registry.port} answered with status 401."
    assert await run(network, "shell", "curl -s http://npm.sealrun.internal/plum") == f"sealrun: {message}\n"
    assert [each.message for each in network.warnings] == [message]


async def test_a_folder_of_wheels_is_served(new_network, run, tmp_path):
    for name in ("fig", "fig_leaf"):
        filename, _, content = wheel(name)
        (tmp_path / filename).write_bytes(content)
    environment = {"PIP_INDEX_URL": str(tmp_path / "empty"), "PIP_FIND_LINKS": str(tmp_path)}
    source = """
link=$(curl -s http://pypi.sealrun.internal/simple/fig/ | grep -o '/-/files[^"]*')
curl -s http://pypi.sealrun.internal$link | grep -ao "WORD = .*'\""""
    assert await run(await new_network(environment=environment), "shell", source) == "WORD = 'fig'\n"
