"""What install scripts can see, and the operator's registries, proxy and limits."""

import asyncio
import contextlib
import json

import pytest

from sealrun.builder.v1 import builder_pb2 as pb
from sealrun.type.v1.code_pb2 import LANGUAGE_JAVASCRIPT
from sealrun_base.errors import StartupError
from sealrun_base.settings import MIB
from sealrun_net.certificates import Authority
from tests.support.registry import open_registry, tar_of, zip_of


def add_scripted(registry, name, script):
    registry.add_npm(name, files={"setup.sh": script}, scripts={"postinstall": "bash setup.sh"})


async def test_an_install_script_runs_and_sees_nothing_of_the_server(builder, registry, monkeypatch):
    monkeypatch.setenv("SERVER_ONLY", "plum-7731")
    (marker := builder.settings.data_dir / "marker").write_text("x")
    with open_registry() as bystander:
        script = f"""
            env >report; test -e {marker} && echo saw the data folder >>report
            touch /usr/marker 2>/dev/null && echo wrote to the image >>report
            for way in '' '--noproxy 127.0.0.1'; do
                curl -s $way -w 'got %{{http_code}}\\n' {bystander.url} >>report
            done
            true"""
        add_scripted(registry, "curious", script)
        build, log = await builder.built("s", LANGUAGE_JAVASCRIPT, dependencies=["curious"])
        assert bystander.requests == []
    report = await builder.run(
        await builder.image(LANGUAGE_JAVASCRIPT, sandbox="s"), "cat $NODE_PATH/curious/report"
    )
    assert report.endswith("got 403\ngot 000")
    assert not any(text in report for text in ("plum-7731", "saw the", "wrote to"))
    assert (build.state, "SEALRUN_BUILD_ALLOW_HOSTS" in log) == (pb.BUILD_STATE_READY, True)


async def test_the_operator_can_allow_a_further_host(start_builder, registry):
    with open_registry() as vendor:
        add_scripted(registry, "fetching", f"curl -sf {vendor.add_file('binary', b'payload')} >binary")
        async with start_builder(build_allow_hosts=vendor.url.removeprefix("http://")) as builder:
            image = await builder.image(LANGUAGE_JAVASCRIPT, imports=["fetching"])
            assert await builder.run(image, "cat $NODE_PATH/fetching/binary") == "payload"


async def test_a_source_distribution_is_built(builder, registry):
    info = "source-1.0.dist-info"
    wheel = {
        "source.py": "VERSION = 'from source'",
        f"{info}/METADATA": "Metadata-Version: 2.1\nName: source\nVersion: 1.0\n",
        f"{info}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        f"{info}/RECORD": "source.py,,\n",
    }
    backend = f"""def build_wheel(folder, *rest):
        open(folder + '/source-1.0-py3-none-any.whl', 'wb').write({zip_of(wheel)!r})
        return 'source-1.0-py3-none-any.whl'"""
    project = "[build-system]\nrequires = []\nbuild-backend = 'backend'\nbackend-path = ['.']\n"
    archive = tar_of({"source-1.0/pyproject.toml": project, "source-1.0/backend.py": backend})
    registry.add_distribution("source", "source-1.0.tar.gz", archive)
    assert await builder.python_versions(await builder.image(dependencies=["source"]), "source") == [
        "from",
        "source",
    ]


@contextlib.asynccontextmanager
async def tunnelling_proxy(port):
    """An HTTP proxy that takes every tunnel to one port on loopback. Yields its address and what it heard."""
    heads = []

    async def copy(reader, writer):
        with contextlib.closing(writer), contextlib.suppress(OSError):
            while chunk := await reader.read(65536):
                writer.write(chunk)

    async def tunnel(reader, writer):
        heads.append((await reader.readuntil(b"\r\n\r\n")).decode())
        far_reader, far_writer = await asyncio.open_connection("127.0.0.1", port)
        writer.write(b"HTTP/1.1 200 OK\r\n\r\n")
        await asyncio.gather(copy(reader, far_writer), copy(far_reader, writer))

    async with await asyncio.start_server(tunnel, "127.0.0.1", 0) as server:
        yield f"127.0.0.1:{server.sockets[0].getsockname()[1]}", heads


