"""Every relative link leads to a file, and to a heading of it. Mermaid reads every diagram."""

import re
import textwrap
from functools import cache
from urllib.parse import unquote, urlsplit

import pytest
from markdown_it import MarkdownIt

from manual.pages import FENCE, PAGES, ROOT, blocks_in, each_of

TAB = re.compile(r"^(?:===|!!!|\?\?\?).*\n((?:(?: {4}.*)?\n)*)", re.MULTILINE)


@cache
def tokens_of(page):
    prose = FENCE.sub("", page.read_text("utf-8"))
    prose = TAB.sub(lambda tab: "\n" + textwrap.dedent(tab[1]), prose)
    return MarkdownIt().enable("table").parse(prose)


def links_in(page):
    for token in tokens_of(page):
        for part in token.children or [token]:
            yield from (part.attrs[name] for name in ("href", "src") if name in part.attrs)
            if part.type.startswith("html"):
                yield from re.findall(r'(?:href|src)="(.+?)"', part.content)


def anchors_of(page):
    """Those that are the same on GitHub and on the site, which shortens runs of hyphens."""
    tokens, seen = tokens_of(page), set()
    for place, token in enumerate(tokens):
        if token.type == "heading_open":
            words = "".join(part.content for part in tokens[place + 1].children)
            seen.add(re.sub(r"[^\w -]", "", words.lower()).replace(" ", "-"))
    return {anchor for anchor in seen if "--" not in anchor}


def broken_links(page):
    for link in links_in(page):
        address = urlsplit(link)
        if address.scheme or address.netloc:
            continue
        target = page.parent / unquote(address.path) if address.path else page
        anchor = unquote(address.fragment)
        if not target.exists() or (anchor and anchor not in anchors_of(target.resolve())):
            yield link


@each_of([*PAGES, ROOT / "CHANGELOG.md"])
def test_links_resolve(page):
    assert list(broken_links(page)) == []


@pytest.mark.parametrize(
    ("markdown", "broken"),
    [
        ("[a](other.md#the-run-method) [b](#top) `[c](gone.md)` [d](https://x.invalid)", []),
        ('[a](gone.md) ![b](gone.png) <img src="gone.svg">', ["gone.md", "gone.png", "gone.svg"]),
        ("[a](other.md#top) [b](other.md#comment)", ["other.md#top", "other.md#comment"]),
        ('=== "Tab"\n\n    [a](#gone)\n', ["#gone"]),
        ("| a |\n|---|\n| [b][c] |\n\n[c]: gone.md", ["gone.md"]),
    ],
)
def test_a_broken_link_is_found(markdown, broken, tmp_path):
    (tmp_path / "other.md").write_text("## The `run()` method\n\n```python\n# Comment\n```\n")
    (tmp_path / "page.md").write_text(f"# Top\n\n{markdown}")
    assert list(broken_links(tmp_path / "page.md")) == broken


@each_of([page for page in PAGES if "```mermaid" in page.read_text("utf-8")])
def test_mermaid_accepts_the_diagrams(page, parse_mermaid):
    for block in blocks_in(page.read_text("utf-8")):
        if block.language == "mermaid":
            assert parse_mermaid(block.text).vertices
