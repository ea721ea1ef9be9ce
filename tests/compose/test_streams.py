"""How chunks flow, how far a producer may run ahead, and how a stream ends."""

import gc
import threading
import weakref
from collections.abc import AsyncIterator, Iterator
from dataclasses import dataclass
from itertools import count
from typing import Any, Literal

import anyio
import pytest
from typing_extensions import TypedDict

from edgewise.compose import (
    END,
    START,
    Chain,
    CompileError,
    Graph,
    RunError,
    Workflow,
    passthrough,
    register_concat,
    runnable,
)

pytestmark = pytest.mark.timeout(60)

AHEAD = 64


@pytest.fixture(params=["any_predecessor", "all_predecessor"], ids=["pregel", "dag"])
def trigger(request):
    return request.param


def line(*nodes, trigger="any_predecessor", gives=str):
    g = Graph[str, gives](trigger=trigger)
    names = [g.add_node(f"n{index}", node) for index, node in enumerate(nodes)]
    g.add_edges(START, *names, END)
    return g


def nested(node, depth, **settings):
    for _ in range(depth):
        node = line(node, **settings)
    return node


def tasks():
    return {task.id for task in anyio.get_running_tasks()}


async def until(condition):
    while not condition():
        await anyio.sleep(0.001)


async def read(output):
    return [chunk async for chunk in output]


async def read_to_error(output, kind):
    chunks = []
    with pytest.raises(kind) as caught:
        async for chunk in output:
            chunks.append(chunk)
    return chunks, caught.value


async def letters(text: str) -> AsyncIterator[str]:
    for letter in text:
        yield letter


async def relay(chunks: AsyncIterator[str]) -> AsyncIterator[str]:
    async for chunk in chunks:
        yield chunk


async def first(chunks: AsyncIterator[str]) -> str:
    return await anext(chunks)


async def same(text: str) -> str:
    return text


class Endless:
    """Producers that never end, and what became of them."""

    def __init__(self):
        self.made = 0
        self.closed = False

    async def chunks(self, text: str) -> AsyncIterator[str]:
        try:
            while True:
                self.made += 1
                yield "x"
        finally:
            self.closed = True

    def blocking(self, text: str) -> Iterator[str]:
        try:
            while True:
                self.made += 1
                yield "x"
        finally:
            self.closed = True

    async def stalled(self):
        """How many chunks there are once no more come."""
        made = -1
        while made != self.made:
            made = self.made
            await anyio.sleep(0.01)  # a busy machine can only make the count too low
        return made


class Gated:
    """A producer whose second chunk does not exist until the gate opens."""

    def __init__(self):
        self.gate = anyio.Event()

    async def stream(self, text: str) -> AsyncIterator[str]:
        yield "early"
        await self.gate.wait()
        yield "late"


# Flow


@pytest.mark.parametrize("depth", [1, 3, 20])
async def test_the_first_chunk_leaves_nested_graphs_before_the_last_exists(trigger, depth):
    producer = Gated()
    app = line(nested(producer, depth, trigger=trigger), nested(relay, depth)).compile()
    async with app.stream("") as chunks:
        assert await anext(chunks) == "early"
        producer.gate.set()
        assert await read(chunks) == ["late"]


@pytest.mark.parametrize("call", ["invoke", "collect"])
async def test_chunks_flow_between_nodes_when_the_caller_wants_a_value(trigger, call):
    producer = Gated()

    async def opener(chunks: AsyncIterator[str]) -> str:
        early = await anext(chunks)
        producer.gate.set()
        return f"{early} {await anext(chunks)}"

    app = line(nested(producer, 2), relay, nested(opener, 2), trigger=trigger).compile()
    assert await getattr(app, call)("x") == "early late"


async def test_transform_answers_each_chunk_before_the_next_is_sent(trigger):
    send, receive = anyio.create_memory_object_stream(1)
    app = line(relay, nested(relay, 2), passthrough, trigger=trigger).compile()
    with send, receive:
        async with app.transform(receive) as chunks:
            for word in ["ping", "pong"]:
                send.send_nowait(word)
                assert await anext(chunks) == word


async def test_a_value_taker_gets_the_chunks_joined_and_gives_one_chunk(trigger):
    app = line(letters, same, relay, trigger=trigger).compile()
    assert await read(app.stream("abc")) == ["abc"]


