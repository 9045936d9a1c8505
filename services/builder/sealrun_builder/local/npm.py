"""npm packages. Node can't resolve across folders, so one layer holds all of an image's."""

from collections.abc import Sequence

import msgspec

from sealrun_builder.local.build_jail import CERTIFICATES, TOOLS, BuildJail
from sealrun_builder.npm_locks import LOCK_FILE, dependencies_in
from sealrun_builder.recipe import BuildFailed, Package, PackageSource, to_json
from sealrun_builder.requirements import split_npm
from sealrun_sandbox.images.layout import ImageLayout, Mount
from sealrun_sandbox.jail.interpreters import find_node
from sealrun_sandbox.jail.spec import File

_HEADERS = f"{TOOLS}/node"


class _Locked(msgspec.Struct):
    version: str = ""


class _Lock(msgspec.Struct):
    packages: dict[str, _Locked] = {}


async def install(
    jail: BuildJail, image: ImageLayout, requirements: Sequence[str], home: Mount
) -> list[Package]:
    """Add to what `home` holds. Each is saved at its exact version, so a later addition can't move it."""
    # A bare name means the newest that runs on this Node, or what the image already has.
    wanted = [f"{name}@{versions}" if versions else name for name, versions in map(split_npm, requirements)]
    return await _run_npm(jail, image, home, "install", wanted)


async def install_locked(jail: BuildJail, image: ImageLayout, lock: str, home: Mount) -> list[Package]:
    """Fill an empty `home` with exactly the tree in a package-lock.json. npm checks each package's digest."""
    (home.source / "package.json").write_text(to_json({"dependencies": dependencies_in(lock)}))
    (home.source / LOCK_FILE).write_text(lock, encoding="utf-8")
    await jail.hand_over(home.source)
    return await _run_npm(jail, image, home, "ci")


async def reinstall(jail: BuildJail, image: ImageLayout, home: Mount) -> list[Package]:
    """Install the same versions again, since native modules and install scripts' downloads fit one Node."""
    return await _run_npm(jail, image, home, "ci")


async def _run_npm(
    jail: BuildJail, image: ImageLayout, home: Mount, command: str, packages: Sequence[str] = ()
) -> list[Package]:
    registries = jail.host.registries
    node = find_node()
    if node is None or registries.npm is None:
        raise BuildFailed("npm packages need Node.js 20 or later, with npm, on the builder's PATH.")
    options = {
        "registry": registries.npm.url,
        **{f"{scope}:registry": registry.url for scope, registry in registries.npm_scopes.items()},
        "cafile": CERTIFICATES,
        "cache": "/tmp/npm",
        "fetch-retry-mintimeout": "500",
        "fetch-retry-maxtimeout": "5000",
        **dict.fromkeys(("save-exact", "omit-lockfile-registry-resolved", "foreground-scripts"), "true"),
        **dict.fromkeys(("audit", "fund", "update-notifier", "progress"), "false"),
    }
    config = File(f"{TOOLS}/npmrc", "".join(f"{name}={value}\n" for name, value in options.items()).encode())
    contents = (await jail.contents_of(image, home)).adding(config, npm_config_userconfig=config.target)
    # Node's headers spare native modules a download.
    if image.node:
        contents = contents.adding(npm_config_nodedir=image.node)
    elif (headers := node.parent.parent / "include/node").is_dir():
        contents = contents.adding(Mount(headers, f"{_HEADERS}/include/node"), npm_config_nodedir=_HEADERS)
    await jail.run(
        contents, "npm", command, f"--prefix={home.target}", "--", *packages, cwd=home.target, online=True
    )
    # Read in the jail, where a link that an install script left leads nowhere.
    text = await jail.run(contents, "cat", f"{home.target}/node_modules/.package-lock.json", capture=True)
    installed = msgspec.json.decode(text.replace("\\u0000", ""), type=_Lock).packages
    top = {(path.removeprefix("node_modules/"), each.version) for path, each in installed.items()}
    found = {(path.rpartition("node_modules/")[2], each.version) for path, each in installed.items()}
    return sorted(
        Package(PackageSource.NPM, name, version, nested=(name, version) not in top)
        for name, version in found
    )
