"""Pausing a run and going on with it: in every builder, at any depth, by any call."""

import operator
import threading
from collections import Counter
from collections.abc import AsyncIterator, Iterator
from dataclasses import dataclass, field
from typing import Annotated, Literal, TypedDict

import anyio
import pytest
from pydantic import BaseModel

from edgewise.compose import (
    END,
    START,
    Chain,
    Command,
    CompileError,
    Context,
    Graph,
    Interrupted,
    NodeFailed,
    Resume,
    Retry,
    RunError,
    Send,
    StateGraph,
    Workflow,
    each,
    first_of,
    runnable,
)
from edgewise.compose.checkpoint import MemoryCheckpointer
from graph_kit import DAG, both_modes, chunks, glue, graph, refused, tag


def kept(builder):
    return builder.compile(checkpointer=MemoryCheckpointer())


async def go(app, value, **options):
    return await app.invoke(value, thread_id="t", **options)


async def pause(app, value, **options):
    with pytest.raises(Interrupted) as paused:
        await go(app, value, **options)
    assert paused.value.thread_id == "t"
    return paused.value.interrupts


async def error_of(app, value):
    with pytest.raises(RunError) as caught:
        await go(app, value)
    return caught.value


def asker(ran=None, expect=None):
    def ask(text: str, ctx: Context) -> str:
        if ran is not None:
            ran.append(ctx.path[-1])
        return f"{text}.{ctx.interrupt(text, expect=expect)}"

    return ask


def fork(trigger, ran=None, **nodes):
    g = graph("START a", "START b", "both END", trigger=trigger, ran=ran, both=glue, **nodes)
    g.add_edge(["a", "b"], "both")
    return g


# Every builder.


class Text(TypedDict):
    text: str


def three_steps(kind, ran, middle, **options):
    nodes = {"a": tag("a", ran), "m": middle, "z": tag("z", ran)}
    g = {
        "pregel": Graph[str, str](),
        "dag": Graph[str, str](trigger=DAG),
        "chain": Chain[str](),
        "workflow": Workflow[str, str](),
        "state": StateGraph[Text, str](),
    }[kind]
    last = START
    for name, node in nodes.items():
        own = options if name == "m" else {}
        if kind == "chain":
            g = g.then(node, name=name, **own)
        elif kind == "workflow":
            last = g.add_node(name, node, input=last, **own)
        elif kind == "state":
            g.add_node(name, node, input=g.state["text"], into="text", **own)
        else:
            g.add_node(name, node, **own)
    if kind == "workflow":
        g.set_output(last)
    elif kind != "chain":
        g.add_edges(START, *nodes, END)
    return g


def to_state(text: str) -> Text:
    return {"text": text}


@pytest.mark.parametrize("kind", ["pregel", "dag", "chain", "workflow", "state"])
@pytest.mark.parametrize("nested", [False, True], ids=["root", "nested"])
async def test_a_pause_before_inside_and_after_a_node(kind, nested):
    ran, store = [], MemoryCheckpointer()

    def app():
        g = three_steps(kind, ran, asker(ran), interrupt_before=True, interrupt_after=True)
        if nested:
            outer = Chain[str]().then(to_state) if kind == "state" else Chain[str]()
            g = graph("START outer END", outer=outer.then(g, name="inner"))
        return g.compile(checkpointer=store)

    [before] = await pause(app(), {"text": "x"} if kind == "state" and not nested else "x")
    assert ran == ["a"]
    assert (await app().threads.get("t")).next == ("outer" if nested else "m",)
    assert (await error_of(app(), Resume("early"))).code == "BAD_ANSWER"
    [inside] = await pause(app(), Resume())
    [after] = await pause(app(), Resume("yes"))
    assert ran == ["a", "m", "m"]
    assert await go(app(), Resume()) == "x.a.yes.z"
    assert ran == ["a", "m", "m", "z"]
    assert before.path == inside.path == after.path == ("outer", "inner") * nested + ("m",)
    assert [before.payload, inside.payload, after.payload] == ["x.a", "x.a", "x.a.yes"]
    assert len({before.id, inside.id, after.id}) == 3


