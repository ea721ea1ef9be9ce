"""The code in the README and in docs/ runs, and prints what the page says that it prints.

A page's `python` blocks run in order, in one namespace and in an empty folder, and may await. A
`text` or `mermaid` block right after one is its output: there `...` stands for anything, and a
place such as `app.py:12` for any file and line. A `py` block is a sketch, and must only compile.
"""

import ast
import inspect
import io
import re
import sys
from contextlib import redirect_stdout
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType

import pytest
from markdown_it import MarkdownIt

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
PLACE = re.compile(r"(?:\S*[/\\])?[\w.-]+\.(?:py|md):\d+")

every_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


@dataclass
class Block:
    language: str
    text: str
    line: int
    output: str | None = None


def blocks_of(page):
    blocks, before = [], None
    for token in MarkdownIt().parse(page.read_text("utf-8")):
        if token.type != "fence":
            before = None
            continue
        block = Block(token.info.strip(), token.content, line=token.map[0] + 1)
        if before and before.language == "python" and block.language in ("text", "mermaid"):
            before.output = block.text
        blocks.append(before := block)
    return blocks


def compiled(block, page):
    """The code keeps the page's own name and line numbers, for tracebacks and diagnostics."""
    source = "\n" * block.line + block.text
    return compile(source, str(page), "exec", flags=ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)


def normal(text):
    """Runs of spaces count as one, since columns line up with a place whose width may differ."""
    lines = PLACE.sub("PLACE", text).strip().splitlines()
    return "\n".join(" ".join(line.split()) for line in lines)


def matches(expected, printed):
    pattern = ".*".join(re.escape(part.strip()) for part in normal(expected).split("..."))
    return re.fullmatch(pattern, normal(printed), re.DOTALL) is not None


async def run_page(page, monkeypatch):
    # Dataclasses and postponed annotations look their module up by name.
    module = ModuleType("page")
    monkeypatch.setitem(sys.modules, module.__name__, module)
    for block in blocks_of(page):
        if block.language == "py":
            compiled(block, page)
        elif block.language == "python":
            with redirect_stdout(io.StringIO()) as printed:
                result = eval(compiled(block, page), vars(module))
                if inspect.iscoroutine(result):
                    await result
            if block.output is not None and not matches(block.output, printed.getvalue()):
                pytest.fail(
                    f"{page.name}:{block.line} printed\n{printed.getvalue()}\n"
                    f"but the page shows\n{block.output}"
                )


@every_page
async def test_code_prints_what_the_page_shows(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    await run_page(page, monkeypatch)


@every_page
def test_mermaid_accepts_the_diagrams(page, parse_mermaid):
    for block in blocks_of(page):
        if block.language == "mermaid":
            assert parse_mermaid(block.text).vertices


@pytest.mark.parametrize(
    ("markdown", "error"),
    [
        ("```python\nprint(1)\n```\n\n```text\n2\n```", pytest.fail.Exception),
        ("```python\nprint(1)\n```\n\n```mermaid\nflowchart TD\n```", pytest.fail.Exception),
        ("```python\nimport anyio\nawait anyio.sleep(0)\n1 / 0\n```", ZeroDivisionError),
        ("```py\ndef\n```", SyntaxError),
    ],
)
async def test_a_wrong_page_fails(markdown, error, tmp_path, monkeypatch):
    page = tmp_path / "wrong.md"
    page.write_text(markdown)
    with pytest.raises(error):
        await run_page(page, monkeypatch)


def test_only_places_and_ellipses_match_loosely():
    assert matches("app.py:3  gives ... here", "/home/me/README.md:120  gives\nan int here\n")
    assert not matches("app.py:3  gives int", "app.py:3  gives str")
    assert not matches("one", "one\ntwo")
