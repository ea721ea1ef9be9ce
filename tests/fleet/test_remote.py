"""`remote` and `worker` in one process, on a real Temporal server and a real database."""

import asyncio
import operator
import random
from collections import Counter
from contextlib import asynccontextmanager
from dataclasses import dataclass
from typing import Annotated, TypedDict

import anyio
import pytest
from temporalio.client import Client

import local_cluster
from edgewise.components import Meter, RateLimit, ScriptedChat
from edgewise.compose import (
    END,
    START,
    Chain,
    CompileError,
    Context,
    Interrupted,
    NodeFinished,
    Resume,
    Retry,
    RunError,
    StateGraph,
    at,
    each,
    runnable,
)
from edgewise.compose.checkpoint import MemoryCheckpointer, PostgresCheckpointer
from edgewise.evals import Case, equals, evaluate
from edgewise.fleet import RemoteError, remote, worker


@pytest.fixture
def served(client, queue, store):
    @asynccontextmanager
    async def serve(node, types=(), **settings):
        app = runnable(node, checkpointer=store, types=types)
        async with worker(client, {"app": app}, queue=queue, **settings):
            yield remote(client, app, name="app", queue=queue)

    return serve


@dataclass
class Order:
    item: str
    count: int


async def double(n: int) -> int:
    return 2 * n


def price(item: str, count: int) -> Order:
    return Order(item.upper(), count)


def ask(text: str, ctx: Context) -> str:
    return f"{text}:{ctx.interrupt(text, expect=int)}"


async def until(condition):
    with anyio.fail_after(30):
        while not await condition():
            await anyio.sleep(0.02)


async def pause(call):
    with pytest.raises(Interrupted) as caught:
        await call
    return caught.value


async def test_every_call_works_and_no_thread_is_left(served):
    async with served(Chain[int]().then(double).then(double)) as app:
        assert (app.input_type, app.output_type) == (int, int)
        assert await app.invoke(1) == await app.collect([1]) == 4
        assert [chunk async for chunk in app.stream(2)] == [8]
        assert await app.batch(range(20)) == [4 * n for n in range(20)]
        assert await anyio.to_thread.run_sync(app.sync.invoke, 3) == 12
        last = [event async for event in app.events(5)][-1]
        assert (type(last), last.output) == (NodeFinished, 20)
        with pytest.raises(RunError, match=r"TYPE_MISMATCH.*str"):
            await app.invoke("1")
        assert await app.threads.list() == []


async def test_it_is_a_node_of_the_same_types(served):
    async with served(price) as app:
        assert await app.invoke({"item": "tea", "count": 2}) == Order("TEA", 2)
        outer = Chain[int]().parallel({"item": lambda n: "tea", "count": double}).then(app)
        assert await outer.compile().invoke(2) == Order("TEA", 4)
        with pytest.raises(CompileError, match="TYPE_MISMATCH"):
            Chain[int]().parallel({"item": double, "count": double}).then(app).compile()


async def test_ten_megabytes_go_each_way(served):
    def reverse(text: str) -> str:
        return text[::-1]

    text = random.Random(0).randbytes(5_000_000).hex()
    async with served(reverse) as app:
        assert await app.invoke(text) == text[::-1]


class Chat(TypedDict):
    said: Annotated[list[str], operator.add]
    scratch: str


async def test_a_thread_remembers_its_conversation(served):
    def reply(state: Chat) -> dict:
        noise = random.Random(len(state["said"])).randbytes(4000).hex()  # so that the log restarts
        return {"said": [f"#{len(state['said'])}"], "scratch": noise}

    graph = StateGraph[Chat]()
    graph.add_edges(START, graph.add_node("reply", reply), END)
    async with served(graph) as app:
        for turn in range(14):
            state = await app.invoke({"said": [f"q{turn}"]}, thread_id="a/\0é")
        assert state["said"] == [said for n in range(14) for said in (f"q{n}", f"#{2 * n + 1}")]
        assert (await app.threads.get("a/\0é")).state == state


