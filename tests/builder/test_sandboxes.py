import pytest

from sealrun.builder.v1 import builder_pb2 as pb
from sealrun.type.v1.code_pb2 import LANGUAGE_JAVASCRIPT, LANGUAGE_PYTHON, LANGUAGE_SHELL, LANGUAGE_TYPESCRIPT
from sealrun_base import errors
from tests.builder.harness import eventually

Kind = pb.BuildFailure


@pytest.fixture(scope="module", autouse=True)
def packages(registry):
    for version in ("1.0", "2.0"):
        registry.add_wheel("leaf", version)
        registry.add_npm("leaf", f"{version}.0")
    registry.add_wheel("twig", requires=["leaf<2"])
    registry.add_npm("twig", peerDependencies={"leaf": "^1"})
    registry.add_npm("broken", scripts={"postinstall": "echo no compiler here; exit 3"})
    registry.files |= {"/simple/popular/": 429, "/npm/popular": 429}


async def test_a_sandbox_from_creation_to_deletion(builder):
    image = await builder.ready("etl", dependencies=["# ours\r\nTwig\r\n"])
    sandbox = await builder.GetSandbox(name="etl")
    assert (sandbox.state, sandbox.image_id, sandbox.dependencies) == (
        pb.BUILD_STATE_READY,
        image.id,
        ["twig"],
    )
    assert await builder.lock("etl") == {"leaf": "1.0", "twig": "1.0"}
    assert await builder.GetBuildLock(id=sandbox.build.id) == await builder.GetSandboxLock(name="etl")
    assert (await builder.image(LANGUAGE_SHELL, sandbox="etl")).id == image.id
    with pytest.raises(errors.FailedPrecondition, match="for Python and Bash"):
        await builder.image(LANGUAGE_TYPESCRIPT, sandbox="etl")
    with pytest.raises(errors.AlreadyExists):
        await builder.CreateSandbox(name="etl", dependencies=["leaf"])

    twin = await builder.CreateSandbox(name="twin", language=LANGUAGE_PYTHON, dependencies=["twig"])
    assert (twin.state, twin.build.id) == (pb.BUILD_STATE_READY, sandbox.build.id)
    assert len(await builder.builds()) == 1

    await builder.DeleteSandbox(name="etl")
    for call in (builder.GetSandbox, builder.DeleteSandbox, builder.RebuildSandbox, builder.GetSandboxLock):
        for name in ("etl", "", "a\0"):
            with pytest.raises(errors.NotFound):
                await call(name=name)
    with pytest.raises(errors.NotFound):
        await builder.image(sandbox="etl")


async def test_a_step_is_told_the_state_unless_it_waits(builder, registry):
    with registry.holding("/simple/leaf/"):
        sandbox = await builder.CreateSandbox(name="slow", language=LANGUAGE_PYTHON, dependencies=["leaf"])
        async for event in builder.WatchBuild(id=sandbox.build.id):  # The log is live.
            if "Resolving" in event.log:
                break
        for call in (builder.image(sandbox="slow"), builder.GetSandboxLock(name="slow")):
            with pytest.raises(errors.FailedPrecondition, match="is Building") as caught:
                await call
            assert caught.value.metadata["state"] == "BUILDING"
        so_far = [event async for event in builder.WatchBuild(id=sandbox.build.id, snapshot=True)]
        assert so_far[-1].build.state == pb.BUILD_STATE_BUILDING
        waiting = builder.Resolve(language=LANGUAGE_PYTHON, sandbox="slow", wait=True)
        assert (await anext(waiting)).progress == "Building: leaf\n"
    assert [event async for event in waiting][-1].image.layers


async def test_versions_stay_locked_until_a_rebuild(builder, registry):
    registry.add_wheel("moving", "1.0")
    old = await builder.ready("a", dependencies=["moving"])
    registry.add_wheel("moving", "1.1")
    assert (await builder.ready("b", dependencies=["moving"])).id == old.id
    with registry.holding("/simple/moving/"):
        rebuilding = await builder.RebuildSandbox(name="a")
        assert (await builder.RebuildSandbox(name="a")).build.id == rebuilding.build.id
        assert (rebuilding.state, (await builder.image(sandbox="a")).id) == (pb.BUILD_STATE_READY, old.id)
    await builder.finished(rebuilding.build)
    assert [await builder.lock(name) for name in "ab"] == [{"moving": "1.1"}, {"moving": "1.0"}]

    registry.files["/simple/moving/"] = 404
    failed, _ = await builder.finished((await builder.RebuildSandbox(name="a")).build)
    assert (failed.state, await builder.lock("a")) == (pb.BUILD_STATE_FAILED, {"moving": "1.1"})


