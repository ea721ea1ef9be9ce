"""State, and the handlers that write it."""

from collections.abc import AsyncIterator
from dataclasses import dataclass, field
from typing import Any, TypeVar

import anyio
import pytest

from edgewise.compose import END, START, Context, Graph, RunError, Workflow
from edgewise.compose.checkpoint import MemoryCheckpointer
from graph_kit import accepted, both_modes, chunks, double, failure, graph, length, refused, upper

T = TypeVar("T")


@dataclass
class Log:
    lines: list[Any] = field(default_factory=list)


@dataclass
class Account:
    owner: str


def note(value: T, log: Log) -> T:
    log.lines.append(value)
    return value


def recall(ctx: Context[Log]) -> list[Any]:
    return ctx.state.lines


def measure(text: str, log: Log) -> int:
    return len(text)


async def show(number: int, log: Log) -> str:
    return str(number)


async def slowly(value: T, log: Log) -> T:
    log.lines.append("in")
    await anyio.sleep(0.001)
    log.lines.append("out")
    return value


def one_node(node, of=(str, Any, Log), **options):
    g = Graph[of]()
    g.add_edges(START, g.add_node("a", node, **options), END)
    return g


@both_modes
async def test_each_run_has_a_fresh_state(trigger):
    g = graph("START a recall END", a=..., recall=recall, of=(str, list[Any], Log), trigger=trigger)
    g.add_node("a", upper, pre=note, post=note)
    assert await accepted(g).batch(["x", "y"]) == [["x", "X"], ["y", "Y"]]


async def test_a_call_may_pass_its_own_state_of_the_right_type():
    app, log = accepted(one_node(upper, post=note)), Log(["old"])
    await app.invoke("x", state=log)
    assert log.lines == ["old", "X"]
    with pytest.raises(RunError, match="Account") as caught:
        await app.invoke("x", state=Account("me"))
    assert caught.value.code == "STATE_MISMATCH"


async def test_a_state_comes_from_its_factory():
    wf = Workflow[str, list[Any], Log](state_factory=lambda: Log(["seed"]))
    wf.add_node("a", upper, input=START, post=note)
    wf.set_output(wf.add_node("recall", recall, input="a"))
    assert await accepted(wf).batch(["x", "y"]) == [["seed", "X"], ["seed", "Y"]]


async def test_a_state_that_needs_arguments_asks_for_a_factory_or_for_its_value():
    def owner(ctx: Context[Account]) -> str:
        return ctx.state.owner

    app = accepted(one_node(owner, of=(str, str, Account)))
    assert await app.invoke("x", state=Account("me")) == "me"
    assert "state_factory" in str(await failure(app, "x", "STATE_MISMATCH"))


async def test_handlers_may_be_async_and_change_the_type():
    assert (
        await accepted(one_node(double, (str, str, Log), pre=measure, post=show)).invoke("xy")
        == "4"
    )


@pytest.mark.parametrize(
    ("node", "of", "handlers"),
    [
        (upper, (str, str), {"pre": show}),
        (upper, (str, str), {"pre": measure}),
        (upper, (str, str), {"post": show}),
        (upper, (str, str), {"post": measure}),
        (double, (str, int), {"pre": note}),
        (length, (str, str), {"post": note}),
    ],
)
def test_both_sides_of_a_handler_are_checked(node, of, handlers):
    refused(one_node(node, (*of, Log), **handlers), "TYPE_MISMATCH")


async def test_an_untyped_handler_is_checked_at_run_time():
    app = accepted(one_node(upper, pre=lambda value, log: None))
    assert "pre" in str(await failure(app, "x", "TYPE_MISMATCH"))


def test_a_handler_takes_a_value_and_the_state():
    assert "state" in str(refused(one_node(upper, pre=upper), "BAD_OPTION"))


async def test_a_pre_handler_may_supply_the_fields_of_its_node():
    def fill(text: str, log: Log) -> dict[str, Any]:
        return {"text": text, "seen": len(log.lines)}

    def report(text: str, seen: int) -> str:
        return f"{text}:{seen}"

    assert await accepted(one_node(report, pre=fill)).invoke("x") == "x:0"


