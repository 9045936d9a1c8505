"""The manual's links, anchors, paths and test names all lead somewhere."""

import functools
import re
from pathlib import Path

import pytest
from markdown_it import MarkdownIt

ROOT = Path(__file__).parents[2]
README = ROOT / "README.md"
MANUAL = sorted(ROOT.glob("docs/*.md"))
PAGES = [README, ROOT / "CHANGELOG.md", *MANUAL]

# Code such as `tests/support/server.py` is taken for a path if it starts with a folder of the repository.
REPOSITORY_PATH = re.compile(
    r"(bench|cli|clients|deploy|docs|examples|guest|libs|protos|scripts|services|tests)/[\w./-]*"
)
MADE_BY_THE_READER = {"deploy/.env"}

each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


@functools.cache
def blocks(page):
    return MarkdownIt().enable("table").parse(page.read_text())


def spans(page):
    return [span for block in blocks(page) for span in block.children or ()]


def anchors(page):
    """The anchors that GitHub gives a page's headings."""
    tokens = blocks(page)
    headings = [tokens[index + 1].content for index, each in enumerate(tokens) if each.type == "heading_open"]
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


def local_links(page):
    """Yield the text, file and anchor of each link or image that stays in the repository."""
    tokens = spans(page)
    for index, token in enumerate(tokens):
        address = token.attrGet("href") or token.attrGet("src")
        if address and "://" not in address:
            path, _, anchor = address.partition("#")
            text = token.content if token.type == "image" else tokens[index + 1].content
            yield text, (page.parent / path).resolve() if path else page, anchor


@each_page
def test_links_lead_to_a_file_and_its_heading_or_test(page):
    broken = []
    for text, target, anchor in local_links(page):
        if not target.exists():
            broken.append(f"{target} doesn't exist")
        elif anchor and anchor not in anchors(target):
            broken.append(f"{target} has no heading #{anchor}")
        elif re.fullmatch(r"test_\w+", text) and f"def {text}(" not in target.read_text():
            broken.append(f"{target} has no {text}")
    assert broken == []


@each_page
def test_paths_in_code_spans_exist(page):
    code = {span.content for span in spans(page) if span.type == "code_inline"}
    paths = {text for text in code if REPOSITORY_PATH.fullmatch(text)} - MADE_BY_THE_READER
    assert [path for path in paths if not (ROOT / path).exists()] == []


def test_the_readme_lists_every_page():
    listed = {target for _, target, _ in local_links(README)}
    assert MANUAL
    assert [page.name for page in MANUAL if page not in listed] == []
