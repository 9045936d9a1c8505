"""A project's page in Python's simple repository API, with links that lead back to the mirror."""

import asyncio
import contextlib
import html
import re
from collections.abc import Iterator
from html.parser import HTMLParser
from pathlib import Path
from urllib.parse import unquote, urldefrag, urljoin, urlsplit

from sealrun_common.registries import Registry
from sealrun_runner.egress.mirror.upstream import Missing, Tickets, Upstream

_PROJECT = re.compile(r"/simple/([A-Za-z0-9][A-Za-z0-9._-]{0,200})/?")
_HTML = b"application/vnd.pypi.simple.v1+html, text/html;q=0.9"

_Anchor = dict[str, str | None]  # Its attributes, with an absolute `href`.


class _Anchors(HTMLParser):
    def __init__(self, url: str) -> None:
        super().__init__()
        self._base = url
        self.found: list[_Anchor] = []

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        if href := dict(attrs).get("href"):
            with contextlib.suppress(ValueError):
                url = urljoin(self._base, href)
                if tag == "base":
                    self._base = url
                elif tag == "a" and urlsplit(url).scheme in ("http", "https"):
                    self.found.append({**dict(attrs), "href": url})


def _anchors_in(url: str, page: bytes) -> list[_Anchor]:
    parser = _Anchors(url)
    parser.feed(page.decode(errors="replace"))
    return parser.found


def _files_in(folder: Path) -> list[_Anchor]:
    try:
        return [{"href": path.as_uri()} for path in sorted(folder.iterdir()) if path.is_file()]
    except OSError:
        return []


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


async def _listed(upstream: Upstream, registry: Registry, url: str, project: str) -> list[str]:
    if folder := Registry(url).folder:
        anchors = await asyncio.to_thread(_files_in, folder)
    else:
        try:
            anchors = await asyncio.to_thread(_anchors_in, *await upstream.page(registry, url, _HTML))
        except Missing:
            return []
    return await asyncio.to_thread(list, _lines(upstream.tickets, registry, anchors, project))


async def project_page(upstream: Upstream, path: str) -> bytes:
    """From the first index that has the project, so a public one can't outbid a private one."""
    if not (asked := _PROJECT.fullmatch(path)):
        raise Missing("The mirror serves only /simple/PROJECT/.")
    project, registries, lines = _canonical(asked[1]), upstream.registries, []
    for index in (*registries.pip_extra_indexes, registries.pip_index):
        if lines := await _listed(upstream, index, f"{index.url.rstrip('/')}/{project}/", project):
            break
    for links in filter(upstream.permits, registries.pip_find_links):
        lines += await _listed(upstream, links, links.url, project)
    if not lines:
        raise Missing(f"No index has a project named {project}.")
    return "\n".join(("<!DOCTYPE html><html><body>", *lines, "</body></html>")).encode()