async def test_pauses_behave_as_they_do_in_one_process(served):
    both = Chain[str]().parallel({"a": ask, "b": ask}).then(lambda x: x, interrupt_before=True)
    async with served(both) as app:
        paused = await pause(app.invoke("n?"))
        here, (a, b) = {"thread_id": paused.thread_id}, paused.interrupts
        assert [(each.path, each.payload) for each in (a, b)] == [(("a",), "n?"), (("b",), "n?")]
        for given, code in (Resume(1), "BAD_ANSWER"), ("new", "THREAD_PAUSED"):
            with pytest.raises(RunError, match=code):
                await app.invoke(given, **here)
        assert (await pause(app.invoke(Resume(answers={a.id: 1}), **here))).interrupts == [b]
        assert not (await pause(app.invoke(Resume(2), **here))).interrupts[0].takes_answer
        assert await app.invoke(Resume(), **here) == {"a": "n?:1", "b": "n?:2"}
        for settings in here, {}:  # a thread whose id was made for it is gone
            with pytest.raises(RunError, match="UNKNOWN_THREAD"):
                await app.invoke(Resume(), **settings)


async def test_as_a_node_its_questions_become_the_outer_graphs(served):
    ran = Counter()

    def order(text: str, ctx: Context) -> Order:
        return ctx.interrupt(Order(text, 0), expect=Order)

    def count(text: str) -> str:
        ran[text] += 1
        return text

    async with served(Chain[str]().then(count).then(ask).then(order)) as app:
        outer = Chain[str]().then(app, name="far").compile(checkpointer=MemoryCheckpointer())
        [first] = (await pause(outer.invoke("tea", thread_id="t"))).interrupts
        assert (first.path, first.payload, first.expect) == (("far", "ask"), "tea", "int")
        with pytest.raises(RunError, match="inside a remote graph"):
            await outer.threads.fork("t")
        [second] = (await pause(outer.invoke(Resume(3), thread_id="t"))).interrupts
        assert (second.path, second.payload) == (("far", "order"), Order("tea:3", 0))
        with pytest.raises(RunError, match=r"BAD_ANSWER.*Order"):
            await outer.invoke(Resume("no order"), thread_id="t")
        assert (await outer.threads.get("t")).interrupts == [second]
        assert await outer.invoke(Resume(Order("tea", 1)), thread_id="t") == Order("tea", 1)
        assert (ran, await app.threads.list()) == ({"tea": 1}, [])


def flaky(ran):
    def before(n: int) -> int:
        ran["before"] += 1
        return n

    def divide(n: int) -> float:
        ran["divide"] += 1
        return n / (ran["divide"] - 1)

    return Chain[int]().then(before).then(Chain[int]().then(divide), name="inner")


@pytest.mark.parametrize("error", [ValueError("no"), RunError("BAD_OPTION", "no")])
@pytest.mark.parametrize("is_node", [False, True])
async def test_a_failure_names_the_thread_that_it_leaves(served, error, is_node):
    async def fail(n: int) -> int:
        raise error

    async with served(fail) as app:
        with pytest.raises(RunError) as caught:
            await (Chain[int]().then(app).compile() if is_node else app).invoke(1)
        [thread] = await app.threads.search()
        assert thread.id in "".join(caught.value.__notes__)


async def test_a_failure_reaches_the_caller_once_and_a_resume_goes_on(served):
    async with served(flaky(ran := Counter())) as app:
        with pytest.raises(RemoteError) as caught:
            await app.invoke(6, thread_id="t")
        error = caught.value
        assert (error.type_name, error.message) == ("ZeroDivisionError", "division by zero")
        assert (error.path, ran) == (("inner", "divide"), {"before": 1, "divide": 1})
        assert (await app.threads.get("t")).status == "failed"
        assert (await app.invoke(Resume(), thread_id="t"), ran["before"]) == (6, 1)