async def test_no_chunks_join_to_the_empty_value(trigger):
    assert await line(letters, same, trigger=trigger).compile().invoke("") == ""
    app = line(letters, relay, trigger=trigger).compile()
    assert (await app.invoke(""), await read(app.stream(""))) == ("", [])


async def test_a_component_streams_only_when_its_chunks_are_wanted(trigger):
    class Both:
        async def invoke(self, text: str) -> str:
            return "whole"

        async def stream(self, text: str) -> AsyncIterator[str]:
            yield "in "
            yield "pieces"

    alone = nested(Both(), 2, trigger=trigger).compile()
    assert await alone.invoke("") == "whole"
    assert await read(alone.stream("")) == ["in ", "pieces"]
    assert await read(line(alone, same, trigger=trigger).compile().stream("")) == ["whole"]
    assert await line(alone, relay, trigger=trigger).compile().invoke("") == "in pieces"


async def test_a_router_may_decide_on_one_chunk_and_its_target_gets_all(trigger):
    producer = Gated()

    async def peek(chunks: AsyncIterator[str]) -> Literal["go", "stop"]:
        return "go" if await anext(chunks) == "early" else "stop"

    g = Graph[str, str](trigger=trigger)
    g.add_node("write", producer)
    g.add_node("relay", relay)
    g.add_edge(START, "write")
    g.add_branch("write", peek, {"go": "relay", "stop": END})
    g.add_edge("relay", END)
    async with g.compile().stream("") as chunks:
        assert await anext(chunks) == "early"
        producer.gate.set()
        assert await read(chunks) == ["late"]


@pytest.mark.parametrize("reads", [1, 500, None], ids=["one", "many", "all"])
async def test_a_router_may_read_past_the_window_and_no_chunk_is_lost(trigger, reads):
    async def peek(chunks: AsyncIterator[str]) -> bool:
        seen = count(1)
        async for _ in chunks:
            if next(seen) == reads:
                break
        return True

    g = Graph[str, str](trigger=trigger)
    g.add_node("relay", relay)
    g.add_branch(START, peek, {True: "relay", False: END})
    g.add_edge("relay", END)
    words = [str(number) for number in range(1000)]
    assert await read(g.compile().transform(words)) == words


async def test_a_stream_that_feeds_a_chunk_taker_and_a_value_taker_does_not_deadlock(trigger):
    async def tally(chunks: AsyncIterator[str]) -> int:
        return sum([1 async for _ in chunks])

    async def measure(text: str) -> int:
        return len(text)

    g = Graph[str, list[int]](trigger=trigger)
    g.add_edge(START, g.add_node("letters", letters))
    g.add_edge("letters", g.add_node("tally", tally))
    g.add_edge("letters", g.add_node("measure", measure))
    g.add_edge(["tally", "measure"], END)
    assert await g.compile().invoke("x" * 100_000) == [100_000, 100_000]


async def test_a_fan_out_does_not_deadlock_when_one_reader_waits_for_the_other(trigger):
    done = anyio.Event()

    async def eager(chunks: AsyncIterator[str]) -> str:
        text = "".join(await read(chunks))
        done.set()
        return text

    async def late(chunks: AsyncIterator[str]) -> str:
        await done.wait()
        return "".join(await read(chunks))

    g = Graph[str, list[str]](trigger=trigger)
    g.add_edge(START, g.add_node("letters", letters))
    for name, node in {"late": late, "first": first, "eager": eager}.items():
        g.add_edge("letters", g.add_node(name, node))
    g.add_edge(["late", "first", "eager"], END)
    text = "abcdefghij" * 100
    assert await g.compile().invoke(text) == [text, "a", text]


async def test_a_later_node_reads_a_long_stream_again_by_input(trigger):
    g = Graph[str, str](trigger=trigger)
    g.add_node("letters", letters)
    g.add_node("first", first)
    g.add_node("again", relay, input="letters")
    g.add_edges(START, "letters", "first", "again", END)
    assert await read(g.compile().stream("ab" * 300)) == list("ab" * 300)


async def test_an_edge_that_only_says_when_waits_for_the_end_of_a_long_stream(trigger):
    order = []

    async def write(text: str) -> AsyncIterator[str]:
        for _ in range(500):
            yield "x"
        order.append("written")

    async def then() -> str:
        order.append("then")
        return "done"

    assert await line(write, then, trigger=trigger).compile().invoke("") == "done"
    assert order == ["written", "then"]


