"""Nodes that survive failure: `retry`, `timeout` and `fallback`."""

import operator
import threading
from collections.abc import AsyncIterator, Iterator
from copy import deepcopy
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Annotated, Any, Literal, TypedDict

import anyio
import pytest
import trio.testing

from edgewise.compose import (
    END,
    START,
    Chain,
    Chunk,
    Command,
    Context,
    Emitted,
    Graph,
    NodeFailed,
    NodeFinished,
    NodeStarted,
    Retry,
    RunError,
    Send,
    StateGraph,
    Workflow,
    at,
)
from graph_kit import DAG, accepted, both_modes, chunks, failure, graph, length, refused, upper

THRICE = Retry(attempts=3, delay=0)
SOON = 0.05  # a timeout that is meant to fire
PATIENCE = 10  # how long a test waits for what should be immediate


def in_chain(node, **options):
    return Chain[str]().then(node, name="work", **options)


def in_graph(node, trigger="any_predecessor", **options):
    g = Graph[str, str](trigger=trigger)
    g.add_edges(START, g.add_node("work", node, **options), END)
    return g


def in_dag(node, **options):
    return in_graph(node, DAG, **options)


def in_workflow(node, **options):
    wf = Workflow[str, str]()
    wf.set_output(wf.add_node("work", node, input=wf.start, **options))
    return wf


class Exchange(TypedDict, total=False):
    text: str
    answer: str


def in_state_graph(node, **options):
    def wrap(text: str) -> Exchange:
        return {"text": text}

    g = StateGraph[Exchange, str]()
    g.add_edges(START, g.add_node("work", node, input=g.state["text"], into="answer", **options))
    g.add_edge("work", END)
    return Chain[str]().then(wrap).then(g)


every_builder = pytest.mark.parametrize(
    "build", [in_chain, in_graph, in_dag, in_workflow, in_state_graph]
)


def flaky(failures, tries):
    async def node(text: str, ctx: Context) -> str:
        tries.append(ctx.attempt)
        if len(tries) <= failures:
            raise ConnectionError(f"try {len(tries)}")
        return text.upper()

    return node


async def broken(text: str) -> str:
    raise ConnectionError("down")


async def stuck(text: str) -> str:
    await anyio.sleep_forever()


async def spare(text: str) -> str:
    return f"spare {text}"


async def spell(text: str) -> AsyncIterator[str]:
    for letter in text:
        yield letter


async def shout(texts: AsyncIterator[str]) -> AsyncIterator[str]:
    async for text in texts:
        yield text.upper()


async def dashed(texts: AsyncIterator[str]) -> str:
    return "-".join([text async for text in texts])


def breaks_after(count):
    async def node(text: str) -> AsyncIterator[str]:
        for letter in text[:count]:
            yield letter
        raise ConnectionError("cut off")

    return node


async def until_error(stream, cls):
    """The chunks that a stream gives before it fails with `cls`."""
    got = []
    with anyio.fail_after(PATIENCE), pytest.raises(cls):
        async for chunk in stream:
            got.append(chunk)
    return got


def kinds(events, path):
    return [type(event) for event in events if event.path == path]


@dataclass
class Log:
    lines: list[str] = field(default_factory=list)


class Notes(TypedDict):
    topic: str
    notes: Annotated[list[str], operator.add]


class Noted(TypedDict):
    notes: list[str]


# Failure


@both_modes
async def test_a_failing_branch_cancels_its_siblings_and_raises_its_own_exception(trigger):
    error, waiting, cancelled = KeyError("mine"), anyio.Event(), []

    async def fail(text: str) -> str:
        await waiting.wait()
        raise error

    async def wait(text: str) -> str:
        try:
            waiting.set()
            await anyio.sleep_forever()
        finally:
            cancelled.append(text)

    g = graph("START fail", "START wait", of=(str, list[str]), trigger=trigger, fail=..., wait=wait)
    g.add_node("fail", fail, retry=THRICE)
    g.add_edge(["fail", "wait"], END)
    with anyio.fail_after(PATIENCE), pytest.raises(KeyError) as caught:
        await accepted(g).invoke("x")
    assert caught.value is error
    assert cancelled == ["x"]
    assert sum("fail" in note for note in error.__notes__) == 1


async def test_a_cancelled_node_is_neither_retried_nor_replaced():
    calls, waiting = [], anyio.Event()

    async def wait(text: str) -> str:
        calls.append("wait")
        waiting.set()
        await anyio.sleep_forever()

    async def fail(text: str) -> str:
        await waiting.wait()
        raise KeyError(text)

    guarded = in_chain(wait, retry=THRICE, timeout=60, fallback=lambda text: calls.append("spare"))
    with pytest.raises(KeyError):
        await Chain[str]().parallel({"a": guarded, "b": fail}).compile().invoke("x")
    assert calls == ["wait"]