async def test_a_pause_after_the_last_node_holds_back_the_result(store):
    ran = []
    app = Chain[str]().then(tag("a", ran), interrupt_after=True).compile(checkpointer=store)
    await pause(app, "x")
    thread = await app.threads.get("t")
    assert (thread.status, thread.output) == ("paused", None)
    assert (await go(app, Resume()), ran) == ("x.a", ["a"])


# Questions and answers.


@both_modes
async def test_two_questions_are_answered_by_id(store, trigger):
    ran = []
    app = fork(trigger, a=asker(ran), b=asker(ran)).compile(checkpointer=store)
    a, b = await pause(app, "x")
    for wrong in Resume(1), Resume(), Resume(answers={"other": 1, a.id: 1}), Resume(answers={}):
        assert (await error_of(app, wrong)).code == "BAD_ANSWER"
    assert await pause(app, Resume(answers={b.id: 2})) == [a]
    assert (await error_of(app, Resume(answers={b.id: 3}))).code == "BAD_ANSWER"
    assert Counter(ran) == {"a": 1, "b": 2}
    assert await go(app, Resume(1)) == "x.1+x.2"


async def test_an_answer_is_not_reused_for_the_next_question(store):
    def trip(text: str, ctx: Context) -> str:
        return f"{ctx.interrupt('city')} on {ctx.interrupt('date')}"

    app = graph("START sub END", sub=graph("START trip END", trip=trip)).compile(checkpointer=store)
    [city], [date] = await pause(app, "x"), await pause(app, Resume("Oslo"))
    assert (city.payload, date.payload, date.path) == ("city", "date", ("sub", "trip"))
    assert await go(app, Resume("Monday")) == "Oslo on Monday"
    [again] = await pause(app, "x")
    assert len({city.id, date.id, again.id}) == 3


class Verdict(BaseModel):
    approved: bool


@pytest.mark.parametrize(
    ("expect", "wrong", "right"),
    [
        (bool, "yes", False),
        (float, "1", 1),
        (str | None, 0, None),
        (Literal["go", "stop"], "wait", "go"),
        (list[int], ["1"], [1]),
        (Verdict, {"approved": True}, Verdict(approved=True)),
    ],
)
async def test_a_wrong_answer_is_refused_and_the_pause_stays(expect, wrong, right):
    app = kept(graph("START ask END", ask=asker(expect=expect)))
    asked = await pause(app, "x")
    for refused_answer in Resume(wrong), Resume():
        assert (await error_of(app, refused_answer)).code == "BAD_ANSWER"
        thread = await app.threads.get("t")
        assert (thread.status, thread.interrupts) == ("paused", asked)
    assert await go(app, Resume(right)) == f"x.{right}"


async def test_a_loop_asks_afresh_on_each_lap():
    def ask(text: str, ctx: Context) -> str:
        return text + ctx.interrupt(ctx.visit)

    g = graph("START ask", ask=ask)
    g.add_branch("ask", lambda text: END if text.endswith("!") else "ask", ["ask", END])
    app = kept(g)
    asked = [(await pause(app, value))[0] for value in ["", Resume("a"), Resume("b")]]
    assert [question.payload for question in asked] == [1, 2, 3]
    assert await go(app, Resume("!")) == "ab!"


@both_modes
async def test_what_does_not_wait_on_the_pause_finishes_and_is_kept(trigger):
    ran = []

    async def slow(text: str) -> str:
        await anyio.sleep(0.02)
        return await tag("slow", ran)(text)

    runs = "START ask", "START slow next", "both END"
    g = graph(*runs, trigger=trigger, ran=ran, ask=asker(), slow=slow, both=glue)
    g.add_edge(["ask", "next"], "both")
    app = kept(g)
    await pause(app, "x")
    assert ran == (["slow", "next"] if trigger == DAG else ["slow"])
    assert (await go(app, Resume(1)), ran) == ("x.1+x.slow.next", ["slow", "next"])