async def test_updates(builder):
    first = await builder.CreateSandbox(name="s", language=LANGUAGE_TYPESCRIPT)
    assert (first.language, first.state, first.image_id) == (
        LANGUAGE_JAVASCRIPT,
        pb.BUILD_STATE_READY,
        "default",
    )
    second = await builder.UpdateSandbox(
        sandbox={"name": "s", "dependencies": ["leaf@1"], "etag": first.etag}
    )
    assert await builder.npm_versions(
        await builder.image(LANGUAGE_SHELL, sandbox="s", wait=True), "leaf"
    ) == ["1.0.0"]
    with pytest.raises(errors.Aborted):
        await builder.UpdateSandbox(sandbox={"name": "s", "dependencies": ["twig"], "etag": first.etag})
    with pytest.raises(errors.InvalidArgument, match="line 1"):  # `leaf@1` is nothing to pip.
        await builder.UpdateSandbox(sandbox={"name": "s", "language": LANGUAGE_PYTHON})
    with pytest.raises(errors.InvalidArgument, match="update_mask"):
        await builder.UpdateSandbox(sandbox={"name": "s"}, update_mask={"paths": ["state"]})
    assert (await builder.UpdateSandbox(sandbox={"name": "s"})).etag == second.etag
    cleared = await builder.UpdateSandbox(sandbox={"name": "s"}, update_mask={"paths": ["dependencies"]})
    assert (cleared.dependencies, cleared.image_id) == ([], "default")


async def test_lists_are_paged_and_filtered(builder):
    for name, language in {"c": LANGUAGE_PYTHON, "a": LANGUAGE_PYTHON, "b": LANGUAGE_JAVASCRIPT}.items():
        await builder.CreateSandbox(name=name, language=language)
    first = await builder.ListSandboxes(page_size=2)
    second = await builder.ListSandboxes(page_size=2, page_token=first.next_page_token)
    assert ([each.name for each in (*first.sandboxes, *second.sandboxes)], second.next_page_token) == (
        [*"abc"],
        "",
    )
    assert [each.name for each in (await builder.ListSandboxes(language=LANGUAGE_PYTHON)).sandboxes] == [
        *"ac"
    ]
    assert len((await builder.ListSandboxes(language=LANGUAGE_SHELL)).sandboxes) == 3

    newest, _ = await builder.built("d", dependencies=["nowhere"])
    first = await builder.ListBuilds(page_size=1)
    second = await builder.ListBuilds(page_size=1, page_token=first.next_page_token)
    assert (first.builds[0].id, second.builds[0].summary, second.next_page_token) == (
        newest.id,
        "nothing",
        "",
    )
    for fields in ({"page_token": "é"}, {"page_token": "AA=="}, {"page_token": "YQ=="}, {"page_size": -1}):
        with pytest.raises(errors.InvalidArgument):
            await builder.ListBuilds(**fields)


async def test_only_admins_change_and_tenants_see_only_their_own(builder):
    sandbox = await builder.CreateSandbox(name="ours")
    user, stranger = builder.like(scopes="run"), builder.like(tenant="stranger")
    assert (await user.GetSandbox(name="ours")).name == "ours"
    for name in ("Create", "Update", "Delete", "Rebuild"):
        with pytest.raises(errors.PermissionDenied):
            await getattr(user, f"{name}Sandbox")()
    for call in (user.RetryBuild, user.BuildBase):
        with pytest.raises(errors.PermissionDenied):
            await call()
    for call in (stranger.GetBuild, stranger.GetBuildLock, stranger.RetryBuild):
        with pytest.raises(errors.NotFound):
            await call(id=sandbox.build.id)
    for call in (stranger.finished(sandbox.build), stranger.image(LANGUAGE_SHELL, sandbox="ours")):
        with pytest.raises(errors.NotFound):
            await call


@pytest.mark.parametrize("fields", [{"name": "a b"}, {"name": ""}, {"name": "a", "language": LANGUAGE_SHELL}])
async def test_bad_sandboxes_are_refused(builder, fields):
    with pytest.raises(errors.InvalidArgument):
        await builder.CreateSandbox(**fields)