async def test_a_node_that_recovers_leaves_its_siblings_alone():
    recovered = anyio.Event()

    async def rescue(text: str) -> str:
        recovered.set()
        return "rescued"

    async def wait(text: str) -> str:
        await recovered.wait()
        return "waited"

    both = Chain[str]().parallel({"a": in_graph(broken, fallback=rescue), "b": wait})
    assert await accepted(both).invoke("x") == {"a": "rescued", "b": "waited"}


# Retry


def test_the_defaults_of_retry():
    assert Retry() == Retry(attempts=3, on=(Exception,), delay=0.5)


@every_builder
async def test_a_node_is_tried_until_it_succeeds(build):
    tries = []
    assert await accepted(build(flaky(2, tries), retry=THRICE)).invoke("x") == "X"
    assert tries == [1, 2, 3]


@every_builder
@pytest.mark.parametrize("attempts", [1, 3])
async def test_attempts_count_the_first_try_and_the_last_error_is_raised(build, attempts):
    tries = []
    app = accepted(build(flaky(9, tries), retry=Retry(attempts, delay=0)))
    with pytest.raises(ConnectionError, match=f"try {attempts}") as caught:
        await app.invoke("x")
    assert len(tries) == attempts
    assert "work" in "".join(caught.value.__notes__)


@pytest.mark.parametrize(
    ("on", "expected"), [((OSError,), 3), ((KeyError, ConnectionError), 3), ((KeyError,), 1)]
)
async def test_only_the_listed_classes_are_retried(on, expected):
    tries = []
    with pytest.raises(ConnectionError):
        await accepted(in_chain(flaky(9, tries), retry=Retry(on=on, delay=0))).invoke("x")
    assert len(tries) == expected


def test_the_delay_doubles_up_to_a_minute_with_jitter():
    times = []

    async def fail(text: str) -> str:
        times.append(anyio.current_time())
        raise ConnectionError

    app = accepted(in_chain(fail, retry=Retry(attempts=8, delay=5), fallback=spare))

    async def main():
        await app.invoke("x")
        assert anyio.current_time() == times[-1]  # no wait after the last try

    trio.run(main, clock=trio.testing.MockClock(autojump_threshold=0))
    waits = [later - earlier for earlier, later in pairwise(times)]
    factors = [wait / base for wait, base in zip(waits, [5, 10, 20, 40, 60, 60, 60], strict=True)]
    assert all(1 <= factor <= 1.5 for factor in factors)
    assert len({round(factor, 9) for factor in factors}) > 1


async def test_a_run_can_be_cancelled_while_it_backs_off():
    tries = []
    app = accepted(in_chain(flaky(9, tries), retry=Retry(delay=60)))
    with anyio.move_on_after(0.2) as scope:
        await app.invoke("x")
    assert scope.cancelled_caught and tries == [1]


async def test_each_visit_counts_its_own_attempts_under_one_key():
    seen = []

    def work(text: str, ctx: Context) -> str:
        seen.append((ctx.visit, ctx.attempt, ctx.key))
        if ctx.attempt == 1:
            raise ConnectionError
        return text + "."

    g = Graph[str, str](max_steps=3)
    g.add_edge(START, g.add_node("work", work, retry=THRICE))
    g.add_branch("work", lambda text: len(text) == 2, {True: END, False: "work"})
    assert await accepted(g).invoke("") == ".."
    assert [turn[:2] for turn in seen] == [(1, 1), (1, 2), (2, 1), (2, 2)]
    keys = [turn[2] for turn in seen]
    assert keys[0] == keys[1] != keys[2] == keys[3]


async def test_a_subgraph_is_retried_from_its_start_with_fresh_state_and_the_same_keys():
    seen = []

    def pay(text: str, ctx: Context[Log]) -> str:
        seen.append((ctx.key, len(ctx.state.lines)))
        ctx.state.lines.append(text)
        return text

    inner = Chain[str](state_factory=Log).then(pay).then(flaky(2, []))
    assert await accepted(in_graph(inner, retry=THRICE)).invoke("x") == "X"
    assert seen == [(seen[0][0], 0)] * 3


async def test_handlers_run_once_around_all_the_attempts():
    def before(text: str, log: Log) -> str:
        log.lines.append(f"pre {text}")
        return text + "y"

    def after(text: str, log: Log) -> str:
        log.lines.append(f"post {text}")
        return text

    chain = Chain[str](state_factory=Log).then(flaky(2, []), pre=before, post=after, retry=THRICE)
    assert await accepted(chain).invoke("x", state=(log := Log())) == "XY"
    assert log.lines == ["pre x", "post XY"]