# Back-pressure and memory


@pytest.mark.parametrize("depth", [0, 1, 3, 20])
@pytest.mark.parametrize("kind", ["chunks", "blocking"])
async def test_a_producer_stays_near_the_caller_at_any_depth(trigger, kind, depth):
    producer, taken = Endless(), 0
    app = runnable(nested(getattr(producer, kind), depth, trigger=trigger))
    async with app.stream("") as chunks:
        for more in [1, 20, 150]:
            for _ in range(more):
                await anext(chunks)
                taken += 1
            assert await producer.stalled() - taken <= AHEAD


@pytest.mark.parametrize("depth", [0, 3])
@pytest.mark.parametrize("listens", [False, True], ids=["", "hooked"])
async def test_a_producer_stays_near_the_node_that_reads_it(trigger, depth, listens):
    producer = Endless()

    async def slow(chunks: AsyncIterator[str]) -> int:
        for _ in range(100):
            await anext(chunks)
        return await producer.stalled() - 100

    reader = slow
    for _ in range(depth):
        reader = Chain[str]().then(reader)
    g = line(nested(producer.chunks, depth), reader, trigger=trigger, gives=int)
    assert await g.compile(hooks=[lambda event: None] * listens).invoke("") <= AHEAD


@pytest.mark.parametrize("depth", [1, 4])
@pytest.mark.parametrize("kind", ["chunks", "blocking"])
async def test_a_producer_stays_near_the_reader_of_nested_dict_joins(trigger, kind, depth):
    producer = Endless()
    node = getattr(producer, kind)
    for _ in range(depth):
        g = Graph[str, dict[str, Any]](trigger=trigger)
        g.add_edge(START, g.add_node("write", node))
        g.add_edge({"answer": "write"}, END)
        node = g
    async with g.compile().stream("") as chunks:
        await anext(chunks)
        assert await producer.stalled() - 1 <= AHEAD


@pytest.mark.parametrize("depth", [1, 4])
async def test_a_producer_stays_near_its_reader_behind_run_time_checks(trigger, depth):
    producer = Endless()
    node = producer.chunks
    for _ in range(depth):
        node = line(line(node, gives=Any), trigger=trigger)
    async with node.compile().stream("") as chunks:
        await anext(chunks)
        assert await producer.stalled() - 1 <= AHEAD


@pytest.mark.parametrize("kind", ["chunks", "blocking"])
async def test_the_input_of_transform_is_read_no_faster_than_it_is_taken(kind):
    producer = Endless()

    async def slow(chunks: AsyncIterator[str]) -> AsyncIterator[int]:
        await anext(chunks)
        yield await producer.stalled() - 1

    app = line(slow, gives=int).compile()
    [ahead] = await read(app.transform(getattr(producer, kind)("")))
    assert ahead <= AHEAD
    await until(lambda: producer.closed)


class Token:
    pass


class Census:
    """Makes tokens, and notes the most that were ever alive at once."""

    def __init__(self):
        self.alive = weakref.WeakSet()
        self.peak = 0

    def tokens(self):
        for _ in range(4000):
            self.alive.add(token := Token())
            self.peak = max(self.peak, len(self.alive))
            yield token

    async def stream(self, text: str) -> AsyncIterator[Token]:
        for token in self.tokens():
            yield token


async def forward(tokens: AsyncIterator[Token]) -> AsyncIterator[Token]:
    async for token in tokens:
        yield token


async def count_tokens(tokens: AsyncIterator[Token]) -> int:
    return sum([1 async for _ in tokens])


def in_stages(g, census):
    stages = [g.add_node(f"stage{number}", forward) for number in range(3)]
    g.add_edges(START, g.add_node("make", census), *stages, END)


def in_subgraphs(g, census):
    g.add_node("make", nested(census, 3, gives=Token))
    g.add_node("forward", Chain[Token]().then(Chain[Token]().then(forward)))
    g.add_edges(START, "make", "forward", END)


def from_a_thread(g, census):
    def make(text: str) -> Iterator[Token]:
        yield from census.tokens()

    g.add_edges(START, g.add_node("make", make), END)


