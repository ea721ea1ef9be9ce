"""Laws that hold on random graphs. `EDGEWISE_SEEDS=5000` or `=200:300` tries other seeds."""

import asyncio
import os
import random
from collections import Counter
from contextlib import contextmanager, suppress

import anyio
import pytest

from edgewise.compose import CompileError, NodeFinished, NodeStarted, RunError
from random_graphs import Log, RandomGraph, dawdle, glue, pieces

pytestmark = pytest.mark.filterwarnings("ignore::edgewise.compose.GraphWarning")

SEEDS = range(*map(int, os.environ.get("EDGEWISE_SEEDS", "30").split(":")))
INPUTS = ["first input", "the second", "3rd"]
TIMING = {"FAN_IN_CONFLICT", "UNEVEN_JOIN", "JOIN_NEVER_READY", "MISSING_INPUT"}


def compiled(seeds=SEEDS):
    for seed in seeds:
        graph, log = RandomGraph(seed), Log()
        try:
            app = graph.compile(log, check_values=seed % 5 == 0)
        except CompileError:
            continue
        yield graph, app, log


@contextmanager
def trying(graph):
    """Name the graph in any failure, and make a hang into one."""
    try:
        with anyio.fail_after(20):
            yield
    except BaseException as error:
        error.add_note(str(graph))
        raise


async def read(output):
    async with output as chunks:
        return glue([chunk async for chunk in chunks])


async def trickle(text):
    for piece in pieces(text):
        await anyio.lowlevel.checkpoint()
        yield piece


async def last_event(output):
    async with output:
        events = [event async for event in output]
    assert (type(events[-1]), events[-1].path) == (NodeFinished, ())
    return events[-1].output


CALLS = {
    "invoke": lambda app, text: app.invoke(text),
    "stream": lambda app, text: read(app.stream(text)),
    "collect": lambda app, text: app.collect(pieces(text)),
    "transform": lambda app, text: read(app.transform(trickle(text))),
    "events": lambda app, text: last_event(app.events(text)),
}


async def assert_gives(expected, call):
    if expected.faults:
        with pytest.raises(RunError) as caught:
            await call
        assert caught.value.code in expected.faults
    else:
        assert await call == expected.value


def tasks():
    return {task.id for task in anyio.get_running_tasks()}


async def until(condition):
    while not condition():
        await anyio.sleep(0.001)


async def assert_clean(log, before):
    """Only a thread may still be on its way out, as nothing can stop one."""
    assert [path for path, how in list(log.open.values()) if how != "thread"] == []
    assert tasks() <= before
    await until(lambda: not log.open)


def test_the_generator_covers_every_feature_in_graphs_that_compile():
    graphs = [graph for graph, _, _ in compiled(range(60))]
    steps = [step for graph in graphs for step in graph.steps.values()]
    layouts = [graph.layout for graph in graphs] + [step.inner for step in steps if step.inner]
    links = [link for layout in layouts for link in layout.links]
    assert len(graphs) >= 30
    assert {layout.dag for layout in layouts} == {True, False}
    assert {link.kind for link in links} == {"edge", "one", "many", "switch", "loop"}
    sources = {link.source[0] for link in links if isinstance(link.source, tuple)}
    assert sources == {"pick", "list", "fields", "first"}
    kinds = {"invoke", "stream", "collect", "transform", "both", "graph"}
    assert {step.kind for step in steps} == kinds
    assert {step.how for step in steps} == {"async", "thread", "inline"}
    styles = {None, "plain", "async", "chunks"}
    assert {step.pre for step in steps} == {step.post for step in steps} == styles
    assert any(step.input for step in steps)


def test_a_seed_gives_the_same_graph_again():
    assert str(RandomGraph(7)) == str(RandomGraph(7))
    assert RandomGraph(7).layout != RandomGraph(8).layout


def test_a_graph_that_runs_well_on_every_route_is_not_refused():
    for seed in range(SEEDS.start, SEEDS.start + 5 * len(SEEDS)):
        graph = RandomGraph(seed)
        errors = [fault for fault in graph.builder().check() if fault.severity == "error"]
        report = "\n".join(map(str, [graph, *errors]))
        assert {error.code for error in errors} <= TIMING, report
        assert not errors or not graph.is_sound(), report


async def test_the_result_and_the_nodes_that_run_are_those_of_the_reference():
    before = tasks()
    for graph, app, log in compiled():
        # A producer that nobody can read any more is cancelled, maybe before it began.
        whole = {
            path
            for path, step in graph.steps.items()
            if len(path) == 1 and step.kind in ("invoke", "collect") and step.post != "chunks"
        }
        for text in INPUTS:
            with trying(graph):
                log.started.clear()
                expected = graph.expect(text)
                await assert_gives(expected, app.invoke(text))
                await assert_clean(log, before)
                if not expected.faults:
                    assert not Counter(log.started) - expected.ran
                    assert not whole & set(expected.ran - Counter(log.started))