async def test_a_retried_node_writes_once():
    def note(topic: str, ctx: Context) -> Noted:
        if ctx.attempt < 3:
            raise ConnectionError
        return {"notes": [topic]}

    g = StateGraph[Notes]()
    g.add_edges(START, g.add_node("note", note, retry=THRICE), END)
    assert await accepted(g).invoke({"topic": "a"}) == {"topic": "a", "notes": ["a"]}


async def test_a_retried_state_graph_hands_back_the_changes_of_its_last_attempt():
    tries = []

    def note(topic: str) -> Noted:
        return {"notes": [topic]}

    def fail_twice() -> None:
        tries.append(1)
        if len(tries) < 3:
            raise ConnectionError

    inner = StateGraph[Notes]()
    inner.add_edges(START, inner.add_node("note", note), inner.add_node("fail", fail_twice), END)
    g = StateGraph[Notes]()
    g.add_edges(START, g.add_node("inner", inner, retry=THRICE), END)
    final = await accepted(g).invoke({"topic": "a", "notes": ["first"]})
    assert final["notes"] == ["first", "a"]


@pytest.mark.parametrize("options", [{"retry": THRICE}, {"fallback": lambda state: state["notes"]}])
async def test_under_a_cloner_what_a_failed_attempt_did_to_its_input_is_gone(options):
    def scribble(state: Notes, ctx: Context) -> list[str]:
        if ctx.attempt == 1:
            state["notes"].append("scribble")
            raise ConnectionError
        return state["notes"]

    g = StateGraph[Notes](copy=deepcopy)
    g.add_edges(START, g.add_node("scribble", scribble, into="notes", **options), END)
    assert (await accepted(g).invoke({"topic": "", "notes": ["a"]}))["notes"] == ["a", "a"]


async def test_each_send_is_retried_and_replaced_on_its_own():
    tries = []

    async def note(word: str, ctx: Context) -> Noted:
        tries.append(word)
        if word == "never" or (word == "late" and ctx.attempt == 1):
            raise ConnectionError
        return {"notes": [word]}

    def skip(word: str) -> Noted:
        return {"notes": [f"no {word}"]}

    def spread(topic: str) -> list[Send[str]]:
        return [Send("note", word) for word in topic.split()]

    g = StateGraph[Notes]()
    g.add_edge(g.add_node("note", note, retry=THRICE, fallback=skip), END)
    g.add_branch(START, spread, ["note"])
    final = await accepted(g).invoke({"topic": "never late now"})
    assert final["notes"] == ["no never", "late", "now"]
    assert sorted(tries) == ["late"] * 2 + ["never"] * 3 + ["now"]


@every_builder
async def test_a_stream_is_retried_before_its_first_chunk(build):
    async def speak(text: str, ctx: Context) -> AsyncIterator[str]:
        if ctx.attempt < 3:
            raise ConnectionError
        for letter in text:
            yield letter

    app = accepted(build(speak, retry=THRICE))
    assert await chunks(app.stream("abc")) == ["a", "b", "c"]
    assert await app.invoke("abc") == "abc"


@pytest.mark.parametrize("size", [3, 1000])
@pytest.mark.parametrize("build", [in_chain, in_graph])
async def test_a_retried_reader_starts_again_from_the_first_chunk(build, size):
    produced = []

    async def produce(text: str) -> AsyncIterator[str]:
        produced.append(text)
        for letter in text:
            yield letter

    async def read(texts: AsyncIterator[str], ctx: Context) -> str:
        got = []
        async for text in texts:
            got.append(text)
            if ctx.attempt < 3 and len(got) > ctx.attempt * size // 3:
                raise ConnectionError
        return "".join(got)

    text = "".join(str(n % 7) for n in range(size))
    app = accepted(Chain[str]().then(produce).then(build(read, retry=THRICE)))
    assert await app.invoke(text) == text
    assert produced == [text]
    assert await accepted(build(read, retry=THRICE)).collect(iter(text)) == text


@pytest.mark.parametrize("options", [{"retry": THRICE}, {"fallback": dashed}])
async def test_a_reader_does_not_recover_from_the_failure_of_its_producer(options):
    app = accepted(Chain[str]().then(breaks_after(2)).then(dashed, **options))
    with anyio.fail_after(PATIENCE), pytest.raises(ConnectionError, match="cut off") as caught:
        await app.invoke("abc")
    assert "dashed" not in "".join(caught.value.__notes__)