@both_modes
async def test_a_failure_beside_a_pause_loses_neither(trigger):
    broken = [KeyError("down")]

    async def flaky(text: str) -> str:
        await anyio.sleep(0.02)
        if broken:
            raise broken.pop()
        return text

    app = kept(fork(trigger, a=asker(), b=flaky))
    with pytest.raises(KeyError):
        await go(app, "x")
    assert [question.path for question in await pause(app, Resume())] == [("a",)]
    assert await go(app, Resume(1)) == "x.1+x"


async def test_an_answer_outlives_a_failure_of_the_node_that_got_it():
    broken = [KeyError("down")]

    def ask(text: str, ctx: Context) -> str:
        answer = ctx.interrupt()
        if broken:
            raise broken.pop()
        return answer

    app = kept(graph("START ask END", ask=ask))
    await pause(app, "x")
    with pytest.raises(KeyError):
        await go(app, Resume("yes"))
    assert await go(app, Resume()) == "yes"


async def test_options_are_passed_again():
    def ask(text: str, ctx: Context) -> str:
        return f"{ctx.interrupt()} {ctx.option(int, default=0)}"

    app = kept(graph("START ask END", ask=ask))
    for dropped, options, expected in ([int], [], "a 0"), ([], [2], "a 2"):
        await pause(app, "x", options=[1])
        assert await go(app, Resume("a", drop_options=dropped), options=options) == expected


# Handlers and state.


@dataclass
class Notes:
    visits: int = 0
    lines: list[str] = field(default_factory=list)


def count(text: str, state: Notes) -> str:
    state.visits += 1
    return f"{text}{state.visits}"


async def test_a_finished_handler_does_not_run_again(store):
    inputs = []

    def ask(text: str, ctx: Context[Notes]) -> str:
        inputs.append(text)
        return f"{ctx.interrupt()} {ctx.state.visits}"

    app = Chain[str](state_factory=Notes).then(ask, pre=count).compile(checkpointer=store)
    await pause(app, "x")
    assert (await app.threads.get("t")).state == Notes(1)
    assert (await go(app, Resume("yes")), inputs) == ("yes 1", ["x1", "x1"])


@pytest.mark.parametrize("shared", [False, True])
async def test_a_subgraph_keeps_its_state_over_a_pause(shared):
    inner = Chain[str](state_factory=Notes).then(asker(), pre=count, post=count)
    outer = Chain[str](state_factory=Notes).then(inner, pre=count, post=count, share_state=shared)
    app = kept(outer)
    await pause(app, "x")
    assert await go(app, Resume("a")) == ("x12.a34" if shared else "x11.a22")


async def test_a_graph_takes_a_given_state_and_an_update_and_starts_each_run_afresh():
    app = kept(Chain[str](state_factory=Notes).then(asker(), pre=count, post=count))
    await pause(app, "x", state=Notes(5, ["mine"]))
    assert await go(app, Resume("a", update={"visits": 10})) == "x6.a11"
    assert (await app.threads.get("t")).state == Notes(11, ["mine"])
    assert (await pause(app, "x"))[0].payload == "x1"


class Draft(TypedDict):
    text: str
    log: Annotated[list[str], operator.add]


def drafting(**options):
    def write(state: Draft):
        return {"text": "draft", "log": ["write"]}

    def review(state: Draft, ctx: Context):
        return {"log": [f"{ctx.interrupt()} to {state['text']}"]}

    def publish(state: Draft):
        return {"log": [f"publish {state['text']}"]}

    g = StateGraph[Draft]()
    g.add_node("write", write)
    g.add_node("review", review)
    g.add_node("publish", publish, **options)
    g.add_edges(START, "write", "review", "publish", END)
    return g


def around(inner):
    g = StateGraph[Draft]()
    g.add_node("inner", inner)
    g.add_edges(START, "inner", END)
    return g