async def test_a_private_registry_behind_a_proxy_with_its_own_authority(start_builder, tmp_path):
    authority = Authority()
    (bundle := tmp_path / "ca.pem").write_text(authority.certificate)
    with open_registry(authority.server_context("127.0.0.1")) as private:
        private.authorization = "Basic bWU6cGx1bS03NzMx"
        private.add_wheel("ours")
        add_scripted(private, "ours", "env; cat /run/build/npmrc")
        url = private.url.replace("://", "://me:plum-7731@")
        settings = {
            "pip_index_url": f"{url}/simple",
            "npm_registry": f"{url}/npm",
            "registry_no_proxy": "none",
        }
        async with tunnelling_proxy(int(url.rpartition(":")[2])) as (proxy, heads):
            settings["registry_proxy"] = f"http://gate:pear@{proxy}"
            async with start_builder(**settings) as builder:
                build, _ = await builder.built("untrusting", dependencies=["ours==1.0"])
                assert "CERTIFICATE_VERIFY_FAILED" in build.failure.message
                assert private.requests == []
                await builder.DeleteSandbox(name="untrusting")
            async with start_builder(**settings, registry_ca_bundle=bundle) as builder:
                assert await builder.python_versions(await builder.image(dependencies=["ours"]), "ours") == [
                    "1.0"
                ]
                build, log = await builder.built("js", LANGUAGE_JAVASCRIPT, dependencies=["ours"])
    assert (build.state, f"registry={private.url}/npm" in log) == (pb.BUILD_STATE_READY, True), log
    assert not any(secret in log for secret in ("plum-7731", "bWU6cGx1bS03NzMx", "pear"))
    assert heads and all("Proxy-Authorization: Basic Z2F0ZTpwZWFy" in head for head in heads)


async def test_plain_http_goes_through_the_operators_proxy(start_builder):
    with open_registry() as proxy:  # It answers a request for a whole URL as it would one for the path.
        proxy.add_wheel("afar")
        settings = {"pip_index_url": "http://only-the-proxy-knows.test/simple", "registry_no_proxy": "none"}
        async with start_builder(
            **settings, registry_proxy=proxy.url, build_allow_hosts="127.0.0.1"
        ) as builder:
            assert await builder.python_versions(await builder.image(dependencies=["afar"]), "afar") == [
                "1.0"
            ]


async def test_a_token_goes_to_its_registry_only(start_builder):
    with open_registry() as private, open_registry() as public:
        private.authorization = "Bearer t0ken"
        private.add_npm("ours")
        tarball = "/files/ours-1.0.0.tgz"
        private.files[tarball] = public.add_file("moved.tgz", private.files[tarball])
        heard, answer = [], public.answer
        public.answer = lambda handler: (heard.append(json.dumps(dict(handler.headers))), answer(handler))
        settings = {"npm_registry": f"{private.url}/npm", "npm_token": "t0ken", "pip_index_url": public.url}
        async with start_builder(**settings) as builder:
            assert (await builder.image(LANGUAGE_JAVASCRIPT, imports=["ours"])).layers
    assert heard and "t0ken" not in "".join(heard)


async def test_a_build_that_takes_too_long_is_stopped(start_builder, registry):
    async with start_builder(build_timeout=1) as builder:
        with registry.holding("/simple/stuck/"):
            build, log = await builder.built("s", dependencies=["stuck"])
        assert (build.failure.kind, "more than 1 seconds" in log) == (pb.BuildFailure.KIND_TIMED_OUT, True)
        assert list(builder.settings.data_dir.glob("builder/builds/*/*")) == []


async def test_a_build_that_fills_the_disk_is_stopped(start_builder, registry):
    add_scripted(registry, "big", "for n in 1 2 3 4; do head -c 3M /dev/zero >$n; done")
    async with start_builder(build_disk_bytes=8 * MIB) as builder:
        build, _ = await builder.built("s", LANGUAGE_JAVASCRIPT, dependencies=["big"])
        assert build.failure.message == "The build needed more than 8 MiB of disk."


@pytest.mark.parametrize(
    ("settings", "complaint"),
    [
        ({"build_allow_hosts": "http://x/"}, "SEALRUN_BUILD_ALLOW_HOSTS"),
        ({"registry_ca_bundle": "/absent.pem"}, "SEALRUN_REGISTRY_CA_BUNDLE"),
        ({"cli_catalog": "/absent.toml"}, "catalog"),
    ],
)
async def test_bad_settings_stop_start_up(start_builder, settings, complaint):
    with pytest.raises(StartupError, match=complaint):
        async with start_builder(**settings):
            pass
