"""A project's page in Python's simple repository API, with links that lead back to the mirror."""

import asyncio
import contextlib
import html
import re
from collections.abc import Iterator
from html.parser import HTMLParser
from pathlib import Path
from urllib.parse import unquote, urldefrag, urljoin, urlsplit

from sealrun_net.errors import NetworkError
from sealrun_net.pip_indexes import PipIndex, digests_in, in_order
from sealrun_net.registries import Registry
from sealrun_runner.egress.mirror.registries import NotInRegistry, RegistryReader, Tickets

_PROJECT = re.compile(r"/simple/([A-Za-z0-9][A-Za-z0-9._-]{0,200})/?")
_HTML = b"application/vnd.pypi.simple.v1+html, text/html;q=0.9"

_Anchor = dict[str, str | None]  # Its attributes, with an absolute `href`.


class _Anchors(HTMLParser):
    def __init__(self, url: str) -> None:
        super().__init__()
        self._base = url
        # Only a page on the host's own disk may link to files there.
        self._schemes = ("http", "https", "file") if url.startswith("file:") else ("http", "https")
        self.found: list[_Anchor] = []

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        if href := dict(attrs).get("href"):
            with contextlib.suppress(ValueError):
                url = urljoin(self._base, href)
                if tag == "base":
                    self._base = url
                elif tag == "a" and urlsplit(url).scheme in self._schemes:
                    self.found.append({**dict(attrs), "href": url})


def _anchors_in(url: str, page: bytes) -> list[_Anchor]:
    parser = _Anchors(url)
    parser.feed(page.decode(errors="replace"))
    return parser.found


def _canonical(name: str) -> str:
    return re.sub(r"[-_.]+", "-", name).lower()


def _lines(tickets: Tickets, registry: Registry, anchors: list[_Anchor], project: str) -> Iterator[str]:
    belongs = re.compile(rf"{project}-v?\d")
    for anchor in anchors:
        url, fragment = urldefrag(anchor["href"] or "")
        if belongs.match(_canonical(filename := unquote(urlsplit(url).path.rpartition("/")[2]))):
            kept = {name: value for name, value in anchor.items() if re.fullmatch(r"data-[a-z-]+", name)}
            kept["href"] = tickets.issue(registry, url, filename) + (f"#{fragment}" if fragment else "")
            attributes = " ".join(f'{name}="{html.escape(value or "")}"' for name, value in kept.items())
            yield f"<a {attributes}>{html.escape(filename)}</a><br>"


def _in_folder(folder: Path) -> list[_Anchor] | None:
    try:
        if (page := folder / "index.html").is_file():
            return _anchors_in(page.as_uri(), page.read_bytes())
        return [{"href": path.as_uri()} for path in sorted(folder.iterdir()) if path.is_file()]
    except FileNotFoundError:
        return None
    except OSError as error:
        raise NetworkError(f"An index's folder can't be read: {error.strerror}.") from None


async def _listed(reader: RegistryReader, index: PipIndex, project: str) -> list[str] | None:
    """None only if the index says that it lacks the project. If it can't say, this raises NetworkError."""
    registry = index.registry
    url = registry.url if index.is_flat else f"{registry.url.rstrip('/')}/{project}/"
    if folder := Registry(url).folder:
        anchors = await asyncio.to_thread(_in_folder, folder)
    else:
        try:
            anchors = await asyncio.to_thread(_anchors_in, *await reader.page(registry, url, _HTML))
        except NotInRegistry:
            if index.is_flat:
                raise NetworkError(f"The list of packages at {registry.host} is gone.") from None
            anchors = None
    if anchors is None:
        if registry.folder and not registry.folder.is_dir():
            raise NetworkError("An index's folder is gone.")
        return None
    lines = await asyncio.to_thread(list, _lines(reader.tickets, registry, anchors, project))
    return lines if lines or not index.is_flat else None


async def _original(reader: RegistryReader, main: PipIndex, project: str, own: list[str]) -> list[str]:
    """The main index's links, if `own` are links to copies of its files. Otherwise `own`."""
    try:
        public = await _listed(reader, main, project) or []
    except NetworkError:
        return own
    return public if digests_in(own) & digests_in(public) else own


async def project_page(reader: RegistryReader, path: str) -> bytes:
    """From the first index that has the project, so a public one can't outbid a private one."""
    if not (asked := _PROJECT.fullmatch(path)):
        raise NotInRegistry("The mirror serves only /simple/PROJECT/.")
    project = _canonical(asked[1])
    indexes = in_order(reader.registries)
    for index in indexes:
        if (lines := await _listed(reader, index, project)) is not None:
            if index.may_be_a_cache and index is not indexes[-1]:
                lines = await _original(reader, indexes[-1], project, lines)
            return "\n".join(("<!DOCTYPE html><html><body>", *lines, "</body></html>")).encode()
    raise NotInRegistry(f"No index has a project named {project}.")
