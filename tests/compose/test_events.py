"""Events, `only=`, and hooks."""

import dataclasses
import logging
import threading
from collections.abc import AsyncIterator, Iterator

import anyio
import pytest

from edgewise.compose import (
    END,
    START,
    Chain,
    Chunk,
    Context,
    Emitted,
    Event,
    Graph,
    NodeFailed,
    NodeFinished,
    NodeStarted,
    RunError,
    runnable,
)

pytestmark = pytest.mark.timeout(60)


async def read(output):
    return [event async for event in output]


def outline(events):
    return [(type(event), *event.path) for event in events]


def of(events, kind, *path):
    return [event for event in events if type(event) is kind and event.path == path]


async def strip(text: str) -> str:
    return text.strip()


def upper(text: str) -> str:
    return text.upper()


async def letters(text: str) -> AsyncIterator[str]:
    for letter in text:
        yield letter


async def relay(chunks: AsyncIterator[str]) -> AsyncIterator[str]:
    async for chunk in chunks:
        yield chunk


def two_levels():
    return Chain[str]().then(strip).then(Chain[str]().then(upper), name="inner").compile()


async def test_events_come_from_every_depth_in_order_and_end_with_the_roots():
    events = await read(two_levels().events(" a "))
    turns = [event for event in events if type(event) is not Chunk]
    assert outline(turns) == [
        (NodeStarted,),
        (NodeStarted, "strip"),
        (NodeFinished, "strip"),
        (NodeStarted, "inner"),
        (NodeStarted, "inner", "upper"),
        (NodeFinished, "inner", "upper"),
        (NodeFinished, "inner"),
        (NodeFinished,),
    ]
    assert [e.input for e in turns if type(e) is NodeStarted] == [" a ", " a ", "a", "a"]
    assert [e.output for e in turns if type(e) is NodeFinished] == ["a", "A", "A", "A"]
    assert events[-1] is turns[-1]


async def test_events_are_frozen_dataclasses():
    for event in await read(two_levels().events("a")):
        assert isinstance(event, Event)
        with pytest.raises(dataclasses.FrozenInstanceError):
            event.path = ("elsewhere",)


async def test_a_finished_node_says_how_long_it_took():
    async def nap(text: str) -> str:
        await anyio.sleep(0.02)
        return text

    events = await read(Chain[str]().then(nap).compile().events(""))
    assert events[-1].seconds >= of(events, NodeFinished, "nap")[0].seconds >= 0.015


async def test_a_chunk_is_reported_at_each_path_that_it_leaves():
    app = Chain[str]().then(Chain[str]().then(letters), name="inner").then(relay).compile()
    events = await read(app.events("abc"))
    for path in [("inner", "letters"), ("inner",), ("relay",), ()]:
        own = [event for event in events if event.path == path]
        assert [type(event) for event in own] == [NodeStarted, Chunk, Chunk, Chunk, NodeFinished]
        assert [event.value for event in own[1:-1]] == ["a", "b", "c"]
        assert own[-1].output == "abc"
    assert of(events, NodeStarted, "relay")[0].input is None


async def test_events_make_a_component_stream_even_into_a_value_taker():
    class Model:
        async def invoke(self, text: str) -> str:
            return "whole"

        async def stream(self, text: str) -> AsyncIterator[str]:
            yield "in "
            yield "pieces"

    model = runnable(Model(), name="model")

    async def caller(text: str) -> str:
        return await model.invoke(text)

    app = Chain[str]().then(Model(), name="model").then(caller).then(upper).compile()
    events = await read(app.events(""))
    for path in [("model",), ("caller", "model")]:
        assert [event.value for event in of(events, Chunk, *path)] == ["in ", "pieces"]
    assert await app.invoke("", hooks=[lambda event: None]) == "WHOLE"


async def test_chunks_that_do_not_join_are_still_reported():
    async def numbers(text: str) -> AsyncIterator[int]:
        yield 1
        yield 2

    events = await read(Chain[str]().then(numbers).compile().events(""))
    assert [event.value for event in of(events, Chunk)] == [1, 2]
    assert outline(events[-1:]) == [(NodeFinished,)]


async def test_events_carry_the_state():
    @dataclasses.dataclass
    class Notes:
        topic: str = ""

    g, notes = Graph[str, str, Notes](), Notes("weather")
    g.add_edges(START, g.add_node("strip", strip), END)
    events = await read(g.compile().events("a", state=notes))
    assert [event.state for event in events if type(event) is not Chunk] == [notes] * 4
    assert of(await read(two_levels().events("a")), NodeStarted, "strip")[0].state is None


async def test_a_node_of_several_parameters_reports_them_as_a_dict():
    def pair(left: str, right: str) -> str:
        return left + right

    app = Chain[str]().parallel({"left": strip, "right": upper}).then(pair).compile()
    events = await read(app.events("a"))
    [started] = of(events, NodeStarted, "pair")
    assert (type(started.input), started.input) == (dict, {"left": "a", "right": "A"})
    assert {event.path for event in events} == {(), ("left",), ("right",), ("pair",)}