@pytest.mark.parametrize("depth", [0, 1, 2])
async def test_an_update_changes_the_state_first(depth):
    g = drafting(interrupt_before=True)
    for _ in range(depth):
        g = around(g)
    app = kept(g)
    await pause(app, {"text": ""})
    [stop] = await pause(app, Resume("yes", update={"text": "edited"}))
    assert stop.payload is None
    result = await go(app, Resume(update={"text": "final", "log": ["note"]}))
    assert result["text"] == "final"
    assert sorted(result["log"]) == ["note", "publish final", "write", "yes to edited"]


@pytest.mark.parametrize(
    ("resume", "code"),
    [
        (Resume("yes", update={"txet": "a"}), "UNKNOWN_FIELD"),
        (Resume("yes", update={"text": 1}), "TYPE_MISMATCH"),
        (Resume(update={"log": ["lost"]}), "BAD_ANSWER"),
    ],
)
async def test_a_refused_resume_changes_nothing(resume, code):
    app = kept(drafting())
    await pause(app, {"text": ""})
    assert (await error_of(app, resume)).code == code
    assert (await go(app, Resume("no")))["log"] == ["write", "no to draft", "publish draft"]


async def test_a_router_sees_an_update_made_after_its_node():
    g = StateGraph[Draft]()
    g.add_node("write", lambda: {"text": "bad"}, interrupt_after=True)
    g.add_node("good", lambda: {"log": ["good"]})
    g.add_node("bad", lambda: {"log": ["bad"]})
    g.add_edge(START, "write")
    g.add_branch("write", lambda state: state["text"], ["good", "bad"])
    g.add_edge("good", END)
    g.add_edge("bad", END)
    app = kept(g)
    await pause(app, {"text": ""})
    assert await go(app, Resume(update={"text": "good"})) == {"text": "good", "log": ["good"]}


async def test_a_command_is_followed_after_a_pause():
    def choose() -> Command[Literal["ask"]]:
        return Command(update={"log": ["chosen"]}, goto="ask")

    g = StateGraph[Draft]()
    g.add_node("choose", choose, interrupt_after=True)
    g.add_node("ask", asker(), input=g.state["text"], into="text")
    g.add_edge(START, "choose")
    g.add_edge("ask", END)
    app = kept(g)
    await pause(app, {"text": "x"})
    await pause(app, Resume())
    assert await go(app, Resume(1)) == {"text": "x.1", "log": ["chosen"]}


# Many turns of one node.


def asks_if_odd(ran):
    def item(number: int, ctx: Context) -> list[str]:
        ran.append(number)
        return [ctx.interrupt(number) if number % 2 else "even"]

    return item


@pytest.mark.parametrize("limit", [1, 16])
async def test_each_item_asks_for_itself_and_finished_ones_are_kept(limit):
    ran = []
    app = kept(Chain[list[int]]().then(each(asks_if_odd(ran), limit=limit)))
    first, twin, last = await pause(app, [1, 2, 1, 3])
    assert [first.payload, twin.payload, last.payload] == [1, 1, 3]
    assert await pause(app, Resume(answers={twin.id: "twin"})) == [first, last]
    result = await go(app, Resume(answers={first.id: "first", last.id: "last"}))
    assert result == [["first"], ["even"], ["twin"], ["last"]]
    assert Counter(ran) == {1: 4, 2: 1, 3: 2}


async def test_each_send_asks_for_itself_and_changes_apply_in_the_order_sent():
    ran = []
    g = StateGraph[Draft]()
    g.add_node("item", asks_if_odd(ran), into="log")
    g.add_branch(START, lambda state: [Send("item", n) for n in (1, 2, 1)], ["item"])
    g.add_edge("item", END)
    app = kept(g)
    first, twin = await pause(app, {"text": ""})
    assert await pause(app, Resume(answers={twin.id: "twin"})) == [first]
    assert (await go(app, Resume("first")))["log"] == ["first", "even", "twin"]
    assert Counter(ran) == {1: 4, 2: 1}


async def test_a_router_is_not_asked_again():
    routes = ["b", "a"]
    g = graph("a END", "b END", a=asker())
    g.add_branch(START, lambda text: routes.pop(), ["a", "b"])
    app = kept(g)
    await pause(app, "x")
    assert await go(app, Resume(1)) == "x.1"


