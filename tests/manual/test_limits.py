"""The page of limits is held against the source."""

import inspect
import re
from importlib import import_module

import anyio.to_thread

from manual.pages import DOCS

LIMITS = DOCS / "reference/limits.md"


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