async def test_each_lap_is_reported_and_an_arm_not_taken_is_not():
    g = Graph[str, str]()
    g.add_edge(START, g.add_node("grow", lambda text: text + "x"))
    g.add_edge(g.add_node("upper", upper), END)
    g.add_branch("grow", lambda text: "grow" if len(text) < 3 else END, ["grow", "upper", END])
    events = await read(g.compile().events(""))
    assert [event.output for event in of(events, NodeFinished, "grow")] == ["x", "xx", "xxx"]
    assert {event.path for event in events} == {(), ("grow",)}


@pytest.mark.parametrize("streams", [False, True])
async def test_a_failure_is_reported_once_at_each_level_and_then_raised(streams):
    error, events = KeyError("lost"), []

    async def fail(text: str) -> str:
        raise error

    async def break_off(text: str) -> AsyncIterator[str]:
        yield text
        raise error

    inner = Chain[str]().then(break_off if streams else fail, name="fail")
    with pytest.raises(KeyError):
        async for event in Chain[str]().then(inner, name="inner").then(relay).compile().events("a"):
            events.append(event)
    failures = [event for event in events if type(event) is NodeFailed]
    assert [event.path for event in failures] == [("inner", "fail"), ("inner",), ()]
    assert all(event.error is error for event in failures)
    assert not [event for event in events if type(event) is NodeFinished]


# ctx.emit


@pytest.mark.parametrize("style", ["async", "thread", "generator"])
async def test_what_a_node_emits_arrives_in_order_while_it_runs(style):
    heard = threading.Event()

    def plain(text: str, ctx: Context) -> str:
        for number in range(200):
            ctx.emit(number)
        return "heard" if heard.wait(30) else "unheard"

    def generator(text: str, ctx: Context) -> Iterator[str]:
        yield plain(text, ctx)

    async def awaited(text: str, ctx: Context) -> str:
        return await anyio.to_thread.run_sync(plain, text, ctx)

    node = {"async": awaited, "thread": plain, "generator": generator}[style]
    events = []
    async for event in Chain[str]().then(node, name="node").compile().events(""):
        events.append(event)
        if type(event) is Emitted and event.value == 199:
            heard.set()
    assert [event.value for event in of(events, Emitted, "node")] == list(range(200))
    assert events[-1].output == "heard"


async def test_what_a_thread_emits_last_comes_before_its_node_finishes():
    def plain(text: str, ctx: Context) -> str:
        for number in range(50):
            ctx.emit(number)
        return text

    app = Chain[str]().then(plain).compile()
    for _ in range(20):
        kinds = [type(e) for e in await read(app.events("")) if e.path and type(e) is not Chunk]
        assert kinds == [NodeStarted, *[Emitted] * 50, NodeFinished]


async def test_the_events_of_a_blocking_call_on_the_loop_keep_their_place():
    child = Chain[str](name="child").then(strip).compile()

    async def caller(text: str) -> str:
        return child.sync.invoke(text)

    events = await read(Chain[str]().then(caller).compile().events("a"))
    finished = [event.path for event in events if type(event) is NodeFinished]
    assert finished == [("caller", "child", "strip"), ("caller", "child"), ("caller",), ()]


async def test_emit_without_a_listener_does_nothing():
    def chatty(text: str, ctx: Context) -> str:
        ctx.emit("unheard")
        return text

    assert await read(runnable(chatty).stream("a")) == ["a"]


# only=


@pytest.mark.parametrize(
    ("only", "paths"),
    [
        (["strip"], {("strip",)}),
        (["inner"], {("inner",), ("inner", "upper")}),
        ([("inner", "upper")], {("inner", "upper")}),
        (["strip", ("inner", "upper")], {("strip",), ("inner", "upper")}),
        ("strip", {("strip",)}),
        (iter, {("strip",)}),
    ],
)
async def test_only_keeps_those_nodes_what_is_in_them_and_the_last_event(only, paths):
    only = iter(["strip"]) if only is iter else only
    *events, last = await read(two_levels().events(" a ", only=only))
    assert {event.path for event in events} == paths
    assert (type(last), last.path, last.output) == (NodeFinished, (), "A")


async def test_only_takes_handles_and_does_not_filter_hooks():
    g, heard = Graph[str, str](), []
    node = g.add_node("up", upper)
    g.add_edges(START, node, g.add_node("upper", upper), END)
    events = await read(g.compile().events("a", only=[node], hooks=[heard.append]))
    assert {event.path for event in events} == {("up",), ()}
    assert {event.path for event in heard} == {("up",), ("upper",), ()}


@pytest.mark.parametrize(("wrong", "meant"), [("strp", "strip"), (("inner", "uper"), "upper")])
async def test_only_is_checked_against_the_graph(wrong, meant):
    with pytest.raises(RunError, match=meant) as caught:
        await read(two_levels().events("a", only=[wrong]))
    assert caught.value.code == "UNKNOWN_NODE"