def past_a_router(g, census):
    async def peek(tokens: AsyncIterator[Token]) -> bool:
        return await anext(tokens) is not None

    g.add_edge(START, g.add_node("make", census))
    g.add_branch("make", peek, {True: g.add_node("forward", forward), False: END})
    g.add_edge("forward", END)


def by_input(g, census):
    g.add_edge(START, g.add_node("make", census))
    g.add_edge(g.add_node("forward", forward, input="make"), END)


def by_input_and_edge(g, census):
    g.add_edges(START, g.add_node("make", census), g.add_node("next", forward, input="make"), END)


def through_a_dict_join(g, census):
    async def unwrap(pieces: AsyncIterator[dict[str, Token]]) -> AsyncIterator[Token]:
        async for piece in pieces:
            yield piece["token"]

    g.add_edge(START, g.add_node("make", census))
    g.add_edge({"token": "make"}, g.add_node("unwrap", unwrap))
    g.add_edge("unwrap", END)


def through_a_child_call(g, census):
    child = runnable(census)

    async def call(text: str) -> AsyncIterator[Token]:
        async for token in child.stream(text):
            yield token

    g.add_edges(START, g.add_node("call", call), END)


@pytest.mark.parametrize(
    "wire",
    [
        in_stages,
        in_subgraphs,
        from_a_thread,
        past_a_router,
        by_input,
        by_input_and_edge,
        through_a_dict_join,
        through_a_child_call,
    ],
)
async def test_chunks_that_were_read_are_let_go(trigger, wire):
    census, g = Census(), Graph[str, Token](trigger=trigger)
    wire(g, census)
    assert await count_tokens(g.compile().stream("")) == 4000
    assert census.peak <= 5 * AHEAD


async def test_chunks_are_let_go_when_the_caller_wants_a_value(trigger):
    census = Census()
    app = line(census, forward, count_tokens, trigger=trigger, gives=int).compile()
    assert await app.invoke("") == 4000
    assert census.peak <= 3 * AHEAD


async def test_the_chunks_given_to_collect_and_transform_are_let_go(trigger):
    census, g = Census(), Graph[Token, Token](trigger=trigger)
    g.add_edges(START, g.add_node("forward", forward), END)
    assert await count_tokens(g.compile().transform(census.stream(""))) == 4000
    assert (
        await Chain[Token]().then(g).then(count_tokens).compile().collect(census.tokens()) == 4000
    )
    assert census.peak <= 3 * AHEAD


# Stopping early


@pytest.mark.parametrize("depth", [0, 3])
async def test_leaving_async_with_closes_the_producer_and_leaves_no_task(trigger, depth):
    producer, before = Endless(), tasks()
    app = line(nested(producer.chunks, depth), relay, trigger=trigger).compile()
    async with app.stream("") as chunks:
        assert await anext(chunks) == "x"
    assert producer.closed
    assert tasks() <= before
    assert await read(chunks) == []


async def test_breaking_out_of_a_bare_loop_closes_the_producer_and_leaves_no_task(trigger):
    producer, before = Endless(), tasks()
    async for _ in line(producer.chunks, relay, trigger=trigger).compile().stream(""):
        break
    await until(lambda: producer.closed and tasks() <= before)


async def test_a_stream_left_unread_stalls_and_is_cancelled_when_it_is_collected():
    producer, before = Endless(), tasks()
    cycle = [line(producer.chunks).compile().stream("")]
    cycle.append(cycle)
    await anext(cycle[0])
    assert await producer.stalled() <= 1 + AHEAD
    assert not producer.closed
    del cycle
    gc.collect()
    await until(lambda: producer.closed and tasks() <= before)


async def test_cancelling_a_reader_cancels_the_run():
    closed, before = anyio.Event(), tasks()

    async def silent(text: str) -> AsyncIterator[str]:
        try:
            scope.cancel()
            await anyio.sleep_forever()
            yield text
        finally:
            closed.set()

    chunks = line(silent).compile().stream("")
    with anyio.CancelScope() as scope:
        await anext(chunks)
    await closed.wait()
    await until(lambda: tasks() <= before)


@pytest.mark.parametrize("waits_at", ["yield", "await"])
async def test_aclose_waits_for_clean_up_that_awaits(waits_at):
    log = []

    async def tidy(text: str) -> AsyncIterator[str]:
        try:
            while True:
                yield text
                if waits_at == "await":
                    await anyio.sleep_forever()
        finally:
            with anyio.CancelScope(shield=True):
                await anyio.sleep(0.01)
            log.append("tidied")

    chunks = nested(tidy, 2).compile().stream("x")
    await anext(chunks)
    await chunks.aclose()
    assert log == ["tidied"]
    await chunks.aclose()