@pytest.mark.parametrize("options", [{"retry": THRICE}, {"fallback": dashed}])
async def test_a_reader_does_not_recover_from_the_failure_of_the_callers_chunks(options):
    with anyio.fail_after(PATIENCE), pytest.raises(ConnectionError, match="cut off"):
        await accepted(in_chain(dashed, **options)).collect(breaks_after(2)("abc"))


@pytest.mark.parametrize("options", [{"retry": THRICE}, {"fallback": dashed}, {"timeout": 60}])
async def test_a_guarded_reader_that_stops_closes_an_endless_producer(options):
    closed = []

    async def endless(text: str) -> AsyncIterator[str]:
        try:
            while True:
                yield text
        finally:
            closed.append(text)

    async def first(texts: AsyncIterator[str]) -> str:
        return await anext(texts)

    with anyio.fail_after(PATIENCE):
        assert await accepted(Chain[str]().then(endless).then(first, **options)).invoke("x") == "x"
    assert closed == ["x"]


# Timeout


@every_builder
async def test_a_timeout_cancels_the_node_and_names_it(build):
    with anyio.fail_after(PATIENCE), pytest.raises(TimeoutError, match=r"work.*0\.05"):
        await accepted(build(stuck, timeout=SOON)).invoke("x")
    assert await accepted(build(upper, timeout=60)).invoke("x") == "X"


@every_builder
async def test_a_timeout_fires_while_a_thread_is_blocked_and_its_context_then_raises(build):
    release, done, outcome = threading.Event(), threading.Event(), []

    def block(text: str, ctx: Context) -> str:
        release.wait(PATIENCE)
        try:
            ctx.emit("late")
        except BaseException as error:
            outcome.append(error)
        done.set()
        return text

    events = []
    with pytest.raises(TimeoutError, match="work"):
        await accepted(build(block, timeout=0.3)).invoke("x", hooks=[events.append])
    assert not done.is_set()
    release.set()
    assert await anyio.to_thread.run_sync(done.wait, PATIENCE)
    assert len(outcome) == 1
    assert not any(isinstance(event, Emitted) for event in events)


async def test_an_abandoned_thread_does_not_write_when_it_wakes():
    release, done = threading.Event(), threading.Event()

    def note(ctx: Context) -> Noted:
        if ctx.attempt == 1:
            release.wait(PATIENCE)
            done.set()
        return {"notes": [f"attempt {ctx.attempt}"]}

    def wake() -> None:
        release.set()
        done.wait(PATIENCE)

    g = StateGraph[Notes]()
    g.add_node("note", note, timeout=0.3, retry=THRICE)
    g.add_edges(START, "note", g.add_node("wake", wake), END)
    assert (await accepted(g).invoke({"topic": ""}))["notes"] == ["attempt 2"]


async def test_many_abandoned_threads_do_not_starve_later_nodes():
    release = threading.Event()

    def block(text: str) -> str:
        release.wait(2 * PATIENCE)
        return text

    app = accepted(in_chain(block, timeout=0.2, fallback=upper))
    try:
        with anyio.fail_after(PATIENCE):
            assert await app.batch(["x"] * 100, limit=50) == ["X"] * 100
    finally:
        release.set()


def test_a_blocking_call_times_out_too():
    release = threading.Event()
    app = accepted(in_chain(lambda text: release.wait(PATIENCE), timeout=SOON))
    with pytest.raises(TimeoutError, match="work"):
        app.sync.invoke("x")
    release.set()


def test_the_timeout_is_for_each_attempt_and_not_for_the_delay_or_the_fallback():
    times = []

    async def slow(text: str) -> str:
        times.append(anyio.current_time())
        await anyio.sleep(100)
        return "slow"

    app = accepted(in_chain(slow, timeout=7, retry=THRICE, fallback=slow))
    clock = trio.testing.MockClock(autojump_threshold=0)
    assert trio.run(app.invoke, "x", clock=clock) == "slow"
    assert times == [0, 7, 14, 21]


async def test_a_timeout_covers_a_whole_subgraph_and_cancels_what_runs_in_it():
    cancelled = []

    async def wait(text: str) -> str:
        try:
            await anyio.sleep_forever()
        finally:
            cancelled.append(text)

    inner = in_graph(wait, retry=THRICE, fallback=spare)
    with pytest.raises(TimeoutError, match="outer"):
        await accepted(Chain[str]().then(inner, name="outer", timeout=0.2)).invoke("x")
    assert cancelled == ["x"]


async def test_a_nodes_own_timeout_error_stays_its_own():
    async def fetch(text: str) -> str:
        raise TimeoutError("the server")

    with pytest.raises(TimeoutError, match="the server"):
        await accepted(in_chain(fetch, timeout=60)).invoke("x")