# Retries and fallbacks.


async def test_a_pause_passes_through_except_retry_and_fallback():
    ran, events = [], []

    def ask(text: str, ctx: Context) -> str:
        ran.append(ctx.attempt)
        try:
            return ctx.interrupt()
        except Exception:
            return "swallowed"

    safe = {"retry": Retry(delay=0), "fallback": tag("spare", ran), "timeout": 5}
    app = kept(Chain[str]().then(Chain[str]().then(ask, **safe), **safe))
    await pause(app, "x", hooks=[events.append])
    assert (await go(app, Resume("yes")), ran) == ("yes", [1, 1])
    assert not any(isinstance(event, NodeFailed) for event in events)


async def test_a_resume_has_all_its_attempts_again_and_counts_from_one():
    ran = []

    def fail(text: str, ctx: Context) -> str:
        ran.append(ctx.attempt)
        raise ConnectionError

    app = kept(Chain[str]().then(fail, retry=Retry(attempts=2, delay=0)))
    for given in "x", Resume():
        with pytest.raises(ConnectionError):
            await go(app, given)
    assert ran == [1, 2, 1, 2]


async def test_a_fallback_may_ask_and_the_failed_node_does_not_run_again():
    ran = []

    def broken(text: str) -> str:
        ran.append("broken")
        raise KeyError(text)

    app = kept(Chain[str]().then(broken, retry=Retry(attempts=2, delay=0), fallback=asker()))
    await pause(app, "x")
    assert (await go(app, Resume(1)), ran) == ("x.1", ["broken"] * 2)


async def test_attempts_share_an_answer_and_run_inner_nodes_afresh():
    ran, broken = [], [KeyError("down")]

    def flaky(text: str) -> str:
        if broken:
            raise broken.pop()
        return text

    inner = graph("START a ask flaky END", ran=ran, ask=asker(), flaky=flaky)
    app = kept(Chain[str]().then(inner, retry=Retry(delay=0)))
    await pause(app, "x")
    assert (await go(app, Resume(1)), ran) == ("x.a.1", ["a", "a"])


async def test_a_question_of_a_second_attempt_gets_its_answer():
    def ask(text: str, ctx: Context) -> str:
        if ctx.attempt == 1:
            raise KeyError(text)
        return ctx.interrupt()

    app = kept(Chain[str]().then(ask, retry=Retry(delay=0)))
    await pause(app, "x")
    assert await go(app, Resume("yes")) == "yes"


# Streams.


@both_modes
async def test_a_producer_is_drained_and_its_paused_reader_starts_from_the_first_chunk(trigger):
    made = []

    async def produce(text: str) -> AsyncIterator[str]:
        for number in range(200):
            made.append(str(number))
            yield str(number)

    async def reader(pieces: AsyncIterator[str], ctx: Context) -> AsyncIterator[str]:
        async for piece in pieces:
            yield ctx.interrupt() if piece == "2" else piece

    app = kept(graph("START produce reader END", trigger=trigger, produce=produce, reader=reader))
    seen = []
    with pytest.raises(Interrupted):
        async for piece in app.stream("x", thread_id="t"):
            seen.append(piece)
    assert (seen, len(made)) == (["0", "1"], 200)
    assert await chunks(app.stream(Resume("two"), thread_id="t")) == ["two", *made[3:]]
    assert len(made) == 200


async def test_a_producer_that_asks_midway_gives_no_half_value():
    ran = []

    def produce(text: str, ctx: Context) -> Iterator[str]:
        yield text
        yield ctx.interrupt()

    app = kept(graph("START produce z END", ran=ran, produce=produce))
    await pause(app, "x")
    assert (await go(app, Resume("y")), ran) == ("xy.z", ["z"])