@pytest.mark.parametrize("depth", [0, 2])
async def test_an_error_in_the_clean_up_of_a_producer_is_not_lost(depth):
    async def untidy(text: str) -> AsyncIterator[str]:
        try:
            while True:
                yield text
        finally:
            raise KeyError("not saved")

    with pytest.raises(KeyError):
        await line(nested(untidy, depth), first).compile().invoke("x")
    with pytest.raises(KeyError):
        async with runnable(nested(untidy, depth)).stream("x") as chunks:
            await anext(chunks)


@pytest.mark.parametrize("depth", [0, 2])
async def test_a_producer_is_closed_as_soon_as_its_reader_stops(trigger, depth):
    producer = Endless()

    async def afterwards(text: str) -> str:
        await until(lambda: producer.closed)
        return text

    stages = nested(producer.chunks, depth), relay, nested(first, depth), afterwards
    assert await line(*stages, trigger=trigger).compile().invoke("") == "x"


async def test_a_producer_is_closed_when_the_chosen_arm_stops_reading(trigger):
    producer = Endless()

    async def peek(chunks: AsyncIterator[str]) -> bool:
        return await anext(chunks) == "x"

    async def afterwards(text: str) -> str:
        await until(lambda: producer.closed)
        return text

    g = Graph[str, str](trigger=trigger)
    g.add_edge(START, g.add_node("write", producer.chunks))
    g.add_branch("write", peek, {True: g.add_node("first", first), False: END})
    g.add_edges("first", g.add_node("afterwards", afterwards), END)
    assert await g.compile().invoke("") == "x"


async def test_a_producer_is_closed_when_its_only_reader_is_skipped():
    producer, wf = Endless(), Workflow[str, str]()
    wf.add_node("write", producer.chunks, input=START)
    wf.add_node("read", first, input="write")
    wf.add_node("other", same, input=START)
    wf.add_branch(START, lambda text: "other", ["read", "other"])
    wf.add_node("pick", lambda texts: texts[0], input=["read", "other"])
    wf.set_output("pick")
    assert await wf.compile().invoke("hello") == "hello"
    assert producer.closed or not producer.made


async def test_a_reader_that_stops_does_not_stop_the_others(trigger):
    g = Graph[str, dict[str, str]](trigger=trigger)
    g.add_edge(START, g.add_node("letters", letters))
    g.add_edge("letters", g.add_node("first", first))
    g.add_edge({"first": "first", "all": "letters"}, END)
    assert await g.compile().invoke("ab" * 200) == {"first": "a", "all": "ab" * 200}


async def test_a_producer_may_hold_a_task_group_across_its_yields():
    closed, before = [], tasks()

    async def merged(text: str) -> AsyncIterator[str]:
        try:
            async with anyio.create_task_group() as group:
                group.start_soon(anyio.sleep_forever)
                while True:
                    yield text
        finally:
            closed.append(True)

    assert await line(merged, first).compile().invoke("x") == "x"
    async with line(merged).compile().stream("x") as chunks:
        await anext(chunks)
    assert closed == [True, True]
    assert tasks() <= before


async def test_an_endless_producer_that_never_awaits_can_be_cancelled(trigger):
    producer = Endless()
    app = line(producer.chunks, same, trigger=trigger).compile()
    async with anyio.create_task_group() as group:
        group.start_soon(app.invoke, "")
        await until(lambda: producer.made > 1000)
        group.cancel_scope.cancel()
    assert producer.closed


# A stream inside the user's own generator


async def respond(app):
    async for chunk in app.stream("abc"):
        yield chunk.upper()


async def test_a_bare_loop_works_in_a_generator_that_several_tasks_advance():
    body, got = respond(line(letters, relay).compile()), []

    async def advance():
        with anyio.CancelScope():
            got.append(await anext(body, None))

    for _ in range(4):
        async with anyio.create_task_group() as group:
            group.start_soon(advance)
    assert got == ["A", "B", "C", None]