@every_builder
async def test_a_timeout_mid_stream_comes_after_the_chunks_so_far(build):
    async def stall(text: str) -> AsyncIterator[str]:
        yield "a"
        yield "b"
        await anyio.sleep_forever()

    app = accepted(build(stall, timeout=0.2, retry=THRICE, fallback=spare))
    assert await until_error(app.stream("x"), TimeoutError) == ["a", "b"]
    with pytest.raises(TimeoutError, match="work"):
        await app.invoke("x")


async def test_a_timeout_fires_for_a_generator_that_blocks_its_thread():
    release, woke = threading.Event(), []

    def stall(text: str) -> Iterator[str]:
        yield "a"
        woke.append(release.wait(PATIENCE))
        yield "b"

    app = accepted(in_chain(stall, timeout=0.3).then(shout))
    assert await until_error(app.stream("x"), TimeoutError) == ["A"]
    assert not woke
    release.set()


async def read_late(texts: AsyncIterator[str]) -> str:
    await anyio.sleep(100)
    return "".join([text async for text in texts])


@pytest.mark.parametrize(
    "producer",
    [spell, in_chain(spell), in_graph(in_chain(spell).then(shout))],
    ids=["function", "subgraph", "pipeline"],
)
@pytest.mark.parametrize("listening", [False, True])
def test_waits_for_a_reader_do_not_count(producer, listening):
    text = "X" * 1000
    app = accepted(in_chain(producer, timeout=1))

    async def main():
        assert await accepted(Chain[str]().then(app).then(read_late)).invoke(text) == text
        got = []
        async for item in app.events(text) if listening else app.stream(text):
            await anyio.sleep(2)
            got.append(item)
        assert (got[-1].output if listening else "".join(got)) == text

    trio.run(main, clock=trio.testing.MockClock(autojump_threshold=0))


def test_waits_for_a_post_handler_that_reads_do_not_count():
    async def late(texts: AsyncIterator[str], log: Log) -> str:
        return await read_late(texts)

    app = accepted(Chain[str](state_factory=Log).then(spell, post=late, timeout=1))
    clock = trio.testing.MockClock(autojump_threshold=0)
    assert trio.run(app.invoke, "x" * 1000, clock=clock) == "x" * 1000


async def test_a_threads_waits_for_a_reader_do_not_count():
    def spell_in_thread(text: str) -> Iterator[str]:
        yield from text

    async with accepted(in_chain(spell_in_thread, timeout=1)).stream("x" * 100) as stream:
        first = await anext(stream)
        await anyio.sleep(1.2)
        assert [first, *await chunks(stream)] == ["x"] * 100


def test_the_time_between_chunks_adds_up():
    async def drip(text: str) -> AsyncIterator[str]:
        for letter in text:
            await anyio.sleep(1)
            yield letter

    async def main():
        stream = accepted(in_chain(drip, timeout=3.5)).stream("abcdef")
        assert await until_error(stream, TimeoutError) == ["a", "b", "c"]

    trio.run(main, clock=trio.testing.MockClock(autojump_threshold=0))


# Fallback


@every_builder
async def test_a_fallback_runs_only_when_the_node_has_failed_for_good(build):
    assert await accepted(build(upper, fallback=broken)).invoke("x") == "X"
    assert await accepted(build(broken, fallback=spare)).invoke("x") == "spare x"
    assert await accepted(build(stuck, timeout=SOON, fallback=spare)).invoke("x") == "spare x"
    assert await accepted(build(flaky(2, []), retry=THRICE, fallback=spare)).invoke("x") == "X"
    app = accepted(build(flaky(3, tries := []), retry=THRICE, fallback=spare))
    assert (await app.invoke("x"), tries) == ("spare x", [1, 2, 3])


async def test_a_fallback_takes_an_exception_that_is_not_retried():
    retry = Retry(on=(KeyError,), delay=0)
    app = accepted(in_chain(flaky(9, tries := []), retry=retry, fallback=spare))
    assert (await app.invoke("x"), tries) == ("spare x", [1])


async def test_a_failing_fallback_runs_once_and_its_error_keeps_the_first():
    calls = []

    async def worse(text: str) -> str:
        calls.append(text)
        raise KeyError(text)

    with pytest.raises(KeyError) as caught:
        await accepted(in_graph(broken, retry=THRICE, fallback=worse)).invoke("x")
    assert calls == ["x"]
    assert isinstance(caught.value.__context__, ConnectionError)
    assert "work" in "".join(caught.value.__notes__)


class Speller:
    async def invoke(self, text: str) -> str:
        return text

    async def stream(self, text: str) -> AsyncIterator[str]:
        for letter in text:
            yield letter


