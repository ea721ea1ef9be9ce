"""The code in the README and in docs/ runs, and prints what the page says that it prints.

A page's `python` blocks run in order, in one namespace and in an empty folder, and may await. A
`text` or `mermaid` block right after one is its output: there `...` stands for anything, and a
place such as `app.py:12` for any file and line. A `py` block is a sketch, and must only compile.

The reference of codes and the page of limits are also held against the source.
"""

import ast
import inspect
import io
import re
import sys
from contextlib import redirect_stdout
from dataclasses import dataclass
from functools import partial
from importlib import import_module
from pathlib import Path
from types import ModuleType

import anyio.to_thread
import pytest
from markdown_it import MarkdownIt

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
ERRORS, LIMITS = ROOT / "docs/reference/errors.md", ROOT / "docs/reference/limits.md"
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


async def run_block(block, page, names):
    with redirect_stdout(io.StringIO()) as printed:
        run = partial(eval, compiled(block, page), names)
        # A whole program starts an event loop of its own.
        result = await anyio.to_thread.run_sync(run) if "asyncio.run(" in block.text else run()
        if inspect.iscoroutine(result):
            await result
    return printed.getvalue()


async def run_page(page, monkeypatch):
    # Dataclasses and postponed annotations look their module up by name.
    module = ModuleType("page")
    monkeypatch.setitem(sys.modules, module.__name__, module)
    for block in blocks_of(page):
        if block.language == "py":
            compiled(block, page)
        elif block.language == "python":
            printed = await run_block(block, page, vars(module))
            if block.output is not None and not matches(block.output, printed):
                pytest.fail(
                    f"{page.name}:{block.line} printed\n{printed}\n"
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


# Any other text of capitals in the source counts as a code, so a new one cannot slip by.
NOT_CODES = re.compile(
    r"MAX_NATIVE|NO_ANSWER|NOTHING|PYTHONIOENCODING|VACUUM|DELETE|BASE_URL|API_KEY|CUSTOM_HEADERS|"
    r"(LOAD|STORE|SQLITE|EDGEWISE|ORT)_\w+|BEGIN|START|INPUT|TARGET|NEVER|OBJECT|CASES|"
    r"ORG_ID|PROJECT_ID|AUTH_TOKEN|PYTHONSAFEPATH|DEREF|BINARY_OP"
)
NEED_SERVERS = ["NODE_FAILED", "UNKNOWN_GRAPH", "RUN_STOPPED"]


def codes_in_source():
    packages = (
        "compose",
        "components",
        "visualize",
        "spec",
        "cli",
        "fleet",
        "serve",
        "debugger",
        "evals",
    )
    files = [file for package in packages for file in (ROOT / package).rglob("*.py")]
    words = {
        word
        for file in files
        for word in re.findall(r'"([A-Z][A-Z_]{4,})"', file.read_text("utf-8"))
    }
    return {word for word in words if not NOT_CODES.fullmatch(word)}


def examples_by_code():
    """The first block under each code's heading."""
    lines, blocks = ERRORS.read_text("utf-8").splitlines(), blocks_of(ERRORS)
    return {
        line.removeprefix("### "): next(block for block in blocks if block.line > number)
        for number, line in enumerate(lines, 1)
        if line.startswith("### ")
    }


def test_the_reference_has_exactly_the_codes_of_the_source():
    of_the_server = re.findall(r"^\| `([A-Z_]+)` \|", ERRORS.read_text("utf-8"), re.MULTILINE)
    assert {*examples_by_code(), *of_the_server} == codes_in_source()


def test_each_code_is_shown_by_its_example_and_has_a_fix():
    examples = examples_by_code()
    silent = [code for code, block in examples.items() if code not in (block.output or "")]
    assert silent == NEED_SERVERS
    sections = ERRORS.read_text("utf-8").split("\n### ")[1:]
    assert [section.split()[0] for section in sections if "**Fix:**" not in section] == []


@pytest.mark.parametrize("anyio_backend", ["asyncio"])
async def test_the_examples_that_need_servers_show_their_codes(temporal, dsn, anyio_backend):
    from temporalio.client import Client

    from edgewise.compose.checkpoint import PostgresCheckpointer

    examples = examples_by_code()
    with PostgresCheckpointer(dsn) as store:
        names = {"client": await Client.connect(temporal), "store": store}
        await run_block(blocks_of(ERRORS)[0], ERRORS, names)
        for code in NEED_SERVERS:
            assert (await run_block(examples[code], ERRORS, names)).startswith(f"{code}: ")


async def test_the_limits_are_those_of_the_source():
    def module(name):
        return import_module(f"edgewise.{name}")

    def number(name, pattern):
        """For a limit that has no constant."""
        [found] = set(re.findall(pattern, inspect.getsource(module(name))))
        return int(found)

    reading, batch = module("spec.reading"), inspect.signature(module("compose").Runnable.batch)
    # A pipe's window, and what a thread at either end of it may hold.
    ahead = module("compose.runtime.pipe").WINDOW + 2 * module("compose.runtime.workers").AHEAD
    expected = {
        "Depth of graphs": module("compose.plan.model").MAX_DEPTH,
        "Depth of joins": module("compose.compile.handles").MAX_NESTING,
        "Depth of `Runnable`s": module("compose.runtime.entry").MAX_NESTED_CALLS,
        "Node turns": module("compose.compile.checks.timing").MAX_JOBS,
        "Chunks": max(64, ahead),
        "Plain `def`": anyio.to_thread.current_default_thread_limiter().total_tokens,
        "Depth of a stored": module("compose.checkpoint.codec").MAX_DEPTH,
        "Seconds until": number("compose.checkpoint.postgres_statements", r"'(\d+) seconds'"),
        "Recently used threads": module("compose.durable.recent").ANY_SIZE,
        "Stored bytes up to which": module("compose.durable.recent").MOST_BYTES,
        "Seconds that a call waits": module("compose.waiting").PATIENCE_SECONDS,
        "Milliseconds": module("compose.durable.thread")._BRIEF_SECONDS * 1000,
        "Keys in a thread's": module("compose.durable.metadata").MAX_METADATA_KEYS,
        "Size of that metadata": module("compose.durable.metadata").MAX_METADATA_BYTES,
        "Levels of that": module("compose.durable.metadata").MAX_METADATA_DEPTH,
        "Tool calls": batch.parameters["limit"].default,
        "Characters in a served thread's": module("serve.owners").MAX_ID_LENGTH,
        "Bytes that a run sends ahead": module("serve.feed").AHEAD,
        "Bytes of events that are kept": module("serve.kept").KEPT_FOR_A_RUN,
        "Bytes of emitted": module("serve.feed").MOST_UNREAD,
        "Plain `auth`": module("serve.callbacks").THREADS,
        "Runs that the debugger": module("debugger.graphs")._MAX_RUNS,
        "Size of a request": module("debugger.app")._MAX_BODY_SIZE,
        "Levels of a value": module("debugger.values")._MOST_DEPTH,
        "Parts of a value": module("debugger.values")._MOST_PARTS,
        "Bytes": module("spec.syntax").MAX_BYTES,
        "Depth of YAML": module("components.ingestion.yaml_syntax").MAX_DEPTH,
        "Values once": module("components.ingestion.yaml_syntax").MAX_VALUES,
        "Nodes in a file": number("spec.format", r"nodes: .*max_length=(\d+)"),
        "Edges in a file": number("spec.format", r"edges: .*max_length=(\d+)"),
        "Subgraph files": reading.MAX_FILES,
        "Depth of subgraph": reading.MAX_NESTING,
        "Branches": number("spec.groups", r"len\(group.branches\) <= (\d+)"),
        "Rounds": module("spec.steps").MAX_ROUNDS,
        "Nodes in `to_mermaid`": module("visualize.sketch").MAX_BOXES,
        "Nodes and edges": module("visualize.pictures").MAX_PICTURE_PARTS,
        "Edges in `to_text`": module("visualize.pictures").MAX_TEXT_EDGES,
        "Forks": module("visualize.pictures").MAX_TEXT_FORKS,
    }
    rows = re.findall(r"^\| (.+) \| ([\d,]+) \|$", LIMITS.read_text("utf-8"), re.MULTILINE)
    for (what, stated), (start, limit) in zip(rows, expected.items(), strict=True):
        assert (what[: len(start)], int(stated.replace(",", ""))) == (start, limit)