async def test_a_retry_in_a_stored_graph_goes_on_from_the_node_that_failed(served):
    async with served(flaky(ran := Counter())) as app:
        outer = Chain[int]().then(app, retry=Retry(delay=0))
        assert await outer.compile(checkpointer=MemoryCheckpointer()).invoke(6) == 6
    assert ran == {"before": 1, "divide": 2}


def waiting(seen, gate):
    async def wait(n: int) -> int:
        seen.append("started")
        try:
            await gate.wait()
        except asyncio.CancelledError:
            seen.append("cancelled")
            raise
        return n

    return wait


async def test_cancelling_the_caller_cancels_the_run(served):
    seen, gate = [], asyncio.Event()
    async with served(waiting(seen, gate)) as app:
        call = asyncio.create_task(app.invoke(1, thread_id="t"))
        await until(lambda: asyncio.sleep(0, seen))
        with pytest.raises(RunError, match="THREAD_BUSY"):
            await app.invoke(2, thread_id="t")
        call.cancel()
        with pytest.raises(asyncio.CancelledError):
            await call
        assert seen == ["started", "cancelled"]
        assert (await app.threads.get("t")).status == "cancelled"
        gate.set()
        assert await app.invoke(Resume(), thread_id="t") == 1


async def test_a_queued_run_counts_as_running_and_once_cancelled_never_starts(client, queue, store):
    seen, gate = [], asyncio.Event()
    app = runnable(waiting(seen, gate), checkpointer=store)
    far = remote(client, app, queue=queue)
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(lambda: far.invoke(1, thread_id="t"))
        await until(far.threads.list)
        await anyio.sleep(0.2)
        assert (await far.threads.get("t")).status == "running"
        for intruder in far.invoke(2, thread_id="t"), app.invoke(2, thread_id="t"):
            with pytest.raises(RunError, match="THREAD_BUSY"):
                await intruder
        tasks.cancel_scope.cancel()
    gate.set()
    async with worker(client, {app.name: app}, queue=queue):
        assert (await far.invoke(2), seen) == (2, ["started"])
    assert (await far.threads.get("t")).status == "cancelled"


async def test_a_second_caller_can_wait_for_a_run_and_an_operator_can_stop_it(served, client):
    seen, gate = [], asyncio.Event()
    async with served(waiting(seen, gate)) as app:
        calls = [asyncio.create_task(app.invoke(1, thread_id="t"))]
        await until(lambda: asyncio.sleep(0, seen))
        calls.append(asyncio.create_task(app.invoke(Resume(), thread_id="t")))
        with pytest.raises(TimeoutError):  # which cancels only its own waiting
            await asyncio.wait_for(app.invoke(Resume(), thread_id="t"), 2)
        gate.set()
        assert (await asyncio.gather(*calls), seen) == ([1, 1], ["started"])

        gate.clear()
        call = asyncio.create_task(app.invoke(2, thread_id="t"))
        await until(lambda: asyncio.sleep(0, seen[1:]))
        while not call.done():
            async for run in client.list_workflows("ExecutionStatus = 'Running'"):
                await client.get_workflow_handle(run.id).cancel()
            await asyncio.wait([call], timeout=0.5)
        with pytest.raises(RunError, match=r"RUN_STOPPED.*Resume\(\)"):
            await call


@dataclass
class Tenant:
    name: str


async def test_options_travel_if_they_can_be_stored_and_are_never_dropped(served):
    def greet(n: int, ctx: Context) -> str:
        return f"{ctx.option(Tenant).name} {ctx.option(random.Random).random() < 1}"

    async with served(greet, [Tenant], options=[Tenant("nobody"), random.Random()]) as app:
        assert await app.invoke(1) == "nobody True"
        assert await app.invoke(1, options=[Tenant("acme")]) == "acme True"
        outer = Chain[int]().then(double).then(app).compile()
        assert await outer.invoke(1, options=[Tenant("b"), at("double", object())]) == "b True"
        with pytest.raises(RunError, match=r"NOT_SERIALIZABLE.*worker\(options="):
            await outer.invoke(1, options=[Order("undeclared", 1)])
        with pytest.raises(RunError, match="state= does not travel"):
            await app.invoke(1, state=3)


