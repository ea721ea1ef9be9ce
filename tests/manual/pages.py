"""The pages of the manual, their fenced blocks, and how shown output is compared."""

import re
import textwrap
from dataclasses import dataclass
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
DOCS = ROOT / "docs"
PAGES = [*ROOT.glob("README.md"), *ROOT.glob("CONTRIBUTING.md"), *sorted(DOCS.rglob("*.md"))]

# To a CommonMark parser, a fence inside a tab is only the text of an indented block.
FENCE = re.compile(r"^( *)(`{3,})([^`\n]*)\n(.*?)^\1\2 *$", re.DOTALL | re.MULTILINE)
PLACE = re.compile(r"(?:\S*[/\\])?[\w.-]+\.(?:py|md):\d+")


@dataclass
class Block:
    language: str
    title: str | None
    text: str
    line: int
    output: str | None = None


def name_of(page):
    """Such as `recipes/rag` or `README`."""
    return page.relative_to(DOCS if DOCS in page.parents else ROOT).with_suffix("").as_posix()


def each_of(pages):
    return pytest.mark.parametrize("page", pages, ids=name_of)


def blocks_in(markdown):
    blocks, end = [], 0
    for fence in FENCE.finditer(markdown):
        language, _, options = fence[3].strip().partition(" ")
        title = re.search(r'title="(.+?)"', options)
        line = markdown.count("\n", 0, fence.start()) + 1
        block = Block(language, title and title[1], textwrap.dedent(fence[4]), line)
        between = markdown[end : fence.start()]
        is_output = {"text": "\n#" not in between, "mermaid": not between.strip()}.get(language)
        if blocks and is_output and not title:
            blocks[-1].output = block.text
        blocks.append(block)
        end = fence.end()
    return blocks


def matches(shown, printed):
    """In `shown`, `...` stands for anything, and a place such as `app.py:12` for any place."""
    pattern = ".*".join(re.escape(part.strip()) for part in _normal(shown).split("..."))
    return re.fullmatch(pattern, _normal(printed), re.DOTALL) is not None


def _normal(text):
    """Runs of spaces count as one, since columns line up with a place whose width may differ."""
    lines = PLACE.sub("PLACE", text).strip().splitlines()
    return "\n".join(" ".join(line.split()) for line in lines)