async def test_the_calls_agree_even_when_they_run_at_once():
    before = tasks()
    for graph, app, log in compiled():
        text = f"input {graph.seed}"
        expected = graph.expect(text)
        with trying(graph):
            async with anyio.create_task_group() as group:
                for name, call in CALLS.items():
                    group.start_soon(assert_gives, expected, call(app, text), name=name)
            await assert_clean(log, before)


async def test_every_turn_that_finishes_was_reported_as_started():
    for graph, app, log in compiled(SEEDS[::2]):
        if graph.expect("heard").faults:
            continue
        events = []
        with trying(graph):
            await app.invoke("heard", hooks=[events.append])
            running = Counter()
            for event in events:
                running[event.path] += {NodeStarted: 1, NodeFinished: -1}.get(type(event), 0)
                assert running[event.path] >= 0
            started = Counter(event.path for event in events if type(event) is NodeStarted)
            assert not Counter(log.started) - started
            assert (type(events[-1]), events[-1].path) == (NodeFinished, ())


class Boom(Exception):
    pass


async def test_the_error_of_any_node_reaches_the_caller_and_leaves_nothing_behind():
    before = tasks()
    for graph, app, log in compiled():
        rng, expected, raised = random.Random(graph.seed), graph.expect("doomed"), []
        # What an abandoned thread raises has nobody to go to.
        victims = [path for path in expected.ran if graph.steps[path].how != "thread"]
        if expected.faults or not victims:
            continue
        victim = rng.choice(victims)

        def explode(ctx, victim=victim, raised=raised):
            if ctx.path == victim:
                raised.append(Boom())
                raise raised[-1]

        log.on_turn = explode
        with trying(graph):
            try:
                assert await rng.choice(list(CALLS.values()))(app, "doomed") == expected.value
                assert not raised
            except Boom as error:
                assert error in raised
                assert repr(victim[-1]) in " ".join(error.__notes__)
            await assert_clean(log, before)


@contextmanager
def own_faults(graph):
    """A miswired run may meet its fault before it is cut short, and may then report it."""
    try:
        yield
    except RunError as error:
        assert error.code in graph.expect("cut short").faults


async def run(graph, app, rng):
    with own_faults(graph):
        return await rng.choice(list(CALLS.values()))(app, "cut short")


async def some_moment(graph, log, rng, is_over):
    """Wait until some of the nodes have begun, and then for a few turns of the event loop."""
    turns = rng.randint(0, graph.expect("cut short").ran.total())
    while len(log.started) < turns and not is_over():
        await anyio.lowlevel.checkpoint()
    await dawdle(rng.randint(0, 6))


async def test_a_cancel_scope_at_any_moment_leaves_nothing_behind():
    async def cut_short(graph, app, log, rng):
        async def victim():
            await run(graph, app, rng)
            group.cancel_scope.cancel()

        async with anyio.create_task_group() as group:
            group.start_soon(victim)
            await some_moment(graph, log, rng, lambda: False)
            group.cancel_scope.cancel()

    before = tasks()
    for graph, app, log in compiled():
        for attempt in range(3):
            with trying(graph):
                log.started.clear()
                await cut_short(graph, app, log, random.Random(f"{graph.seed} {attempt}"))
                await assert_clean(log, before)


@pytest.mark.parametrize("anyio_backend", ["asyncio"])
async def test_cancelling_the_asyncio_task_at_any_moment_leaves_nothing_behind(anyio_backend):
    before = tasks()
    for graph, app, log in compiled():
        for attempt in range(3):
            rng = random.Random(f"{graph.seed} {attempt}")
            with trying(graph):
                log.started.clear()
                task = asyncio.create_task(run(graph, app, rng))
                await some_moment(graph, log, rng, task.done)
                was_running = task.cancel()
                await asyncio.wait([task])
                if not task.cancelled() and task.result() is not None:
                    assert not was_running
                await assert_clean(log, before)


async def start_reading(graph, app, rng):
    text = "cut short"
    output = rng.choice([app.stream, app.events, lambda text: app.transform(trickle(text))])(text)
    with own_faults(graph), suppress(StopAsyncIteration):
        for _ in range(rng.choice([0, 1, 1, 2, 3, 8])):
            await anext(output)
    await dawdle(rng.randint(0, 6))
    return output


async def test_closing_a_stream_at_any_moment_leaves_nothing_behind():
    before = tasks()
    for graph, app, log in compiled():
        for attempt in range(2):
            with trying(graph):
                output = await start_reading(graph, app, random.Random(f"{graph.seed} {attempt}"))
                with own_faults(graph):
                    await output.aclose()
                await assert_clean(log, before)


async def test_dropping_a_stream_at_any_moment_leaves_nothing_behind():
    before = tasks()
    for graph, app, log in compiled():
        with trying(graph):
            await start_reading(graph, app, random.Random(graph.seed))
            await until(lambda log=log: tasks() <= before and not log.open)
