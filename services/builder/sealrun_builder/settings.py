"""The builder's settings."""

from pathlib import Path
from typing import Literal

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt, SecretStr

from sealrun_base.database.settings import DatabaseSettings
from sealrun_base.settings import GIB, MIB
from sealrun_net.registries import RegistrySettings
from sealrun_sandbox.images.cache import ImageCacheSettings
from sealrun_sandbox.jail.user import JailSettings


class BuilderSettings(RegistrySettings, DatabaseSettings, JailSettings, ImageCacheSettings):
    max_dependencies: PositiveInt = Field(default=50, description="Dependencies in a sandbox or a step.")
    max_system_packages: NonNegativeInt = Field(default=50, description="Debian packages in a sandbox.")
    max_managed_clis: NonNegativeInt = Field(default=10, description="Managed CLIs in a sandbox.")
    max_sandboxes: PositiveInt = Field(default=1000, description="Saved sandboxes of a tenant.")
    max_pending_builds: PositiveInt = Field(default=100, description="Queued and running builds of a tenant.")
    max_concurrent_builds: PositiveInt = Field(
        default=4,
        description="Builds of a tenant that run at once on all builders, unless it has its own limit.",
    )

    auto_install: bool = Field(
        default=True,
        description="Install npm packages, and those of the import table, that code imports undeclared.",
    )
    auto_install_only: str | None = Field(
        default=None,
        description="Limit that to these packages' names, separated by commas; `@scope/*` matches a scope.",
    )
    base_on_first_use: bool = Field(
        default=True,
        description="Install a package of the Function base when a step first imports or runs it.",
    )
    import_table: Path | None = Field(
        default=None,
        description="A TOML file of Python imports and their packages, to add to or replace those built in.",
    )
    cli_catalog: Path | None = Field(
        default=None, description="A TOML file of managed CLIs that add to, or replace, those built in."
    )

    python_version: Literal["3.11", "3.12", "3.13", "3.14"] | None = Field(
        default=None, description="The Python of local steps that choose none; by default the image's own."
    )
    node_version: Literal["auto", "host", "22", "24"] = Field(
        default="auto",
        description="The Node of local steps that choose none. `auto` is the host's, except that new images"
        " with npm packages get 22 if the host's is older.",
    )
    conda_channel: SecretStr | None = Field(
        default=None,
        description="A mirror of conda-forge, with any credentials, for other Pythons and Nodes.",
    )

    build_workers: NonNegativeInt = Field(default=2, description="Builds that this builder runs at once.")
    build_timeout: PositiveFloat = Field(default=900, description="Seconds that a build may take.")
    base_build_timeout: PositiveFloat = Field(
        default=3600, description="Seconds for building the whole base."
    )
    build_memory_bytes: PositiveInt = Field(default=4 * GIB, description="Memory of a build's processes.")
    build_processes: PositiveInt = Field(default=1024, description="Processes and threads of a build.")
    build_disk_bytes: PositiveInt = Field(default=16 * GIB, description="Disk that a build may fill.")
    build_log_bytes: PositiveInt = Field(
        default=2 * MIB, description="Log that is kept of a build, besides its end."
    )
    build_lease: PositiveFloat = Field(
        default=20, description="Seconds of a builder's silence after which another takes up its build."
    )
    build_retry_delay: PositiveFloat = Field(
        default=30,
        description="Seconds before a failed build's first retry; each further wait is twice as long.",
    )
    build_max_retry_delay: PositiveFloat = Field(
        default=3600, description="The longest such wait, in seconds."
    )
    build_public_network: bool = Field(
        default=True,
        description="Let installers reach public addresses, as downloads and install scripts may need.",
    )
    build_allow_hosts: str = Field(
        default="",
        description="Further hosts that installers may reach, as `HOST[:PORT]` separated by commas.",
    )
    debian_suite: str | None = Field(
        default=None, description="The Debian release of images with system packages; by default the host's."
    )
    apt_sources: SecretStr | None = Field(
        default=None,
        description="`deb` lines, separated by semicolons; by default the host's for that release.",
    )
    apt_keyring: Path | None = Field(
        default=None, description="A `.gpg` or `.asc` file of further keys that may sign those sources."
    )

    image_keep_unused: PositiveFloat = Field(
        default=7 * 86400, description="Seconds for which an image that no step or sandbox uses is kept."
    )
    image_collect_interval: PositiveFloat = Field(
        default=600, description="Seconds between searches for those."
    )
    image_answer_ttl: NonNegativeFloat = Field(
        default=30,
        le=60,
        description="Seconds for which a runner may reuse the image that it found for a step.",
    )
