"""`sealrun sandboxes`."""

from pathlib import Path
from typing import Annotated

import typer

from sealrun import Client, Language
from sealrun.builder.v1.builder_pb2 import Sandbox
from sealrun_base.runtime_versions import NODE_VERSIONS
from sealrun_cli.commands.builds import Follow, Wait, follow, print_log, show_lock
from sealrun_cli.connection import Target, with_server
from sealrun_cli.failure import BadInput
from sealrun_cli.output import JsonFlag, enum_word, show, show_all
from sealrun_cli.package_lists import first_language, read_dependencies
from sealrun_cli.source import LanguageChoice

app = typer.Typer()

Name = Annotated[str, typer.Argument(metavar="NAME")]
PackageLanguage = Annotated[
    LanguageChoice | None,
    typer.Option("--language", "-l", case_sensitive=False, help="python for pip, javascript for npm."),
]
Packages = Annotated[
    list[str] | None, typer.Option("--with", "-w", metavar="PACKAGE", help='A package, or {"name": "range"}.')
]
Lists = Annotated[
    list[Path] | None,
    typer.Option("--requirements", "-r", metavar="PATH", help="requirements.txt or package.json."),
]
System = Annotated[
    list[str] | None, typer.Option("--system-package", metavar="PACKAGE", help="A Debian package.")
]
Clis = Annotated[
    list[str] | None, typer.Option("--cli", metavar="NAME", help="From `sealrun sandboxes clis`.")
]
RuntimeVersion = Annotated[
    str | None, typer.Option(metavar="VERSION", help="Python 3.11 to 3.14, or Node 22 or 24.")
]


def language_of_version(version: str | None) -> Language | None:
    if not version:
        return None
    return "javascript" if version in NODE_VERSIONS else "python"


def _named(language: LanguageChoice | None) -> Language | None:
    return language.value if language else None


def _finish(client: Client, sandbox: Sandbox, wait: bool, as_json: bool) -> None:
    if wait:
        follow(client, sandbox.build)
        sandbox = client.sandboxes.get(sandbox.name)
    if as_json:
        show(sandbox, as_json=True)
    else:
        print(f"{sandbox.name} is {enum_word(sandbox, 'state')} (build {sandbox.build.id}).")


@app.command()
@with_server
def create(
    target: Target,
    name: Name,
    language: PackageLanguage = None,
    packages: Packages = None,
    lists: Lists = None,
    system: System = None,
    clis: Clis = None,
    runtime_version: RuntimeVersion = None,
    wait: Wait = True,
    as_json: JsonFlag = False,
) -> None:
    """Save a sandbox and build it. Bash steps can use one of either language."""
    chosen = _named(language) or first_language(lists) or language_of_version(runtime_version)
    if chosen is None and (packages or lists):
        raise BadInput("Say whose packages these are: --language python (pip) or javascript (npm).")
    chosen = chosen or "python"
    dependencies = read_dependencies(packages, lists, chosen)
    with target.connect() as client:
        sandbox = client.sandboxes.create(
            name,
            language=chosen,
            dependencies=dependencies,
            system_packages=system or (),
            managed_clis=clis or (),
            runtime_version=runtime_version or "",
        )
        _finish(client, sandbox, wait, as_json)


@app.command()
@with_server
def update(
    target: Target,
    name: Name,
    language: PackageLanguage = None,
    packages: Packages = None,
    lists: Lists = None,
    system: System = None,
    clis: Clis = None,
    runtime_version: RuntimeVersion = None,
    wait: Wait = True,
    as_json: JsonFlag = False,
) -> None:
    """Replace the lists that are given, and build the result. An empty value ("") empties its list."""
    with target.connect() as client:
        saved = client.sandboxes.get(name)
        pin_language = language or enum_word(saved, "language")
        sandbox = client.sandboxes.update(
            name,
            language=_named(language),
            dependencies=read_dependencies(packages, lists, pin_language) if packages or lists else None,
            system_packages=system or None,
            managed_clis=clis or None,
            runtime_version=runtime_version,
            etag=saved.etag,
        )
        _finish(client, sandbox, wait, as_json)


@app.command("list")
@with_server
def list_(target: Target, language: PackageLanguage = None, as_json: JsonFlag = False) -> None:
    """List the sandboxes."""
    with target.connect() as client:
        show_all(
            client.sandboxes.list(language=_named(language)),
            {
                "name": "name",
                "language": "language",
                "state": "state",
                "installs": lambda each: [*each.dependencies, *each.system_packages, *each.managed_clis],
            },
            as_json,
        )


@app.command()
@with_server
def get(target: Target, name: Name, as_json: JsonFlag = False) -> None:
    """Describe a sandbox and its newest build."""
    with target.connect() as client:
        show(client.sandboxes.get(name), as_json)


@app.command()
@with_server
def delete(target: Target, name: Name) -> None:
    """Delete a sandbox. Steps that are running in it finish."""
    with target.connect() as client:
        client.sandboxes.delete(name)
    print(f"Deleted {name}.")


@app.command()
@with_server
def logs(target: Target, name: Name, follow: Follow = False) -> None:
    """Print the log of a sandbox's newest build."""
    with target.connect() as client:
        print_log(client, client.sandboxes.get(name).build.id, follow)


@app.command()
@with_server
def lock(target: Target, name: Name, as_json: JsonFlag = False) -> None:
    """List the exact versions in a sandbox."""
    with target.connect() as client:
        show_lock(client.sandboxes.lock(name), as_json)


@app.command()
@with_server
def rebuild(target: Target, name: Name, wait: Wait = True, as_json: JsonFlag = False) -> None:
    """Resolve the versions afresh. Steps use the old image until the new one is ready."""
    with target.connect() as client:
        _finish(client, client.sandboxes.rebuild(name), wait, as_json)


@app.command()
@with_server
def base(target: Target, as_json: JsonFlag = False) -> None:
    """Describe the Function base: what every step can use without declaring it."""
    with target.connect() as client:
        show(client.sandboxes.base(), as_json)


@app.command("build-base")
@with_server
def build_base(
    target: Target,
    rebuild: Annotated[bool, typer.Option("--rebuild", help="Resolve its versions afresh.")] = False,
    wait: Wait = True,
    as_json: JsonFlag = False,
) -> None:
    """Build the whole Function base now, so that no step waits for a part of it."""
    with target.connect() as client:
        build = client.sandboxes.build_base(rebuild=rebuild)
        show(follow(client, build) if wait else build, as_json)


@app.command()
@with_server
def clis(
    target: Target,
    words: Annotated[list[str] | None, typer.Argument(metavar="WORD...")] = None,
    group: Annotated[str, typer.Option(metavar="NAME", help="Only this group.")] = "",
    as_json: JsonFlag = False,
) -> None:
    """Search the catalog of managed CLIs."""
    columns = {"name": "name", "group": "group", "version": "version", "description": "description"}
    with target.connect() as client:
        show_all(client.sandboxes.managed_clis(" ".join(words or ()), group=group), columns, as_json)