async def test_closing_the_users_generator_from_another_task_ends_the_run():
    producer, before = Endless(), tasks()
    body = respond(line(producer.chunks, relay).compile())
    assert await anext(body) == "X"

    async def close():
        await body.aclose()

    async with anyio.create_task_group() as group:
        group.start_soon(close)
    await until(lambda: producer.closed and tasks() <= before)


async def test_a_failing_run_does_not_cancel_its_reader_between_reads():
    failed = anyio.Event()

    async def fragile(text: str) -> AsyncIterator[str]:
        yield text
        failed.set()
        raise KeyError(text)

    chunks = line(fragile).compile().stream("x")
    assert await anext(chunks) == "x"
    await failed.wait()
    await anyio.wait_all_tasks_blocked()
    with pytest.raises(KeyError):
        await anext(chunks)


# Errors mid-stream


def breaking(number, error, blocking=False):
    def plain(text: str) -> Iterator[str]:
        yield from map(str, range(number))
        raise error

    async def awaited(text: str) -> AsyncIterator[str]:
        for chunk in plain(text):
            yield chunk

    return plain if blocking else awaited


@pytest.mark.parametrize("number", [0, 1, 3, 200])
@pytest.mark.parametrize("blocking", [False, True], ids=["async", "blocking"])
@pytest.mark.parametrize("depth", [0, 2])
async def test_the_reader_gets_the_chunks_so_far_and_then_the_error(
    trigger, depth, blocking, number
):
    error, before = KeyError("lost"), tasks()
    source = nested(breaking(number, error, blocking), depth)
    app = line(source, relay, nested(relay, depth), trigger=trigger).compile()
    chunks, caught = await read_to_error(app.stream(""), KeyError)
    assert chunks == list(map(str, range(number)))
    assert caught is error
    assert len(error.__notes__) == 1
    assert "n0" in error.__notes__[0]
    await until(lambda: tasks() <= before)


async def test_a_slow_caller_still_gets_every_chunk_made_before_the_error(trigger):
    app = line(breaking(60, KeyError()), relay, trigger=trigger).compile()
    chunks = app.stream("")
    assert await anext(chunks) == "0"
    await anyio.sleep(0.7)
    assert (await read_to_error(chunks, KeyError))[0] == list(map(str, range(1, 60)))


async def test_an_error_mid_stream_does_not_wait_for_a_sibling(trigger):
    async def stuck(text: str) -> str:
        await anyio.sleep_forever()

    g = Graph[str, dict[str, str]](trigger=trigger)
    g.add_edge(START, g.add_node("write", breaking(2, KeyError())))
    g.add_edge(START, g.add_node("stuck", stuck))
    g.add_edge({"write": "write", "stuck": "stuck"}, END)
    await read_to_error(g.compile().stream(""), KeyError)


async def test_an_error_reaches_the_caller_while_a_reader_is_busy_elsewhere(trigger):
    async def stuck(chunks: AsyncIterator[str]) -> AsyncIterator[str]:
        yield await anext(chunks)
        await anyio.sleep_forever()

    app = line(breaking(2, KeyError()), stuck, trigger=trigger).compile()
    assert (await read_to_error(app.stream(""), KeyError))[0] == ["0"]


async def test_an_error_is_not_lost_when_nobody_reads_its_stream_any_more():
    raised = anyio.Event()

    async def fail(text: str) -> AsyncIterator[str]:
        yield text
        raised.set()
        raise KeyError(text)

    async def leave(chunks: AsyncIterator[str]) -> str:
        await raised.wait()
        return "left"

    with pytest.raises(KeyError):
        await line(nested(fail, 3), leave).compile().invoke("x")


async def test_a_broken_stream_never_looks_complete_to_its_reader(trigger):
    finished = []

    async def save(chunks: AsyncIterator[str]) -> str:
        try:
            finished.append(await read(chunks))
        except Exception:
            return "swallowed"
        return "saved"

    for reader in save, lambda text: finished.append(text) or text:
        with pytest.raises(KeyError):
            await line(breaking(3, KeyError()), reader, trigger=trigger).compile().invoke("")
    assert finished == []


async def test_a_reader_that_fails_closes_its_producer(trigger):
    producer = Endless()

    async def choke(chunks: AsyncIterator[str]) -> AsyncIterator[str]:
        yield await anext(chunks)
        raise KeyError

    app = line(producer.chunks, choke, trigger=trigger).compile()
    assert (await read_to_error(app.stream(""), KeyError))[0] == ["x"]
    assert producer.closed


