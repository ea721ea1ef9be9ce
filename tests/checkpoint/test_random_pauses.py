"""Pauses change no result of a random graph. `EDGEWISE_SEEDS=500` or `=200:300` tries others."""

import os
import random
from collections import Counter
from contextlib import contextmanager

import anyio
import pytest

from edgewise.compose import CompileError, Interrupted, Resume
from edgewise.compose.checkpoint import MemoryCheckpointer
from random_graphs import Log, RandomGraph, glue

pytestmark = pytest.mark.filterwarnings("ignore::edgewise.compose.GraphWarning")

SEEDS = range(*map(int, os.environ.get("EDGEWISE_SEEDS", "20").split(":")))
TEXT = "the input"


class Asking(Log):
    """Asks as each turn of the nodes at `asks` begins, and knows every turn by its key."""

    def __init__(self, asks):
        super().__init__()
        self.asks, self.turns, self.done, self.repeated = asks, {}, set(), []

    @contextmanager
    def turn(self, step, ctx):
        key, question = ctx.key, {"key": ctx.key}
        self.turns[key] = ctx.path
        if key in self.done:
            self.repeated.append(ctx.path)
        if ctx.path in self.asks:
            assert ctx.interrupt(question) == key, "the answer to another question"
        yield ctx.visit
        self.done.add(key)


async def read(output):
    async with output as chunks:
        return glue([chunk async for chunk in chunks])


def answer_some(rng, interrupts):
    """A `Resume` for the static pauses or for some of the questions, and the ids it settles."""
    questions = [i for i in interrupts if isinstance(i.payload, dict) and "key" in i.payload]
    stops = {i.id for i in interrupts if i not in questions}
    if stops and (not questions or rng.random() < 0.5):
        return Resume(), stops
    some = rng.sample(questions, rng.randint(1, len(questions)))
    return Resume(answers={i.id: i.payload["key"] for i in some}), {i.id for i in some}


async def run_with_pauses(graph, expected):
    rng, store = random.Random(graph.seed), MemoryCheckpointer()
    reached = [path for path in graph.paths if any(p[: len(path)] == path for p in expected.ran)]
    options, asks = {}, set()
    for path in rng.choices(reached, k=rng.randint(1, 4)):
        how = rng.choice(["before", "after"] + ["ask"] * 2 * (not graph.steps[path].inner))
        if how == "ask":
            asks.add(path)
        else:
            options.setdefault(path, {})[f"interrupt_{how}"] = True
    print(f"seed {graph.seed}: asks {asks}, stops {options}")
    log, value, settled, left = Asking(asks), TEXT, set(), set()
    for _ in range(200):
        app = graph.compile(log, options, checkpointer=store)
        try:
            if rng.random() < 0.5:
                result = await app.invoke(value, thread_id="t")
            else:
                result = await read(app.stream(value, thread_id="t"))
            break
        except Interrupted as paused:
            interrupts = paused.interrupts
        ids = {each.id for each in interrupts}
        assert len(ids) == len(interrupts) > 0
        assert not ids & settled, "an id is used twice"
        assert left <= ids, "an open question is lost"
        assert {each.path for each in interrupts} <= asks | options.keys()
        assert (await app.threads.get("t")).interrupts == interrupts
        value, answered = answer_some(rng, interrupts)
        settled, left = settled | answered, ids - answered
    else:
        pytest.fail("the run never ends")
    assert result == expected.value
    assert log.repeated == []
    assert Counter(log.turns.values()) <= expected.ran
    assert not left
    thread = await app.threads.get("t")
    assert (thread.status, thread.output, thread.next) == ("finished", expected.value, ())
    return thread.state, len(settled)


async def test_a_paused_graph_gives_the_unpaused_result_and_repeats_nothing():
    pauses, failures = 0, []
    for graph in map(RandomGraph, SEEDS):
        expected = graph.expect(TEXT)
        try:
            plain = graph.compile(checkpointer=MemoryCheckpointer())
        except CompileError:
            continue
        if expected.faults:
            continue
        try:
            with anyio.fail_after(10):
                assert await plain.invoke(TEXT, thread_id="t") == expected.value
                state, count = await run_with_pauses(graph, expected)
                assert state == (await plain.threads.get("t")).state, "a handler ran twice"
            pauses += count
        except Exception as error:
            error.add_note(str(graph))
            failures.append((graph.seed, error))
    if failures:
        summary = "\n".join(f"seed {seed}: {error!r:.150}" for seed, error in failures)
        raise AssertionError(summary) from failures[0][1]
    assert pauses >= len(SEEDS) // 2