@pytest.mark.parametrize("call", ["collect", "transform"])
@pytest.mark.parametrize("again", ["invoke", "stream", "collect", "transform", "events"])
async def test_a_streamed_input_is_kept_and_any_call_resumes(call, again):
    async def source():
        for piece in "abc":
            await anyio.sleep(0.001)
            yield piece

    async def reader(pieces: AsyncIterator[str], ctx: Context) -> str:
        first = await anext(pieces)
        return "|".join([first, ctx.interrupt(), *await chunks(pieces)])

    async def result(name, value):
        output = getattr(app, name)(value, thread_id="t")
        if name in ("invoke", "collect"):
            return await output
        last = (await chunks(output))[-1]
        return last.output if name == "events" else last

    app = kept(graph("START reader END", reader=reader))
    with pytest.raises(Interrupted):
        await result(call, source())
    assert await result(again, Resume("?")) == "a|?|b|c"


async def test_a_batch_gives_each_value_a_thread_of_its_own():
    app = kept(graph("START ask END", ask=asker()))
    paused = await app.batch(["a", "b"], return_exceptions=True)
    assert [await app.invoke(Resume(1), thread_id=p.thread_id) for p in paused] == ["a.1", "b.1"]


# Runnables called inside a node.


async def test_a_child_call_pauses_its_root_and_a_finished_one_is_kept():
    ran = []
    done, asking = (
        graph("START a END", ran=ran).compile(),
        graph("START b q END", ran=ran, q=asker()),
    )
    child = asking.compile()

    async def parent(text: str) -> str:
        try:
            return await child.invoke(await done.invoke(text))
        except Exception:
            return "swallowed"

    app = kept(graph("START parent END", parent=parent))
    [question] = await pause(app, "x")
    assert (question.path[0], question.path[-1]) == ("parent", "q")
    assert (await go(app, Resume(1)), ran) == ("x.a.b.1", ["a", "b"])


@pytest.mark.parametrize("how", ["batch", "group", "sync", "stream"])
async def test_child_calls_each_get_their_own_answer(how):
    child, order = graph("START q END", q=asker()).compile(), ["a", "b"]

    async def batch(text: str) -> list[str]:
        order.reverse()
        return sorted(await child.batch(order))

    async def group(text: str) -> list[str]:
        results = []

        async def call(value):
            results.append(await child.invoke(value))

        order.reverse()
        async with anyio.create_task_group() as tasks:
            for value in order:
                tasks.start_soon(call, value)
        return sorted(results)

    def sync(text: str) -> list[str]:
        return [child.sync.invoke(value) for value in order]

    async def stream(text: str) -> list[str]:
        return [piece for value in order async for piece in child.stream(value)]

    app = runnable(locals()[how], checkpointer=MemoryCheckpointer())
    value = "x"
    for _ in range(3):
        try:
            assert await go(app, value) == ["a.A", "b.B"]
            return
        except Interrupted as paused:
            value = Resume(answers={q.id: q.payload.upper() for q in paused.interrupts})
    pytest.fail("the run never ends")


async def test_a_child_with_its_own_thread_is_independent():
    child = kept(graph("START q END", q=asker()))

    async def parent(text: str) -> str:
        try:
            return await child.invoke(text, thread_id="own")
        except Interrupted as paused:
            return paused.thread_id

    assert await go(kept(graph("START parent END", parent=parent)), "x") == "own"
    assert await child.invoke(Resume(1), thread_id="own") == "x.1"


async def test_the_checkpointer_of_the_root_serves_a_compiled_subgraph():
    inner = graph("START q END", q=asker()).compile()
    app = kept(graph("START inner END", inner=inner))
    await pause(app, "x")
    assert await go(app, Resume(1)) == "x.1"


# What a pause needs.


@pytest.mark.parametrize("option", ["interrupt_before", "interrupt_after"])
def test_a_static_pause_needs_a_checkpointer(option):
    inner = Chain[str]().then(tag("a"), name="a", **{option: True})
    assert refused(inner, "INTERRUPT_REQUIRES_CHECKPOINTER").path == ("a",)
    assert refused(graph("START s END", s=inner), "INTERRUPT_REQUIRES_CHECKPOINTER").path == (
        "s",
        "a",
    )


