"""Managed CLIs: one layer each."""

import platform
from dataclasses import replace

from sealrun_builder.catalog import ManagedCli
from sealrun_builder.local.build_jail import SCRIPTS, BuildJail, InstallerFailed
from sealrun_builder.recipe import BuildFailed, FailureKind, to_json
from sealrun_net.registries import Registry
from sealrun_sandbox.images.layout import ImageLayout, Mount


async def install(jail: BuildJail, image: ImageLayout, cli: ManagedCli, home: Mount) -> None:
    artifact = cli.artifacts.get(platform.machine())
    if artifact is None:
        message = f"The catalog has no artifact of {cli.name} for {platform.machine()}."
        raise BuildFailed(message, FailureKind.NO_MATCHING_VERSION, cli.name)
    contents = replace(await jail.contents_of(image, home), sources=[Registry(artifact.url)])
    fetch = (contents.python, "-I", f"{SCRIPTS}/fetch_cli.py", to_json(artifact), home.target)
    await jail.run(contents, *fetch, online=True)

    jail.log(f"Checking it with `{' '.join(cli.check)}`.")
    as_steps_see_it = replace(image, bin_paths=(f"{home.target}/bin", *image.bin_paths))
    try:
        await jail.run(await jail.contents_of(as_steps_see_it, replace(home, writable=False)), *cli.check)
    except InstallerFailed as error:
        raise BuildFailed(f"{cli.name} doesn't run: {error.output_tail[-500:]}", package=cli.name) from None