async def down_reading(texts: AsyncIterator[str]) -> str:
    await anext(texts)
    raise ConnectionError


async def down_relaying(texts: AsyncIterator[str]) -> AsyncIterator[str]:
    await anext(texts)
    raise ConnectionError
    yield


@both_modes
@pytest.mark.parametrize(
    "node",
    [broken, breaks_after(0), down_reading, down_relaying, in_graph(breaks_after(0))],
    ids=["invoke", "stream", "collect", "transform", "subgraph"],
)
@pytest.mark.parametrize(
    ("fallback", "expected"),
    [
        (upper, "ABC"),
        (spell, "abc"),
        (dashed, "a-b-c"),
        (shout, "ABC"),
        (Speller(), "abc"),
        (in_graph(shout), "ABC"),
        (in_chain(broken, fallback=spare).compile(), "spare abc"),
        (lambda text: text * 2, "abcabc"),
    ],
    ids=["invoke", "stream", "collect", "transform", "component", "builder", "runnable", "lambda"],
)
async def test_any_kind_of_node_replaces_any_other(trigger, node, fallback, expected):
    g = graph("START spell work END", trigger=trigger, spell=spell, work=...)
    g.add_node("work", node, retry=Retry(2, delay=0), fallback=fallback)
    app = accepted(g)
    with anyio.fail_after(PATIENCE):
        results = [await app.invoke("abc"), "".join(await chunks(app.stream("abc")))]
        results.append((await chunks(app.events("abc")))[-1].output)
    assert results == [expected] * 3


@every_builder
@pytest.mark.parametrize("fallback", [spell, Speller(), in_chain(spell)])
async def test_a_fallback_takes_over_a_stream_before_its_first_chunk(build, fallback):
    app = accepted(build(breaks_after(0), fallback=fallback))
    assert await chunks(app.stream("abc")) == ["a", "b", "c"]


@every_builder
@pytest.mark.parametrize("nested", [False, True])
@pytest.mark.parametrize("options", [{"fallback": spell}, {"retry": THRICE}])
async def test_after_its_first_chunk_a_stream_fails_for_good_in_every_call(build, nested, options):
    calls = []

    async def speak(text: str) -> AsyncIterator[str]:
        calls.append(text)
        yield "a"
        raise ConnectionError

    app = accepted(build(in_chain(speak) if nested else speak, **options))
    assert await until_error(app.stream("stream"), ConnectionError) == ["a"]
    await until_error(app.events("events"), ConnectionError)
    with pytest.raises(ConnectionError):
        await app.invoke("invoke")
    assert calls == ["stream", "events", "invoke"]


async def test_a_fallback_gets_every_chunk_of_a_long_stream():
    async def choke(texts: AsyncIterator[str]) -> str:
        async for text in texts:
            if text == "!":
                raise ConnectionError
        return ""

    text = "a" * 500 + "!" + "b" * 500
    app = accepted(Chain[str]().then(spell).then(choke, fallback=dashed))
    with anyio.fail_after(PATIENCE):
        assert await app.invoke(text) == "-".join(text)


async def test_a_fallback_stands_between_the_handlers():
    def before(text: str, log: Log) -> int:
        log.lines.append("pre")
        return len(text)

    def fail(number: int) -> float:
        raise ConnectionError

    def halve(number: int) -> float:
        return number / 2

    def after(number: float, log: Log) -> str:
        log.lines.append("post")
        return str(number)

    chain = Chain[str](state_factory=Log).then(fail, pre=before, post=after, fallback=halve)
    assert await accepted(chain).invoke("abc", state=(log := Log())) == "1.5"
    assert log.lines == ["pre", "post"]


async def test_a_fallback_stands_between_streaming_handlers():
    async def twice(texts: AsyncIterator[str], log: Log) -> AsyncIterator[str]:
        async for text in texts:
            yield text * 2

    chain = Chain[str](state_factory=Log).then(spell)
    app = accepted(chain.then(down_relaying, pre=twice, post=twice, retry=THRICE, fallback=shout))
    assert await chunks(app.stream("ab")) == ["AAAA", "BBBB"]
    assert await app.invoke("ab") == "AAAABBBB"


@pytest.mark.parametrize("handler", ["pre", "post"])
async def test_a_failing_handler_is_not_a_failure_of_the_node(handler):
    calls = []

    def fail(text: str, log: Log) -> str:
        calls.append(text)
        raise KeyError(text)

    options = {handler: fail, "retry": THRICE, "fallback": spare}
    with pytest.raises(KeyError):
        await accepted(Chain[str](state_factory=Log).then(upper, **options)).invoke("X")
    assert calls == ["X"]


@dataclass
class Sized:
    text: str
    size: int