async def test_a_question_or_a_resume_without_a_checkpointer_fails_when_run():
    app = Chain[str]().then(asker(), retry=Retry(delay=0)).compile()
    for value in "x", Resume():
        with pytest.raises(RunError) as caught:
            await app.invoke(value)
        assert caught.value.code == "INTERRUPT_REQUIRES_CHECKPOINTER"


@dataclass
class Signal:
    ready: threading.Event = field(default_factory=threading.Event)


def test_a_type_that_can_never_be_stored_does_not_compile():
    def make(text: str) -> Signal:
        return Signal()

    with_state = Chain[str](state_factory=Signal).then(tag("a"))
    for builder in with_state, Chain[str]().then(make):
        builder.compile()
        with pytest.raises(CompileError) as caught:
            kept(builder)
        assert caught.value.codes == {"NOT_SERIALIZABLE"}
        assert "ready" in str(caught.value)


async def test_an_answer_that_cannot_be_stored_leaves_the_pause():
    app = kept(graph("START ask END", ask=asker()))
    await pause(app, "x")
    assert (await error_of(app, Resume([threading.Lock()]))).code == "NOT_SERIALIZABLE"
    assert await go(app, Resume(1)) == "x.1"


# Pauses that meet streams.


async def words(text: str) -> AsyncIterator[str]:
    for word in text, "!":
        yield word


async def relay(pieces: AsyncIterator[str]) -> AsyncIterator[str]:
    async for piece in pieces:
        yield piece


@both_modes
@pytest.mark.parametrize("option", ["interrupt_before", "interrupt_after"])
async def test_no_chunk_passes_a_static_pause(trigger, option):
    g = graph("START words relay END", trigger=trigger, words=words, relay=...)
    g.add_node("relay", relay, **{option: True})
    app, seen = kept(g), []
    with pytest.raises(Interrupted) as paused:
        async for piece in app.stream("x", thread_id="t"):
            seen.append(piece)
    [stop] = paused.value.interrupts
    assert (seen, stop.payload) == ([], "x!" if option == "interrupt_after" else None)
    assert "".join(await chunks(app.stream(Resume(), thread_id="t"))) == "x!"


@both_modes
async def test_a_paused_reader_does_not_stall_another_reader(trigger):
    ran = []

    async def many(text: str) -> AsyncIterator[str]:
        for _ in range(200):
            yield text

    async def a(pieces: AsyncIterator[str], ctx: Context) -> str:
        return f"{ctx.interrupt()}{len(await chunks(pieces))}"

    async def b(pieces: AsyncIterator[str]) -> str:
        ran.append(len(await chunks(pieces)))
        return "b"

    g = graph("START many a", "many b", "both END", trigger=trigger, many=many, a=a, b=b, both=glue)
    g.add_edge(["a", "b"], "both")
    app = kept(g)
    await pause(app, "x")
    assert ran == [200]
    assert (await go(app, Resume("a")), ran) == ("a200+b", [200])


@both_modes
async def test_an_endless_producer_whose_reader_has_finished_stays_closed(trigger):
    ran = []

    async def endless(text: str) -> AsyncIterator[str]:
        ran.append("endless")
        while True:
            yield text

    async def first(pieces: AsyncIterator[str]) -> str:
        return await anext(pieces)

    nodes = {"endless": endless, "first": first, "ask": asker()}
    app = kept(graph("START endless first ask END", trigger=trigger, **nodes))
    await pause(app, "x")
    assert (await go(app, Resume(1)), ran) == ("x.1", ["endless"])