FAILURES = [
    (LANGUAGE_PYTHON, ["leaf", "no.where[x]"], Kind.KIND_NO_SUCH_PACKAGE, "no-where"),
    (LANGUAGE_PYTHON, ["leaf==9"], Kind.KIND_NO_MATCHING_VERSION, "leaf"),
    (LANGUAGE_PYTHON, ["leaf>9"], Kind.KIND_NO_MATCHING_VERSION, "leaf"),
    (LANGUAGE_PYTHON, ["leaf==2.0", "twig"], Kind.KIND_CONFLICT, "leaf"),
    (LANGUAGE_PYTHON, ["leaf==2.0", "leaf==1.0"], Kind.KIND_CONFLICT, "leaf"),
    (LANGUAGE_PYTHON, ["popular"], Kind.KIND_RATE_LIMITED, "popular"),
    (LANGUAGE_JAVASCRIPT, ["leaf", "@no/where"], Kind.KIND_NO_SUCH_PACKAGE, "@no/where"),
    (LANGUAGE_JAVASCRIPT, ["leaf@9"], Kind.KIND_NO_MATCHING_VERSION, "leaf"),
    (LANGUAGE_JAVASCRIPT, ["leaf@2", "twig"], Kind.KIND_CONFLICT, "leaf"),
    (LANGUAGE_JAVASCRIPT, ["popular"], Kind.KIND_RATE_LIMITED, "popular"),
    (LANGUAGE_JAVASCRIPT, ["broken"], Kind.KIND_OTHER, "broken"),
]


async def test_failures_are_classed_and_name_the_package(builder):
    started = [
        await builder.CreateSandbox(name=f"s{index}", language=language, dependencies=dependencies)
        for index, (language, dependencies, _, _) in enumerate(FAILURES)
    ]
    ended = [await builder.finished(sandbox.build) for sandbox in started]
    for (build, log), (_, _, kind, package) in zip(ended, FAILURES, strict=True):
        assert (build.state, build.failure.kind, build.failure.package) == (
            pb.BUILD_STATE_FAILED,
            kind,
            package,
        ), log
        assert package in build.failure.message
        assert build.retry_time.seconds - build.end_time.seconds == 30
    assert "no compiler here" in ended[-1][1]
    assert await builder.stored_layers() == []


async def test_a_failed_build_is_retried_at_once_on_request(builder, registry):
    failed, _ = await builder.built("late", dependencies=["late"])
    with pytest.raises(errors.FailedPrecondition, match="is Failed"):
        await builder.image(sandbox="late", wait=True)
    registry.add_wheel("late")
    build, log = await builder.finished(await builder.RetryBuild(id=failed.id))
    assert (build.state, build.attempts, build.HasField("failure")) == (pb.BUILD_STATE_READY, 2, False)
    assert "Failed" not in log
    assert (await builder.RetryBuild(id=build.id)).attempts == 2


async def test_a_failed_build_is_retried_by_itself_ever_later(start_builder, registry):
    async with start_builder(build_retry_delay=0.25) as builder:
        first, _ = await builder.built("later", dependencies=["later"])

        async def failed_again():
            build = await builder.GetBuild(id=first.id)
            return build.attempts > 1 and build.HasField("failure") and build

        again = await eventually(failed_again)
        wait = again.retry_time.ToDatetime() - again.end_time.ToDatetime()
        assert wait.total_seconds() == 0.25 * 2 ** (again.attempts - 1)
        registry.add_wheel("later")

        async def ready():
            return (await builder.GetSandbox(name="later")).state == pb.BUILD_STATE_READY

        await eventually(ready)


async def test_sandboxes_and_pending_builds_are_bounded(start_builder):
    async with start_builder(max_sandboxes=2, max_pending_builds=1, build_workers=0) as builder:
        await builder.CreateSandbox(name="a", dependencies=["a"])
        with pytest.raises(errors.ResourceExhausted, match="1 builds"):
            await builder.CreateSandbox(name="b", dependencies=["b"])
        await builder.CreateSandbox(name="b", dependencies=["a"])
        with pytest.raises(errors.ResourceExhausted, match="2 sandboxes"):
            await builder.CreateSandbox(name="c")


async def test_the_base_is_queued_once_and_is_no_sandbox(start_builder):
    async with start_builder(build_workers=0) as builder:
        base = await builder.GetBase()
        assert "pandas" in base.python_packages and "rg" in base.commands and not base.HasField("build")
        build = await builder.BuildBase()
        assert (await builder.BuildBase(rebuild=True)).id == build.id == (await builder.GetBase()).build.id
        assert (await builder.image(LANGUAGE_SHELL)).id == "default"
        assert not (await builder.ListSandboxes()).sandboxes