async def test_a_meter_counts_on_a_worker_and_does_not_travel(served):
    async def greet(n: int) -> str:
        return (await ScriptedChat("Hi").invoke("Hi")).text

    async with served(greet, options=[meter := Meter(max_calls=1), RateLimit(9)]) as app:
        assert (await app.invoke(1), meter.calls) == ("Hi", 1)
        with pytest.raises(RunError, match="BUDGET_EXCEEDED"):
            await app.invoke(1)
        for option in Meter(), RateLimit(9):
            with pytest.raises(RunError, match=r"NOT_SERIALIZABLE.*a meter.*worker\(options="):
                await app.invoke(1, options=[option])


async def test_a_resume_brings_the_callers_options_again_but_not_the_workers(served):
    def greet(text: str, ctx: Context) -> str:
        return ctx.option(Tenant).name

    chain = Chain[str]().then(ask).then(greet)
    async with served(chain, [Tenant], options=[Tenant("anyone"), random.Random()]) as app:
        await pause(app.invoke("x", thread_id="t", options=[Tenant("acme")]))
        with pytest.raises(RunError, match=r"drop_options=\[Tenant\]"):
            await app.invoke(Resume(1), thread_id="t")
        assert await app.invoke(Resume(1), thread_id="t", options=[Tenant("acme")]) == "acme"


async def test_a_call_that_cannot_be_served_says_why_and_its_run_is_kept(
    client, queue, store, postgres
):
    app = Chain[int](name="twice").then(double).compile(checkpointer=store)
    longer = Chain[int]().then(double).then(double).compile(checkpointer=store)
    absent = await Client.connect(f"127.0.0.1:{local_cluster.free_port()}", lazy=True)
    with PostgresCheckpointer(postgres.new_database()) as other:
        elsewhere = Chain[int]().then(double).compile(checkpointer=other)
        graphs = {"twice": app, "longer": longer, "elsewhere": elsewhere}
        async with worker(client, graphs, queue=queue):
            for through, name, said in [
                (client, "twise", "UNKNOWN_GRAPH.*did you mean 'twice'"),
                (client, "longer", "GRAPH_CHANGED.*another version of 'longer'"),
                (client, "elsewhere", "UNKNOWN_THREAD.*another database"),
                (absent, "twice", "FLEET_UNAVAILABLE.*127.0.0.1"),
            ]:
                with pytest.raises(RunError, match=rf"{said}.*Resume\(\), thread_id='{name}'"):
                    await remote(through, app, name=name, queue=queue).invoke(4, thread_id=name)
                assert await remote(client, app, queue=queue).invoke(Resume(), thread_id=name) == 8


async def test_misuse_is_named(client, store):
    chain = Chain[int]().then(double)
    for app, said in [
        (chain, "takes a compiled graph"),
        (chain.compile(), "PostgresCheckpointer"),
        (chain.compile(checkpointer=MemoryCheckpointer()), "PostgresCheckpointer"),
    ]:
        for use in lambda app: remote(client, app), lambda app: worker(client, {"app": app}):
            with pytest.raises(RunError, match=said):
                use(app)
    app = chain.compile(checkpointer=store)
    with pytest.raises(RunError, match="by name"):
        worker(client, [app])
    with pytest.raises(RunError, match="not trio"):
        await anyio.to_thread.run_sync(
            lambda: anyio.run(remote(client, app).invoke, 1, backend="trio")
        )