@both_modes
@pytest.mark.parametrize("reader", [tag("z"), relay], ids=["value", "chunks"])
async def test_a_subgraph_that_has_streamed_its_output_still_waits_for_its_question(
    trigger, reader
):
    answers = []

    def audit(text: str, ctx: Context) -> None:
        answers.append(ctx.interrupt())

    async def upper(pieces: AsyncIterator[str], state: Notes) -> AsyncIterator[str]:
        async for piece in pieces:
            yield piece.upper()

    inner = graph("START words END", "START audit", trigger=trigger, words=words, audit=audit)
    for options in {}, {"post": count}, {"post": upper}:
        app = kept(Chain[str](state_factory=Notes).then(inner, **options).then(reader).then(relay))
        assert [question.path[-1] for question in await pause(app, "x")] == ["audit"]
        await go(app, Resume("seen"))
    assert answers == ["seen"] * 3


@pytest.mark.parametrize("streams", [False, True])
async def test_a_pause_on_an_arm_that_first_of_passes_over_is_not_lost(streams):
    ran = []
    inner = graph(
        "START a", "START b c", "out END", trigger=DAG, ran=ran, b=..., a=asker(), out=relay
    )
    inner.add_node("b", tag("b", ran), interrupt_before=True)
    inner.add_edge(first_of("a", "c"), "out")
    app = kept(Chain[str]().then(inner).then(relay if streams else tag("z")))
    question, stop = await pause(app, "x")
    assert await pause(app, Resume(answers={question.id: 1})) == [stop]
    await go(app, Resume())
    assert ran == ["b", "c"]


async def test_a_pause_in_a_stream_that_first_of_passes_over_is_not_lost():
    async def asking(pieces: AsyncIterator[str], ctx: Context) -> AsyncIterator[str]:
        yield ctx.interrupt()

    held = Chain[str]().then(words, interrupt_before=True)
    nodes = {"w": words, "a": asking, "b": held, "out": relay}
    g = graph("START w", "START a", "START b", "out END", trigger=DAG, **nodes)
    g.add_edge(first_of("w", "a", "b"), "out")
    app = kept(g)
    question, stop = await pause(app, "x")
    assert await pause(app, Resume(answers={question.id: "yes"})) == [stop]
    assert await go(app, Resume()) == "x!"


# What a node does to its values before it asks.


async def test_a_node_that_changes_its_input_gets_the_same_one_again():
    def split(text: str) -> list[str]:
        return [text]

    def ask(lines: list[str], ctx: Context) -> list[str]:
        lines.append("mine")
        return [*lines, ctx.interrupt()]

    app = kept(Chain[str]().then(split).then(ask))
    await pause(app, "x")
    assert await go(app, Resume("yes")) == ["x", "mine", "yes"]


async def test_a_finished_sibling_keeps_its_change_under_an_update():
    g = StateGraph[Draft]()
    g.add_node("ask", asker(), input=g.state["text"], into="text")
    g.add_node("note", lambda: {"log": ["sibling"]})
    for name in "ask", "note":
        g.add_edges(START, name, END)
    app = kept(g)
    await pause(app, {"text": "x"})
    result = await go(app, Resume(1, update={"log": ["update"]}))
    assert result == {"text": "x.1", "log": ["update", "sibling"]}


async def test_a_subgraph_used_twice_asks_twice():
    inner = graph("START q END", q=asker())
    app = kept(fork(DAG, a=inner, b=inner))
    a, b = await pause(app, "x")
    assert (a.path, b.path) == (("a", "q"), ("b", "q"))
    assert await pause(app, Resume(answers={a.id: 1})) == [b]
    assert await go(app, Resume(2)) == "x.1+x.2"


async def test_open_questions_of_a_fallback_and_a_child_stay_open_without_running():
    ran = []
    child = graph("START q END", q=asker(ran)).compile()

    async def parent(text: str) -> str:
        ran.append("parent")
        return await child.invoke(text)

    def broken(text: str) -> str:
        ran.append("broken")
        raise KeyError(text)

    spare = Chain[str]().then(broken, fallback=asker(ran))
    app = kept(fork(DAG, a=asker(), b=fork(DAG, a=parent, b=spare)))
    a, *others = await pause(app, "x")
    ran.clear()
    assert (await pause(app, Resume(answers={a.id: 1})), ran) == (others, [])
    assert await go(app, Resume(answers={q.id: 2 for q in others})) == "x.1+x.2+x.2"
