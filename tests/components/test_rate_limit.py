"""`RateLimit`, on clocks that jump ahead whenever every task is waiting."""

import asyncio
import random
import threading
from collections.abc import AsyncIterator
from concurrent.futures import ThreadPoolExecutor
from functools import wraps

import anyio
import pytest
import trio.testing

from edgewise.components import (
    Document,
    Message,
    Meter,
    OpenAIEmbedder,
    RateLimit,
    ReActAgent,
    ScriptedChat,
    SqliteIndex,
)
from edgewise.compose import Chain, Interrupted, Resume, RunError, runnable
from edgewise.compose.checkpoint import MemoryCheckpointer
from metered_desk import Own, ask, calling, desk, said


class JumpingLoop(asyncio.SelectorEventLoop):
    def __init__(self):
        super().__init__()
        self.now, select = 0.0, self._selector.select

        def jump(timeout):
            if events := select(None if timeout is None else 0):
                return events
            self.now += timeout or 0
            return []

        self._selector.select = jump

    def time(self):
        return self.now


def virtual(test):
    """Run an async test on both backends. One that deadlocks runs out of virtual time."""

    async def bounded(**arguments):
        with anyio.fail_after(1e6):
            await test(**arguments)

    @wraps(test)
    def run(**arguments):
        clock = trio.testing.MockClock(autojump_threshold=0)
        for backend, options in (
            ("asyncio", {"loop_factory": JumpingLoop}),
            ("trio", {"clock": clock}),
        ):
            anyio.run(lambda: bounded(**arguments), backend=backend, backend_options=options)

    return run


class Slow(Own):
    """Takes as many seconds as its message says, and notes when each call began."""

    def __init__(self):
        self.starts, self.asked, self.now, self.most = [], [], 0, 0

    async def invoke(self, messages: str) -> Message:
        self.starts.append(round(anyio.current_time(), 3))
        self.asked.append(messages)
        self.now += 1
        self.most = max(self.most, self.now)
        try:
            await anyio.sleep(float(messages))
        finally:
            self.now -= 1
        return said("Hi")


async def call_at(moment, model, seconds, options, patience=None):
    await anyio.sleep(moment)
    with anyio.move_on_after(patience):
        await runnable(model).invoke(str(seconds), options=options)


@virtual
async def test_runs_share_any_minute_and_go_in_order():
    model, limit = Slow(), RateLimit(per_minute=2)
    async with anyio.create_task_group() as group:
        for number, moment in enumerate([0, 50, 51, 52, 53]):
            group.start_soon(call_at, moment, model, number, [limit])
    assert (model.starts, model.asked) == ([0, 50, 60, 110, 120], list("01234"))


@virtual
async def test_a_cancelled_call_frees_its_place_and_a_cancelled_wait_costs_nothing():
    model, limit = Slow(), RateLimit(per_minute=2, concurrent=1)
    async with anyio.create_task_group() as group:
        group.start_soon(call_at, 0, model, 99, [limit], 10)
        group.start_soon(call_at, 1, model, 1, [limit], 3)
        group.start_soon(call_at, 2, model, 2, [limit])
    assert (model.starts, model.asked) == ([0, 10], ["99", "2"])


@pytest.mark.parametrize("seed", range(10))
@virtual
async def test_several_limits_all_hold_whatever_is_cancelled(seed):
    rng = random.Random(seed)
    rates, widths = [rng.randint(1, 6) for _ in "ab"], [rng.randint(1, 3) for _ in "ab"]
    model, limits = Slow(), list(map(RateLimit, rates, widths))
    async with anyio.create_task_group() as group:
        for _ in range(25):
            timing = rng.uniform(0, 200), model, rng.uniform(0, 40)
            group.start_soon(call_at, *timing, rng.sample(limits, 2), rng.choice([None, None, 30]))
    assert model.most <= min(widths)
    gaps = [b - a for a, b in zip(model.starts, model.starts[min(rates) :], strict=False)]
    assert min(gaps) > 59.99
    await anyio.sleep(60)  # Nothing has leaked: a full burst goes at once.
    burst = min(*rates, *widths)
    await runnable(model).batch(["1"] * burst, options=limits)
    assert len(set(model.starts[-burst:])) == 1


@virtual
async def test_waiting_counts_against_the_timeouts_around_a_model_but_not_its_own():
    model, limit = Slow(), RateLimit(per_minute=1)
    own = Chain[str]().then(model, timeout=5).compile()
    await own.batch(["4", "4"], options=[limit])
    assert model.starts == [0, 60]
    with pytest.raises(TimeoutError):
        await own.invoke("6", options=[limit])
    with pytest.raises(TimeoutError):
        await Chain[str]().then(own, timeout=30).compile().invoke("0", options=[limit])
    assert len(model.starts) == 3


@virtual
async def test_the_budget_is_checked_after_the_wait():
    model, options = Slow(), [Meter(max_tokens=10), RateLimit(concurrent=1)]
    with pytest.raises(RunError, match="BUDGET_EXCEEDED"):
        await runnable(model).batch(["1"] * 5, options=options)
    assert len(model.starts) == 1