async def test_a_caller_that_loses_temporal_is_told_and_loses_no_run(temporal, queue, store):
    seen, gate = [], asyncio.Event()
    app = runnable(waiting(seen, gate), checkpointer=store)
    with local_cluster.temporal() as doomed:
        call = asyncio.create_task(
            remote(await Client.connect(doomed), app).invoke(1, thread_id="t")
        )
        await until(app.threads.list)
        await anyio.sleep(1)
    with pytest.raises(RunError, match=rf"FLEET_UNAVAILABLE: Temporal at {doomed}.*Resume\(\)"):
        await call
    gate.set()
    async with worker(client := await Client.connect(temporal), {app.name: app}, queue=queue):
        assert await remote(client, app, queue=queue).invoke(Resume(), thread_id="t") == 1


async def test_a_queue_without_workers_is_pointed_out(client, queue, store, caplog):
    app = runnable(double, checkpointer=store)
    call = asyncio.create_task(remote(client, app, queue=queue).invoke(1))
    await until(lambda: asyncio.sleep(0, f"no worker serves the queue {queue!r}" in caplog.text))
    async with worker(client, {"double": app}, queue=queue):
        assert await call == 2


async def test_a_cancel_at_any_moment_leaves_no_thread_running(client, queue, store):
    app = remote(client, runnable(double, checkpointer=store), queue=queue)
    for moment in range(20):
        call = asyncio.create_task(app.invoke(1, thread_id=str(moment)))
        await anyio.sleep(moment / 1000)
        call.cancel()
        await asyncio.wait([call])
    assert {(await app.threads.get(id)).status for id in await app.threads.list()} == {"cancelled"}


async def test_a_finished_run_outlives_the_outer_graphs_failure_to_store_it(served):
    class Failing(MemoryCheckpointer):
        failures = 1

        def append(self, thread_id, owner, entry, row):
            if ran and self.failures:
                self.failures -= 1
                raise RunError("CHECKPOINT_FAILED", "the disk is full")
            super().append(thread_id, owner, entry, row)

    ran = []
    async with served(lambda n: ran.append(n) or 2 * n) as app:
        outer = Chain[int]().then(app).compile(checkpointer=Failing())
        with pytest.raises(RunError, match="disk is full"):
            await outer.invoke(2, thread_id="t")
        assert (await outer.invoke(Resume(), thread_id="t"), ran) == (4, [2])
        assert await app.threads.list() == []


async def test_the_questions_of_many_remote_runs_come_in_order(served):
    async with served(ask) as app:
        outer = runnable(each(app), checkpointer=MemoryCheckpointer())
        paused = await pause(outer.invoke(list("abcdef")))
    assert [asked.payload for asked in paused.interrupts] == list("abcdef")


async def test_a_worker_may_call_another_queue_and_keeps_its_options(served, client, queue, store):
    def inner(n: int, ctx: Context) -> float:
        return len(ctx.options(Tenant)) / n

    app = runnable(inner, checkpointer=store, types=[Tenant])
    async with worker(client, {"inner": app}, queue=f"{queue}-2"):
        far = remote(client, app, queue=f"{queue}-2")
        async with served(Chain[int]().then(far), options=[Tenant("secret")]) as outer:
            assert await outer.invoke(1) == 0
            with pytest.raises(RemoteError) as caught:
                await outer.invoke(0)
            assert (caught.value.type_name, caught.value.path) == ("ZeroDivisionError", ("inner",))
    async with served(Chain[int]().then(remote(client, app, queue=queue))) as outer:
        with pytest.raises(RunError, match="may deadlock"):
            await outer.invoke(1)


async def test_a_remote_state_is_not_taken_for_changes(client, store):
    inner, outer = StateGraph[Chat](), StateGraph[Chat]()
    inner.add_edges(START, inner.add_node("reply", lambda state: {"said": ["hi"]}), END)
    far = remote(client, inner.compile(checkpointer=store))
    outer.add_edges(START, outer.add_node("far", far), END)
    with pytest.raises(CompileError, match="cannot hand back its changes"):
        outer.compile()


async def test_a_remote_graph_can_be_evaluated(served):
    async with served(double) as app:
        report = await evaluate(app, [Case(2, 4)], {"correct": equals})
        assert [(result.error, result.output) for result in report.results] == [(None, 4)]
        assert await app.threads.list() == []