# A reader that is slow, or leaves


@pytest.mark.parametrize("shape", ["stream", "stream into a value", "loop"])
async def test_unread_events_stall_the_run_and_closing_them_ends_it(shape):
    made, closed = [], []

    async def endless(text: str) -> AsyncIterator[str]:
        try:
            while len(made) < 5000:
                made.append(text)
                yield text
        finally:
            closed.append(True)

    async def lap(text: str) -> str:
        made.append(text)
        return text

    g = Graph[str, str](max_steps=5000)
    g.add_edge(START, g.add_node("node", lap if shape == "loop" else endless))
    if shape == "loop":
        g.add_branch("node", lambda text: "node", ["node", END])
    else:
        g.add_edges("node", g.add_node("next", relay if shape == "stream" else strip), END)
    before = {task.id for task in anyio.get_running_tasks()}
    async with g.compile().events("x") as events:
        await anext(events)
        await anyio.wait_all_tasks_blocked()
        assert len(made) <= 64
    assert closed or shape == "loop"
    assert {task.id for task in anyio.get_running_tasks()} <= before


async def test_events_read_inside_a_node_are_those_of_the_child_alone():
    async def caller(text: str) -> list[tuple[str, ...]]:
        return [event.path async for event in two_levels().events(text, only=["strip"])]

    paths = await Chain[str]().then(caller).compile().invoke("a")
    assert set(paths[:-1]) == {("strip",)}
    assert paths[-1] == ()


# Hooks


async def test_hooks_of_compile_and_of_the_call_add_up():
    always, once = [], []
    app = Chain[str]().then(strip).compile(hooks=[always.append])
    await app.invoke("a", hooks=[once.append])
    assert always == once
    assert len(once) == 4
    await app.invoke("a")
    assert (len(always), len(once)) == (8, 4)


async def test_the_hooks_of_a_compiled_subgraph_hear_only_its_own_events():
    inside, outside = [], []
    inner = Chain[str]().then(upper).compile(hooks=[inside.append])
    app = Chain[str]().then(strip).then(inner, name="inner").then(strip).compile()
    await app.invoke("a", hooks=[outside.append])
    assert inside == [event for event in outside if event.path[:1] == ("inner",)]
    assert len(inside) == 4


async def test_the_hooks_of_a_call_inside_a_node_do_not_spread_to_its_parent():
    heard = []

    async def caller(text: str) -> str:
        return await runnable(upper).invoke(text, hooks=[heard.append])

    await Chain[str]().then(caller).then(strip).compile().invoke("a")
    assert outline(heard) == [(NodeStarted, "caller", "upper"), (NodeFinished, "caller", "upper")]


async def test_every_run_of_a_batch_is_heard_by_hooks_that_can_be_iterated_once():
    heard = []
    await runnable(upper).batch(["a", "b"], hooks=iter([heard.append]))
    assert sorted(event.output for event in of(heard, NodeFinished)) == ["A", "B"]


async def test_a_hook_is_called_in_the_nodes_own_task():
    tasks = {"left": set(), "right": set()}

    async def note(text: str, ctx: Context) -> AsyncIterator[str]:
        tasks[ctx.path[0]].add(anyio.get_current_task().id)
        ctx.emit(text)
        yield text

    def hook(event):
        if event.path:
            tasks[event.path[0]].add(anyio.get_current_task().id)

    await Chain[str]().parallel({"left": note, "right": note}).compile().invoke("a", hooks=[hook])
    assert len(tasks["left"]) == len(tasks["right"]) == 1


async def test_a_hook_that_raises_is_logged_and_stops_nothing(caplog):
    def broken(event):
        raise ValueError("bad hook")

    heard = []
    app = Chain[str]().then(letters).compile(hooks=[broken])
    with caplog.at_level(logging.ERROR):
        assert await read(app.stream("ab", hooks=[heard.append])) == ["a", "b"]
    assert len(caplog.records) == len(heard) == 8
    assert "bad hook" in caplog.text


@pytest.mark.parametrize("kind", ["async", "not callable"])
async def test_a_hook_that_could_never_be_heard_is_refused(kind):
    async def awaited(event):
        pass

    with pytest.raises(RunError, match=r"BAD_OPTION.*hook"):
        await two_levels().invoke("a", hooks=[awaited if kind == "async" else "print"])


async def test_a_run_without_listeners_makes_no_events(monkeypatch):
    made = []
    for kind in NodeStarted, NodeFinished, NodeFailed, Chunk, Emitted:
        monkeypatch.setattr(kind, "__init__", lambda self, *args, **named: made.append(type(self)))

    def chatty(text: str, ctx: Context) -> str:
        ctx.emit(text)
        return text

    app = Chain[str]().then(chatty).then(two_levels()).then(letters).compile()
    assert await app.invoke("a") == "A"
    assert await read(app.stream("a")) == ["A"]
    assert made == []
    await app.invoke("a", hooks=[lambda event: None])
    assert set(made) >= {NodeStarted, NodeFinished, Chunk, Emitted}
