"""A newcomer's slips, and rarer misuse: each message says what to write."""

from collections.abc import AsyncIterator
from dataclasses import dataclass
from typing import Annotated, TypedDict

import pytest

from edgewise.compose import (
    END,
    START,
    Chain,
    Context,
    Graph,
    Interrupted,
    Resume,
    RunError,
    StateGraph,
    Workflow,
    at,
    each,
    first_of,
    runnable,
    task,
)
from edgewise.compose.checkpoint import MemoryCheckpointer
from graph_kit import chunks, glue, graph, length, refused, upper


class Count(TypedDict):
    n: int


@dataclass
class Tally:
    n: int = 0


def stateful(node, state=Count, **options):
    g = StateGraph[state]()
    g.add_edges(START, g.add_node("a", node, **options), END)
    return g


@pytest.mark.parametrize(
    ("slip", "error", "said"),
    [
        (lambda g, app: g.invoke("x"), AttributeError, r"builder.compile\(\)"),
        (lambda g, app: g.add_conditional_edges, AttributeError, "add_branch"),
        (lambda g, app: Workflow().add_edge, AttributeError, "input="),
        (lambda g, app: app.ainvoke, AttributeError, "invoke is async already"),
        (lambda g, app: app.nothing, AttributeError, "no attribute 'nothing'$"),
        (lambda g, app: list(app.stream("x")), TypeError, "async for"),
        (lambda g, app: app.sync.invoke("x", config={}), TypeError, "thread_id="),
        (lambda g, app: app.stream("x", threadid="1"), TypeError, "did you mean 'thread_id'"),
        (lambda g, app: app.stream("x", options={"a": 1}), RunError, "plain dict is no option"),
        (lambda g, app: app.stream("x", options=[{"a": 1}]), RunError, "plain dict is no option"),
        (lambda g, app: app.stream("x", options=[at("a", Tally)]), RunError, r"Tally\(\.\.\.\)"),
        (lambda g, app: g.compile(checkpointer=MemoryCheckpointer), RunError, "is a class"),
        (lambda g, app: g.compile(checkpointer="runs.db"), RunError, "SqliteCheckpointer"),
        (lambda g, app: app.threads, RunError, "keeps no threads"),
        (lambda g, app: app.sync.batch("abc"), RunError, "for one, use invoke"),
        (lambda g, app: app.sync.collect(3), RunError, "an int, which cannot be iterated"),
        (lambda g, app: at(3), TypeError, "by its name"),
        (lambda g, app: task(lambda: (yield)), TypeError, "returns one value"),
    ],
)
def test_a_call(slip, error, said):
    g = graph("START a END")
    with pytest.raises(error, match=said):
        slip(g, g.compile())


def with_ctx(state, ctx) -> None: ...


def nothing(text: str) -> None: ...


def changed(change):
    change(g := graph("START a END"))
    return g


def only_after():
    wf = Workflow[str, str]()
    first = wf.add_node("first", upper, input=wf.start)
    wf.set_output(wf.add_node("second", upper, after=[first]))
    return wf


class BadReducer(TypedDict):
    n: Annotated[int, lambda old: old]


@pytest.mark.parametrize(
    ("builder", "code", "said"),
    [
        (stateful(with_ctx), "MISSING_INPUT", "ctx: Context"),
        (Chain[str]().then(length, fallback=nothing), "TYPE_MISMATCH", "such as int | None"),
        (changed(lambda g: g.add_switch("a", {})), "BAD_EDGE", "has no arms"),
        (changed(lambda g: g.add_switch("a", {Count: END})), "BAD_EDGE", "cannot test for"),
        (changed(lambda g: g.add_edge(first_of(), END)), "BAD_EDGE", "at least one source"),
        (only_after(), "MISSING_INPUT", "has only after="),
        (stateful(lambda s: None, writes=3), "BAD_OPTION", "list of the names"),
        (stateful(lambda s: None, BadReducer), "STATE_MISMATCH", "does not take two values"),
        (stateful(lambda s: None, input=START), "BAD_EDGE", "cannot read START"),
        (Chain[str]().then(upper, share_state=True), "BAD_OPTION", "is for subgraphs"),
    ],
)
def test_a_builder(builder, code, said):
    assert said in str(refused(builder, code))


def test_a_state_factory_of_another_class():
    def make() -> str: ...

    g = Graph[str, str, Tally](state_factory=make)
    g.add_edge(START, END)
    assert "state_factory gives str" in refused(g, "STATE_MISMATCH").message


async def test_each_over_what_is_no_list():
    with pytest.raises(RunError, match=r"TYPE_MISMATCH.*int 3"):
        await Chain[str]().then(lambda text: 3).then(each(upper)).compile().invoke("x")


async def test_a_class_that_a_switch_cannot_route():
    def lie(text: str) -> str | None:
        return 3

    app = Chain[str]().then(lie).switch({str: upper, None: lambda _: ""}).compile()
    with pytest.raises(RunError, match="gave an int, but its switch has only str, NoneType"):
        await app.invoke("x")


async def test_the_state_of_a_graph_without_one():
    def peek(text: str, ctx: Context) -> object:
        return ctx.state

    with pytest.raises(RunError, match=r"STATE_MISMATCH.*Graph\[I, O, S\]"):
        await runnable(peek).invoke("x")


async def test_a_generator_that_lets_the_end_of_another_escape():
    async def relay(texts: AsyncIterator[str]) -> str:
        await anext(texts)
        return await anext(texts)

    with pytest.raises(RuntimeError, match="StopAsyncIteration"):
        await chunks(runnable(relay).stream("x"))


@pytest.mark.parametrize(
    ("state", "changes", "said"),
    [
        (None, {"n": 1}, "no state to update"),
        (Tally, [1], "a mapping of fields"),
        (Tally, {"m": 1}, "no field 'm'"),
        (Count, {"n": "1"}, "which takes int"),
    ],
)
async def test_an_update_that_does_not_fit_leaves_the_pause(state, changes, said):
    g = Graph[str, str, state]()
    g.add_edges(START, g.add_node("a", upper, interrupt_before=True), END)
    app = g.compile(checkpointer=MemoryCheckpointer())
    with pytest.raises(Interrupted, match=r"paused at 'a'; go on with invoke\(Resume"):
        await app.invoke("x", thread_id="t", state={"n": 0} if state is Count else None)
    with pytest.raises(RunError, match=said):
        await app.threads.update("t", changes)
    assert await app.invoke(Resume(), thread_id="t") == "X"


@pytest.mark.parametrize("join", [["a", "b"], {"x": "a", "y": "b"}])
def test_a_join_into_a_node_that_takes_one_value(join):
    g = graph("START a", "START b", "c END", c=length, of=(str, int))
    g.add_edge(join, "c")
    assert "a list join fits a list" in refused(g, "TYPE_MISMATCH").hint


def test_a_join_that_waits_for_a_node_that_it_must_start():
    def again(text: str) -> bool: ...

    g = graph("START a", "both b", both=glue)
    g.add_edge(["a", "b"], "both")
    g.add_branch("b", again, {True: "a", False: END})
    assert any("which it must start" in fault.message for fault in g.check())


async def test_a_router_that_picks_more_labels_than_it_declares():
    def two(text: str) -> str:
        return ["a", "b"]

    g = graph("a END", "b END")
    g.add_branch(START, two, ["a", "b"])
    with pytest.raises(RunError, match="annotated to pick one label"):
        await g.compile().invoke("x")