@pytest.mark.parametrize("blocking", [False, True], ids=["async", "blocking"])
async def test_an_error_in_the_input_chunks_reaches_the_caller(trigger, blocking):
    app, source = line(relay, trigger=trigger).compile(), breaking(2, KeyError(), blocking)
    assert (await read_to_error(app.transform(source("")), KeyError))[0] == ["0", "1"]
    with pytest.raises(KeyError):
        await app.collect(source(""))


async def test_a_chunk_of_the_wrong_type_is_refused_where_it_comes(trigger):
    async def sloppy(text: str) -> AsyncIterator[Any]:
        for chunk in ["a", "b", 3, "d"]:
            yield chunk

    app = line(sloppy, relay, trigger=trigger).compile()
    chunks, error = await read_to_error(app.stream(""), RunError)
    assert (chunks, error.code) == (["a", "b"], "TYPE_MISMATCH")
    assert "n0" in str(error)


# Blocking generators


async def test_a_blocking_generator_leaves_the_loop_free_and_keeps_to_one_thread():
    gate, threads = threading.Event(), set()

    def blocking(text: str) -> Iterator[str]:
        for word in ["early", "late"]:
            threads.add(threading.get_ident())
            yield word
            assert gate.wait(30)

    async with line(blocking).compile().stream("") as chunks:
        assert await anext(chunks) == "early"
        gate.set()
        assert await read(chunks) == ["late"]
    assert len(threads) == 1
    assert threading.get_ident() not in threads


async def test_a_blocking_generator_is_closed_when_its_reader_stops():
    producer = Endless()
    assert await line(producer.blocking, first).compile().invoke("") == "x"
    await until(lambda: producer.closed)


async def test_a_stuck_generator_is_abandoned_and_closed_once_it_moves():
    is_stuck, gate, closed = threading.Event(), threading.Event(), threading.Event()

    def stuck(text: str) -> Iterator[str]:
        try:
            yield "early"
            is_stuck.set()
            gate.wait(30)
            while True:
                yield "late"
        finally:
            closed.set()

    async with line(stuck).compile().stream("") as chunks:
        await anext(chunks)
        await until(is_stuck.is_set)
    assert not closed.is_set()
    gate.set()
    await until(closed.is_set)


async def test_stalled_generators_do_not_use_up_the_threads():
    app = line(Endless().blocking).compile()
    streams = [app.stream("") for _ in range(50)]
    for chunks in streams:
        await anext(chunks)
    assert await line(lambda text: text).compile().invoke("free") == "free"
    for chunks in streams:
        await chunks.aclose()


async def test_a_plain_function_that_returns_a_lazy_iterator_is_read_off_the_loop():
    def lazy(text: str) -> Iterator[int]:
        return (threading.get_ident() for _ in text)

    threads = await read(line(lazy, gives=int).compile().stream("abc"))
    assert len(threads) == 3
    assert threading.get_ident() not in threads


# Joins


class Answer(TypedDict):
    sources: list[str]
    answer: str


async def retrieve(question: str) -> list[str]:
    return ["a.md", "b.md"]


def answering(model, gives, trigger):
    g = Graph[str, gives](trigger=trigger)
    g.add_edges(START, g.add_node("retrieve", retrieve), g.add_node("model", model, input=START))
    g.add_edge({"answer": "model", "sources": "retrieve"}, END)
    return g.compile()


@pytest.mark.parametrize("gives", [Answer, dict[str, Any]])
async def test_a_dict_join_gives_the_sources_first_and_then_each_token(trigger, gives):
    model = Gated()
    app = answering(model, gives, trigger)
    async with app.stream("") as chunks:
        assert await anext(chunks) == {"sources": ["a.md", "b.md"]}
        assert await anext(chunks) == {"answer": "early"}
        model.gate.set()
        assert await read(chunks) == [{"answer": "late"}]
    assert await app.invoke("") == {"sources": ["a.md", "b.md"], "answer": "earlylate"}


async def test_a_dict_join_gives_a_piece_even_for_a_stream_without_chunks(trigger):
    pieces = await read(answering(letters, Answer, trigger).stream(""))
    assert pieces == [{"sources": ["a.md", "b.md"]}, {"answer": ""}]


