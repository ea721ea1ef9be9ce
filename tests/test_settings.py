"""Every public numeric setting names itself when it is bad."""

import re
from fractions import Fraction
from math import inf, nan
from pathlib import Path
from typing import TypedDict

import anyio
import numpy
import pytest

from edgewise import components as parts
from edgewise import evals, fleet, serve, visualize
from edgewise.compose import (
    END,
    START,
    Cache,
    Chain,
    CompileError,
    Graph,
    Retry,
    RunError,
    StateGraph,
    each,
    runnable,
)
from edgewise.compose.checkpoint import MemoryCheckpointer


async def same(value):
    return value


def graph(builder=Graph[dict, dict], **options):
    g = builder(**options)
    g.add_edges(START, g.add_node("same", same), END)
    return g


def node(**options):
    return Chain[dict]().then(same, **options).compile()


class State(TypedDict):
    n: int


def evaluated(**options):
    cases, scorers = [evals.Case({}, {})], {"correct": evals.equals}
    return anyio.run(lambda: evals.evaluate(APP, cases, scorers, **options))


def state_graph(**options):
    return graph(StateGraph[State], **options)


def served(**options):
    return serve.create_app({"same": APP}, **options)


APP = graph().compile()
STORED = graph().compile(checkpointer=MemoryCheckpointer())
MODEL = parts.ScriptedChat([])

NO_NUMBER = ["3", [3], True, nan, 3j]
WHOLE = [*NO_NUMBER, 2.5, 3.0, inf, -inf]
FROM_ZERO = [*WHOLE, -1]
FROM_ONE = [*FROM_ZERO, 0]
NATIVE = [*FROM_ONE, 2**64]
FINITE = [*NO_NUMBER, -0.5, inf, 10**400]
TIMEOUT = [*NO_NUMBER, -0.5, 0, -inf]

# For each "owner.setting": how to give it, its bad values, and its good values at the edges.
COMPILED = {
    "Graph.max_steps": (lambda v: graph(max_steps=v).compile(), FROM_ONE, [1, None]),
    "StateGraph.max_steps": (lambda v: state_graph(max_steps=v).compile(), FROM_ONE, [1, None]),
    "ReActAgent.max_steps": (lambda v: parts.ReActAgent(MODEL, max_steps=v), FROM_ONE, [1]),
    "each.limit": (lambda v: runnable(each(same, limit=v)), [*FROM_ONE, None], [1]),
    "node.timeout": (lambda v: node(timeout=v), TIMEOUT, [0.1, inf, None]),
    "Cache.size": (lambda v: node(cache=Cache(size=v)), [*FROM_ONE, None], [1]),
    "Cache.ttl": (lambda v: node(cache=Cache(ttl=v)), TIMEOUT, [0.1, None]),
    "Retry.attempts": (lambda v: node(retry=Retry(attempts=v)), [*FROM_ONE, None], [1]),
    "Retry.delay": (lambda v: node(retry=Retry(delay=v)), [*FINITE, None], [0, 0.5]),
}
CALLED = {
    "batch.limit": (lambda v: APP.sync.batch([{}], limit=v), [*FROM_ONE, None], [1]),
    "invoke.max_steps": (lambda v: APP.sync.invoke({}, max_steps=v), FROM_ONE, [1, None]),
    "stream.max_steps": (lambda v: list(APP.sync.stream({}, max_steps=v)), FROM_ONE, [1, None]),
    "search.limit": (lambda v: STORED.sync.threads.search(limit=v), [*FROM_ONE, None], [1]),
    "evaluate.limit": (lambda v: evaluated(limit=v), [*FROM_ONE, None], [1]),
    "worker.limit": (lambda v: fleet.worker(None, {}, limit=v), [*FROM_ONE, None], []),
    "create_app.max_runs": (lambda v: served(max_runs=v), [*FROM_ONE, None], [1]),
    "create_app.max_body_size": (lambda v: served(max_body_size=v), [*FROM_ONE, None], [1]),
}


def keyword(owner, name, bad, good, *arguments):
    return {f"{owner.__name__}.{name}": (lambda v: owner(*arguments, **{name: v}), bad, good)}