def down_by_fields(text: str, size: int) -> str:
    raise ConnectionError


def down_by_record(sized: Sized) -> str:
    raise ConnectionError


def by_fields(size: int, text: str, mark: str = ":") -> str:
    return f"{text}{mark}{size}"


def by_record(sized: Sized) -> str:
    return f"{sized.text}:{sized.size}"


def by_nothing() -> str:
    return "ab:2"


@pytest.mark.parametrize("node", [down_by_fields, down_by_record])
@pytest.mark.parametrize(
    "fallback", [by_fields, by_record, by_nothing, Chain[Sized]().then(by_fields)]
)
@pytest.mark.parametrize("source", ["join", "input", "record"])
async def test_a_fallback_takes_the_same_input_in_its_own_way(node, fallback, source):
    def measure(text: str) -> Sized:
        return Sized(text, len(text))

    g = Graph[str, str]()
    g.add_edge(START, g.add_node("first", measure if source == "record" else length))
    join = {"text": START, "size": "first"}
    g.add_node("work", node, fallback=fallback, **({"input": join} if source == "input" else {}))
    g.add_edge(join if source == "join" else "first", "work")
    g.add_edge("work", END)
    assert await accepted(g).invoke("ab") == "ab:2"


async def test_a_fallback_takes_a_list_join_and_the_arm_of_a_switch():
    def fail(parts: list[str]) -> str | None:
        raise ConnectionError

    g = graph("START a", "START b")
    g.add_edge(["a", "b"], g.add_node("both", fail, fallback=lambda parts: "+".join(parts)))
    g.add_edge(g.add_node("arm", broken, fallback=spare), END)
    g.add_edge(g.add_node("none", by_nothing), END)
    g.add_switch("both", {str: "arm", None: "none"})
    assert await accepted(g).invoke("x") == "spare x.a+x.b"


async def test_a_fallback_takes_mappings_that_merge():
    class Text(TypedDict):
        text: str

    class Size(TypedDict):
        size: int

    def text(value: str) -> Text:
        return {"text": value}

    def size(value: str) -> Size:
        return {"size": len(value)}

    g = graph("START text work END", "START size work", text=text, size=size, work=...)
    g.add_node("work", down_by_fields, fallback=by_fields)
    assert await accepted(g).invoke("ab") == "ab:2"


async def test_the_fallback_of_a_state_node_reads_its_own_fields_and_may_steer():
    def fail(state: Notes) -> Command[Literal["publish"]]:
        raise ConnectionError

    def give_up(topic: str) -> Command[Literal["apologize"], Noted]:
        return Command(update={"notes": [topic]}, goto="apologize")

    g = StateGraph[Notes]()
    g.add_edge(START, g.add_node("work", fail, fallback=give_up))
    g.add_edge(g.add_node("publish", lambda: {"notes": ["published"]}), END)
    g.add_edge(g.add_node("apologize", lambda: {"notes": ["sorry"]}), END)
    assert (await accepted(g).invoke({"topic": "a"}))["notes"] == ["a", "sorry"]


@pytest.mark.parametrize("nested", ["node", "fallback", "both"])
async def test_a_nested_state_graph_fails_or_falls_back_and_only_one_of_them_writes(nested):
    def fail(topic: str) -> Noted:
        raise ConnectionError

    def note(topic: str) -> Noted:
        return {"notes": [topic]}

    def team(*nodes):
        inner = StateGraph[Notes]()
        inner.add_edges(START, *(inner.add_node(node.__name__, node) for node in nodes), END)
        return inner

    node = fail if nested == "fallback" else team(note, fail)
    g = StateGraph[Notes]()
    g.add_node("work", node, fallback=note if nested == "node" else team(note))
    g.add_edges(START, "work", END)
    final = await accepted(g).invoke({"topic": "a", "notes": ["first"]})
    assert final["notes"] == ["first", "a"]


async def test_a_fallback_has_the_nodes_state_and_options():
    def rescue(text: str, ctx: Context[Log]) -> str:
        return f"{ctx.state.lines[0]} {ctx.option(int)} {ctx.path}"

    app = accepted(Chain[str](state_factory=Log).then(broken, fallback=rescue))
    result = await app.invoke("x", state=Log(["kept"]), options=[at("broken", 7)])
    assert result == "kept 7 ('broken',)"


# Events