async def test_a_dict_join_gives_the_pieces_of_two_streams_as_they_come(trigger):
    one, two, g = Gated(), Gated(), Graph[str, dict[str, str]](trigger=trigger)
    g.add_edge(START, g.add_node("one", one))
    g.add_edge(START, g.add_node("two", two))
    g.add_edge({"one": "one", "two": "two"}, END)
    async with g.compile().stream("") as chunks:
        assert await anext(chunks) | await anext(chunks) == {"one": "early", "two": "early"}
        two.gate.set()
        assert await anext(chunks) == {"two": "late"}
        one.gate.set()
        assert await read(chunks) == [{"one": "late"}]


async def test_a_nested_dict_join_gives_nested_pieces():
    wf = Workflow[str, dict[str, dict[str, str]]]()
    wf.set_output({"outer": {"inner": wf.add_node("letters", letters, input=START)}})
    pieces = await read(wf.compile().stream("ab"))
    assert pieces == [{"outer": {"inner": "a"}}, {"outer": {"inner": "b"}}]


async def test_a_join_into_a_dataclass_or_a_list_waits_for_whole_values(trigger):
    @dataclass
    class Reply:
        sources: list[str]
        answer: str

    replies = await read(answering(letters, Reply, trigger).stream("abc"))
    assert replies == [Reply(["a.md", "b.md"], "abc")]
    g = Graph[str, list[str]](trigger=trigger)
    g.add_edge(START, g.add_node("letters", letters))
    g.add_edge([START, "letters"], END)
    assert await read(g.compile().stream("abc")) == [["abc", "abc"]]


# Chunks that do not join


async def numbers(text: str) -> AsyncIterator[int]:
    for number in range(len(text)):
        yield number


async def test_chunks_that_do_not_join_may_feed_end_where_only_a_value_fails(trigger):
    app = line(numbers, trigger=trigger, gives=int).compile()
    assert await read(app.stream("abc")) == await read(app.transform("abc")) == [0, 1, 2]
    assert await app.invoke("a") == 0
    for call, text in [(app.invoke, "abc"), (app.collect, "abc"), (app.invoke, "")]:
        with pytest.raises(RunError) as caught:
            await call(text)
        assert caught.value.code == "NO_CONCAT"


async def test_a_registered_class_joins_for_a_value_taker():
    @dataclass
    class Sum:
        total: int

    async def parts(text: str) -> AsyncIterator[Sum]:
        for digit in text:
            yield Sum(int(digit))

    async def show(whole: Sum) -> str:
        return str(whole.total)

    with pytest.raises(CompileError) as caught:
        line(parts, show).compile()
    assert caught.value.codes == {"NO_CONCAT"}
    register_concat(Sum, lambda chunks: Sum(sum(chunk.total for chunk in chunks)))
    assert await line(parts, show).compile().invoke("123") == "6"


async def test_reads_that_time_out_leave_nothing_behind_and_spare_other_readers():
    go, sizes = anyio.Event(), []

    async def late(text: str) -> AsyncIterator[str]:
        await go.wait()
        yield text

    async def impatient(chunks: AsyncIterator[str]) -> str:
        for _ in range(2):
            for _ in range(300):
                with anyio.move_on_after(0):
                    await anext(chunks)
            gc.collect()
            sizes.append(len(gc.get_objects()))
        go.set()
        return await patient(chunks)

    async def patient(chunks: AsyncIterator[str]) -> str:
        return "".join([chunk async for chunk in chunks])

    app = Chain[str]().then(late).parallel({"a": impatient, "b": patient}).compile()
    assert await app.invoke("x") == {"a": "x", "b": "x"}
    assert sizes[1] - sizes[0] < 150


@pytest.mark.parametrize("anyio_backend", ["asyncio"])
async def test_a_chunk_that_is_waited_for_needs_no_event(anyio_backend, monkeypatch):
    async def slow(text: str) -> AsyncIterator[str]:
        for letter in text:
            await anyio.sleep(0)
            yield letter

    async def upper(chunks: AsyncIterator[str]) -> AsyncIterator[str]:
        async for chunk in chunks:
            yield chunk.upper()

    made, event = count(), anyio.Event
    monkeypatch.setattr(anyio, "Event", lambda: (next(made), event())[1])
    app = line(slow, upper, upper).compile()
    assert [chunk async for chunk in app.stream("a" * 200)] == ["A"] * 200
    assert next(made) < 10