@pytest.mark.parametrize("of", [(str, Any), (str, Any, Account)], ids=["none", "another"])
def test_whatever_wants_another_state_is_refused(of):
    def route(text: str, ctx: Context[Log]) -> bool: ...

    routed = Graph[of]()
    routed.add_branch(START, route, {True: END, False: END})
    for g in (
        routed,
        one_node(recall, of),
        one_node(upper, of, pre=note),
        one_node(upper, of, post=note),
        one_node(one_node(recall), of, share_state=True),
    ):
        assert "Log" in str(refused(g, "STATE_MISMATCH"))


async def test_a_subclass_of_the_wanted_state_fits():
    class Longer(Log): ...

    assert await accepted(one_node(recall, (str, Any, Longer), pre=note)).invoke("x") == ["x"]


async def test_a_router_sees_what_the_post_handler_wrote():
    def enough(text: str, ctx: Context[Log]) -> bool:
        return len(ctx.state.lines) == 3

    g = Graph[str, str, Log]()
    g.add_edge(START, g.add_node("a", lambda text: text + "!", post=note))
    g.add_branch("a", enough, {True: END, False: "a"})
    assert await accepted(g).invoke("x") == "x!!!"


@both_modes
async def test_handlers_of_parallel_nodes_never_overlap(trigger):
    g, log = Graph[str, list[str], Log](trigger=trigger), Log()
    g.add_edge([g.add_node(n, upper, input=START, pre=slowly, post=slowly) for n in "abc"], END)
    await accepted(g).invoke("x", state=log)
    assert log.lines == ["in", "out"] * 6


async def test_handlers_of_subgraphs_that_share_a_state_never_overlap():
    g, log, inner = Graph[str, list[str], Log](), Log(), one_node(upper, pre=slowly)
    g.add_edge(
        [g.add_node(n, inner, input=START, share_state=True, post=slowly) for n in "ab"], END
    )
    await accepted(g).invoke("x", state=log)
    assert log.lines == ["in", "out"] * 4


@pytest.mark.parametrize("is_stored", [False, True])
async def test_handlers_of_runs_that_are_given_one_state_never_overlap(is_stored):
    store, log = MemoryCheckpointer() if is_stored else None, Log()
    app = one_node(upper, pre=slowly).compile(checkpointer=store)
    await app.batch(["a", "b", "c"], state=log)
    assert log.lines == ["in", "out"] * 3


async def test_a_handler_may_pass_its_state_to_runs_that_it_awaits():
    inner, log = accepted(one_node(upper, pre=slowly)), Log()

    async def delegate(text: str, log: Log) -> str:
        return "".join(await inner.batch(list(text), state=log))

    with anyio.fail_after(10):
        assert await accepted(one_node(upper, pre=delegate)).invoke("ab", state=log) == "AB"
    assert log.lines == ["in", "out"] * 2


async def test_a_handler_over_chunks_keeps_the_stream_flowing():
    heard = anyio.Event()

    async def spell(text: str) -> AsyncIterator[str]:
        yield text[0]
        await heard.wait()
        yield text[1]

    async def tap(texts: AsyncIterator[str], log: Log) -> AsyncIterator[str]:
        async for text in texts:
            yield note(text, log)

    log = Log()
    with anyio.fail_after(10):
        async for _ in accepted(one_node(spell, post=tap)).stream("xy", state=log):
            heard.set()
    assert log.lines == ["x", "y"]
    assert await chunks(accepted(one_node(spell, post=note)).stream("xy")) == ["xy"]


async def test_a_failing_handler_raises_its_own_error_with_the_node():
    with pytest.raises(KeyError) as caught:
        await accepted(one_node(upper, post=lambda text, log: {}[text])).invoke("x")
    assert "'a'" in caught.value.__notes__[0]


@pytest.mark.parametrize("compiled", [False, True])
@pytest.mark.parametrize(("shared", "lines"), [(False, ["x"]), (True, ["x", "x"])])
async def test_a_subgraph_has_its_own_state_unless_it_shares(compiled, shared, lines):
    inner, log = one_node(recall, pre=note), Log()
    outer = one_node(inner.compile() if compiled else inner, pre=note, share_state=shared)
    result = await accepted(outer).invoke("x", state=log)
    assert result == log.lines == lines
    assert (result is log.lines) is shared


async def test_a_subgraph_in_a_loop_starts_afresh_on_each_lap():
    g = graph("START inner", inner=one_node(recall, (Any, Any, Log), pre=note), of=(str, Any))

    def second(value: Any, ctx: Context) -> bool:
        return ctx.visit == 2

    g.add_branch("inner", second, {True: END, False: "inner"})
    assert await accepted(g).invoke("x") == [["x"]]