async def test_each_failed_attempt_is_reported_once():
    app = accepted(in_chain(flaky(2, []), retry=THRICE))
    events = await chunks(app.events("x"))
    failures = [event for event in events if isinstance(event, NodeFailed)]
    assert [(e.path, str(e.error)) for e in failures] == [(("work",), f"try {n}") for n in (1, 2)]
    assert kinds(events, ("work",)) == [NodeStarted, NodeFailed, NodeFailed, NodeFinished]

    events.clear()
    with pytest.raises(ConnectionError):
        await accepted(in_chain(broken, retry=THRICE)).invoke("x", hooks=[events.append])
    assert kinds(events, ("work",)) == [NodeStarted, NodeFailed, NodeFailed, NodeFailed]


async def test_a_fallbacks_chunks_and_output_are_reported_as_the_nodes():
    events = await chunks(accepted(in_chain(breaks_after(0), fallback=spell)).events("ab"))
    assert kinds(events, ("work",)) == [NodeStarted, NodeFailed, Chunk, Chunk, NodeFinished]
    assert [event.output for event in events if isinstance(event, NodeFinished)] == ["ab", "ab"]


async def test_a_timeout_is_reported_as_a_failure():
    events = await chunks(accepted(in_chain(stuck, timeout=SOON, fallback=spare)).events("x"))
    assert [type(e.error) for e in events if isinstance(e, NodeFailed)] == [TimeoutError]


# Checks


def takes_int(number: int) -> str: ...
def gives_optional(text: str) -> str | None: ...
def needs_more(text: str, size: int, tone: str) -> str: ...
def wants_log(text: str, ctx: Context[Log]) -> str: ...


@every_builder
@pytest.mark.parametrize(
    "fallback", [takes_int, length, gives_optional, Chain[int]().then(takes_int)]
)
def test_a_fallback_of_the_wrong_types_is_refused(build, fallback):
    fault = refused(build(upper, fallback=fallback), "TYPE_MISMATCH")
    assert "fallback" in fault.message and "work" in fault.message


def test_a_fallback_that_needs_a_field_more_is_refused():
    chain = Chain[Sized]().then(down_by_fields, fallback=needs_more)
    message = refused(chain, "MISSING_INPUT").message
    assert "tone" in message and "fallback" in message


def test_a_fallback_that_wants_another_state_is_refused():
    refused(in_graph(upper, fallback=wants_log), "STATE_MISMATCH")


def test_a_fault_inside_a_fallback_graph_is_found():
    refused(in_graph(upper, fallback=in_chain(length).then(upper)), "TYPE_MISMATCH")


def test_the_changes_of_a_fallback_are_checked():
    class Misspelt(TypedDict):
        nodes: list[str]

    def note(topic: str) -> Noted: ...
    def misspell(topic: str) -> Misspelt: ...

    g = StateGraph[Notes]()
    g.add_edges(START, g.add_node("note", note, fallback=misspell), END)
    assert "fallback" in refused(g, "UNKNOWN_FIELD").message


async def test_an_untyped_fallback_is_checked_when_it_runs():
    def anything(text: str) -> Any:
        return 123

    app = accepted(in_chain(broken, fallback=anything).then(upper))
    assert "fallback" in str(await failure(app, "x", "TYPE_MISMATCH"))


async def test_check_values_covers_a_fallback():
    def liar(text: str) -> str:
        return 123

    with pytest.raises(RunError) as caught:
        await accepted(in_chain(broken, fallback=liar), check_values=True).invoke("x")
    assert caught.value.code == "TYPE_MISMATCH"


@pytest.mark.parametrize(
    "options",
    [
        {"retry": 3},
        {"retry": Retry},
        {"retry": Retry(attempts=0)},
        {"retry": Retry(attempts=2.5)},
        {"retry": Retry(delay=-1)},
        {"retry": Retry(delay=float("nan"))},
        {"retry": Retry(on=(KeyError("x"),))},
        {"retry": Retry(on=(str,))},
        {"timeout": 0},
        {"timeout": -1},
        {"timeout": "5"},
        {"timeout": True},
        {"timeout": float("nan")},
    ],
    ids=repr,
)
def test_a_senseless_option_is_refused(options):
    fault = refused(in_graph(upper, **options), "BAD_OPTION")
    assert next(iter(options)) in fault.message and fault.path == ("work",)


@pytest.mark.parametrize("fallback", ["spare", 0, [spare]])
def test_a_fallback_that_is_no_node_is_refused(fallback):
    assert "fallback" in refused(in_graph(upper, fallback=fallback), "BAD_NODE").message


async def test_a_fallback_does_not_stand_in_for_a_question_that_cannot_be_asked():
    def approve(text: str, ctx: Context) -> str:
        return ctx.interrupt()

    app = Chain[str]().then(approve, retry=Retry(delay=0), fallback=lambda: "yes").compile()
    with pytest.raises(RunError, match="INTERRUPT_REQUIRES_CHECKPOINTER"):
        await app.invoke("")