@virtual
async def test_agents_in_tools_need_only_one_place():
    helper = ReActAgent(ScriptedChat("Hi"), name="helper")
    model = ScriptedChat([calling("helper", '{"input": "Hi"}'), "Done."])
    reply = await ReActAgent(model, [helper]).invoke("Go", options=[RateLimit(2, 1)])
    assert (reply.text, round(anyio.current_time())) == ("Done.", 60)


@virtual
async def test_a_model_that_calls_others_gives_them_its_turn():
    inner = Slow()

    class Voter(Own):
        async def invoke(self, messages: str) -> Message:
            return (await runnable(inner).batch([messages] * 2))[0]

    await runnable(Voter()).batch(["1", "1"], options=[RateLimit(per_minute=4, concurrent=1)])
    assert inner.starts == [0, 1, 2, 3]


@pytest.mark.parametrize("how", ["stream", "events"])
@virtual
async def test_the_reader_of_a_long_stream_may_call_a_model(how):
    model, limit = ScriptedChat(lambda _: "word " * 200), RateLimit(concurrent=1)
    app, seen = Chain[str]().then(model).compile(), 0
    async for _ in getattr(app, how)("Hi", options=[limit]):
        if (seen := seen + 1) == 5:
            await model.invoke("Hi", options=[limit])
    assert len(model.calls) == 2


@virtual
async def test_a_model_that_is_fed_by_a_stream_waits_for_it_without_a_place():
    model = ScriptedChat(lambda _: "Hi")

    async def slowly(text: str) -> AsyncIterator[str]:
        yield text
        await anyio.sleep(1)
        yield (await model.invoke(text)).text

    app = Chain[str]().then(slowly).then(model).compile()
    assert [c.text async for c in app.stream("Oh", options=[RateLimit(concurrent=1)])] == ["Hi"]


@virtual
async def test_a_stream_that_is_left_frees_its_place():
    class Endless(Own):
        async def stream(self, messages: str) -> AsyncIterator[Message]:
            yield Message.assistant("Hello")
            await anyio.sleep_forever()

    model, limit = runnable(Endless()), RateLimit(concurrent=1)
    async for _ in model.stream([], options=[limit]):
        break
    assert await model.invoke([], options=[limit])


@pytest.mark.parametrize("nested", [False, True])
async def test_a_paused_run_holds_no_place_and_a_replay_takes_no_turn(nested):
    app, limit = desk(lambda _: None, nested, MemoryCheckpointer()), RateLimit(5, 1)
    with pytest.raises(Interrupted):
        await app.invoke(ask(), thread_id="t", options=[limit])
    with anyio.fail_after(50):  # A sixth turn would take a minute.
        await ScriptedChat("Hi").invoke("Hi", options=[limit])
        await app.invoke(Resume(True), thread_id="t", options=[limit])


def test_event_loops_on_several_threads_share_a_limit():
    limit, inside, done = RateLimit(concurrent=2), threading.Semaphore(2), []

    class Guarded(Own):
        async def invoke(self, messages: str) -> Message:
            assert inside.acquire(blocking=False)
            await anyio.sleep(0.001)
            inside.release()
            done.append(messages)
            return said("Hi")

    def work(backend):
        anyio.run(lambda: runnable(Guarded()).batch(["Hi"] * 15, options=[limit]), backend=backend)

    with ThreadPoolExecutor() as pool:
        list(pool.map(work, ["asyncio", "trio"] * 2))
    assert len(done) == 60


def test_event_loops_agree_on_the_minute():
    model, limit = Slow(), RateLimit(per_minute=1)
    anyio.run(call_at, 0, model, 0, [limit], backend="trio")
    anyio.run(call_at, 0, model, 0, [limit], backend_options={"loop_factory": JumpingLoop})
    assert 1 < model.starts[1] <= 60


async def test_each_request_of_an_embedder_takes_a_turn(stand_in):
    stand_in.answer({"data": [{"embedding": [1.0]}]})
    embedder, limit = OpenAIEmbedder("m", base_url=stand_in.url, batch_size=1), RateLimit(2)
    await embedder.invoke(["a", "b"], options=[limit])
    with anyio.move_on_after(0.05):
        await embedder.invoke(["c"], options=[limit])
    assert len(stand_in.requests) == 2


async def test_an_index_waits_for_a_users_own_embedder():
    seen = []

    class Mine:
        model = "mine"

        async def invoke(self, texts):
            seen.extend(texts)
            return [[1.0]] * len(texts)

    with SqliteIndex(embedder=Mine()) as index:
        await index.add([Document(text="owls")])
        limit = RateLimit(per_minute=1)
        await index.retriever().invoke("first", options=[limit])
        with anyio.move_on_after(0.05):
            await index.retriever().invoke("second", options=[limit])
    assert seen == ["owls", "first"]


@pytest.mark.parametrize("limit", [0, 1.5, True, "3"])
@pytest.mark.parametrize("name", ["per_minute", "concurrent"])
def test_a_bad_limit_is_refused(name, limit):
    with pytest.raises(ValueError, match=name):
        RateLimit(**{name: limit})