PLAIN = {
    **keyword(parts.ChatOptions, "temperature", FINITE, [0, 2.5, None]),
    **keyword(parts.ChatOptions, "top_p", [*FINITE, 1.5], [0, 1, None]),
    **keyword(parts.ChatOptions, "max_tokens", FROM_ONE, [1, None]),
    **keyword(parts.ChatOptions, "seed", WHOLE, [-1, 0, None]),
    **keyword(parts.AnthropicChat, "max_tokens", FROM_ONE, [1, None], "m"),
    **keyword(parts.OpenAIEmbedder, "dimensions", FROM_ONE, [1, None], "m"),
    **keyword(parts.OpenAIEmbedder, "batch_size", FROM_ONE, [1, None], "m"),
    **keyword(parts.LocalEmbedder, "max_tokens", [*NATIVE, 2], [None], "m"),
    **keyword(parts.LocalReranker, "top_k", [*NATIVE, None], [1], "m"),
    **keyword(parts.LocalReranker, "max_tokens", [*NATIVE, 4, None], [5], "m"),
    **keyword(parts.LocalReranker, "min_score", [*NO_NUMBER, inf], [-2.5, None], "m"),
    **keyword(parts.RetrieverOptions, "top_k", NATIVE, [1, None]),
    **keyword(parts.Splitter, "size", [*NATIVE, None], [1]),
    **keyword(parts.Splitter, "overlap", [*FROM_ZERO, 1000, None], [0, 999]),
    **keyword(parts.keep_last, "n", [*FROM_ONE, None], [1]),
    **keyword(parts.keep_tokens, "n", [*FROM_ONE, None], [1]),
    "evaluate.repeat": (lambda v: evaluated(repeat=v), [*FROM_ONE, None], [1]),
    "summarize.over": (lambda v: parts.summarize(MODEL, over=v, keep=1), [*FROM_ONE, None], [1]),
    "summarize.keep": (lambda v: parts.summarize(MODEL, over=1, keep=v), [*FROM_ONE, None], [1]),
    **keyword(MODEL.structured, "attempts", [*FROM_ONE, None], [1], int),
    **keyword(
        parts.load_documents,
        "max_bytes",
        [*FROM_ONE, None],
        [10**9],
        Path(__file__).parents[1] / "README.md",
    ),
    "shut_down.grace": (lambda v: anyio.run(serve.shut_down, served(), v), [*FINITE, None], [0]),
    **keyword(visualize.to_mermaid, "depth", FROM_ZERO, [0, None], APP),
    **keyword(visualize.to_text, "depth", FROM_ZERO, [0, None], APP),
    **keyword(visualize.render, "depth", FROM_ZERO, [], APP, "unwritten.svg"),
    **keyword(visualize.MermaidGenerator, "depth", FROM_ZERO, [0, None], "unwritten"),
}
for client in parts.OpenAIChat, parts.AnthropicChat, parts.OpenAIEmbedder:
    PLAIN |= keyword(client, "timeout", TIMEOUT, [0.1, inf, None], "m")
    PLAIN |= keyword(client, "max_retries", [*FROM_ZERO, None], [0], "m")

SETTINGS = COMPILED | CALLED | PLAIN


@pytest.mark.parametrize("setting", SETTINGS)
def test_a_bad_number_is_refused_with_its_name_and_its_value(setting):
    give, bad, good = SETTINGS[setting]
    kind = CompileError if setting in COMPILED else RunError if setting in CALLED else ValueError
    for value in bad:
        with pytest.raises(kind) as refusal:
            give(value)
        name, shown = setting.partition(".")[2], re.escape(f"{value!r:.60}")
        assert re.search(rf"\b{name}\b.*{shown}", str(refusal.value))
        assert kind is ValueError or "BAD_OPTION" in str(refusal.value)
    for value in good:
        give(value)


def test_the_table_has_every_parameter_whose_default_is_a_number():
    surface = (Path(__file__).parent / "surface.txt").read_text().splitlines()
    found = {
        f"{line.partition('(')[0].rpartition('.')[2]}.{name}"
        for line in surface
        # Events, descriptions, results and `Usage` hold data. Stores and indexes have own tables.
        if not re.search(r"Event|Usage|Result|Description|Checkpointer|ThreadQuery|[Ii]ndex", line)
        for name in re.findall(r"(\w+)=\d", line)
    }
    assert len(found) > 15
    assert found <= SETTINGS.keys()


async def test_numbers_of_other_libraries_are_welcome():
    app = node(timeout=Fraction(30), retry=Retry(numpy.int64(2), delay=numpy.float32(0)))
    assert await app.batch([{}], limit=numpy.int64(2)) == [{}]
    options = parts.ChatOptions(seed=numpy.int64(1), top_p=numpy.float32(0.5))
    assert (type(options.seed), type(options.top_p)) == (int, float)  # so they go into JSON


@pytest.mark.parametrize("place", [*WHOLE, 99])
async def test_a_fork_needs_a_place_in_the_history(place):
    app = graph().compile(checkpointer=MemoryCheckpointer())
    await app.invoke({}, thread_id="t")
    with pytest.raises(RunError, match="BAD_OPTION: at "):
        await app.threads.fork("t", at=place)
