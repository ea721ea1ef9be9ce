"""`Meter`: what it counts, and that nothing gets round its limits."""

import json
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import anyio
import pytest

import metered_desk
from edgewise.components import (
    Message,
    Meter,
    ReActAgent,
    ScriptedChat,
    ToolError,
    Usage,
    summarize,
)
from edgewise.compose import Chain, Interrupted, Resume, Retry, RunError, at, runnable
from edgewise.compose.checkpoint import MemoryCheckpointer
from metered_desk import Own, ask, calling, desk, said


def over_budget():
    return pytest.raises(RunError, match="BUDGET_EXCEEDED")


async def test_it_counts_at_any_depth_and_by_model():
    rater = ScriptedChat([said("many"), said("3")]).structured(int)

    async def rate() -> int:
        return await rater.invoke("How many?")

    helper = ReActAgent(Own(), name="helper")
    asks = calling("rate", "{}"), calling("helper", '{"input": "Hi"}'), said("Done.")
    meter = Meter()
    await ReActAgent(ScriptedChat(asks), [rate, helper]).invoke("Go", options=[meter, meter])
    assert (meter.calls, meter.estimated_tokens) == (6, 0)
    assert meter.usage == Usage(input_tokens=42, output_tokens=18)
    assert {name: u.total_tokens for name, u in meter.by_model.items()} == {
        "scripted": 50,
        "Own": 10,
    }


@pytest.mark.parametrize("streams", [False, True])
@pytest.mark.parametrize(
    "use",
    [
        runnable,
        ReActAgent,
        lambda model: Chain[list[Message]]().then(model).compile(),
        lambda model: Chain[list[Message]]().then(runnable(model)).compile(),
    ],
)
async def test_a_users_own_model_is_counted_and_stopped(use, streams):
    model, meter = Own(), Meter(max_tokens=11)
    app = use(model)

    async def call():
        if streams:
            return [chunk async for chunk in app.stream([Message.user("Hi")], options=[meter])]
        return await app.invoke([Message.user("Hi")], options=[meter])

    await call()
    await call()
    with pytest.raises(RunError, match=r"20 of max_tokens=11, so the model 'Own' was not called"):
        await call()
    assert (model.calls, meter.calls, meter.usage.total_tokens) == (2, 2, 20)


async def test_a_model_with_only_invoke_is_counted_in_an_agent():
    class Least:
        async def invoke(self, messages: list[Message]) -> Message:
            return said("Hi")

    await ReActAgent(Least()).invoke("Hi", options=[meter := Meter()])
    assert meter.calls == 1


@pytest.mark.parametrize("times", [0, 1, 3])
async def test_a_model_that_calls_others_counts_as_their_calls(times):
    inner = ScriptedChat(lambda _: said("Hi"))

    class Voter(Own):
        async def invoke(self, messages: list[Message]) -> Message:
            await inner.batch([messages] * times)
            return said("Hi")

    await runnable(Voter()).invoke([], options=[meter := Meter(max_calls=max(times, 1))])
    assert (meter.calls, meter.usage.total_tokens) == (max(times, 1), 10 * max(times, 1))


async def test_calls_that_race_never_pass_max_calls():
    model, meter = Own(), Meter(max_calls=3)
    results = await runnable(model).batch([[]] * 10, return_exceptions=True, options=[meter])
    assert model.calls == meter.calls == sum(isinstance(r, Message) for r in results) == 3


def test_threads_share_a_meter():
    model, meter = ScriptedChat(lambda _: said("Hi")), Meter(max_calls=50)

    def work(backend):
        calls = lambda: model.batch(["Hi"] * 20, return_exceptions=True, options=[meter])  # noqa: E731
        anyio.run(calls, backend=backend)

    with ThreadPoolExecutor() as pool:
        list(pool.map(work, ["asyncio", "trio"] * 2))
    assert (len(model.calls), meter.calls, meter.usage.total_tokens) == (50, 50, 500)


async def test_a_call_that_one_meter_refuses_is_on_no_meter():
    month, run = Meter(), Meter(max_calls=0)
    with over_budget():
        await ScriptedChat("Hi").invoke("Hi", options=[month, run])
    assert month.calls == 0


async def test_a_meter_may_be_aimed_at_one_node():
    model = ScriptedChat(lambda _: said("Hi"))
    chain = Chain[str]().parallel({"a": model, "b": model}).compile()
    await chain.invoke("Hi", options=[whole := Meter(), at("a", part := Meter())])
    assert (whole.calls, part.calls) == (2, 1)


async def test_retries_count_and_no_fallback_hides_the_limit():
    def down(_):
        raise ConnectionError

    def apologize() -> Message:
        return Message.assistant("Sorry.")

    model, meter, failures = ScriptedChat(down), Meter(max_calls=2), []
    app = Chain[str]().then(model, retry=Retry(9, delay=0), fallback=apologize).compile()
    with over_budget():
        await app.invoke("Hi", options=[meter], hooks=[failures.append])
    assert (len(model.calls), meter.calls, meter.estimated_tokens) == (2, 2, 0)
    assert sum(getattr(event, "final", True) is False for event in failures) == 2


@pytest.mark.parametrize("limit", [1, 2])
async def test_an_agents_own_retry_and_fallback_stop_at_the_limit(limit):
    def down(_):
        raise ConnectionError

    model, backup = ScriptedChat(down), ScriptedChat("Hi")
    agent = ReActAgent(model, retry=Retry(2, delay=0), fallback=backup)
    with over_budget():
        await agent.invoke("Go", options=[Meter(max_calls=limit)])
    assert (len(model.calls), len(backup.calls)) == (limit, 0)
    assert (await agent.invoke("Go", options=[meter := Meter(max_calls=3)])).text == "Hi"
    assert meter.calls == 3


async def test_a_summary_is_counted():
    shorten, meter = summarize(ScriptedChat([said("Short.")]), over=1, keep=1), Meter()
    await runnable(shorten).invoke([*ask(), *ask()], options=[meter])
    assert (meter.calls, meter.usage.total_tokens) == (1, 10)


async def test_no_fallback_hides_the_limit_in_a_task_group():
    async def both(text: str) -> str:
        async with anyio.create_task_group() as group:
            group.start_soon(ScriptedChat("Hi").invoke, text)
        return text

    app = Chain[str]().then(both, fallback=lambda text: "Sorry.").compile()
    with pytest.RaisesGroup(pytest.RaisesExc(RunError, match="BUDGET_EXCEEDED")):
        await app.invoke("Hi", options=[Meter(max_calls=0)])


@pytest.mark.parametrize("hides", [False, True])
async def test_the_limit_in_a_tool_fails_the_run(hides):
    async def think() -> str:
        try:
            return (await ScriptedChat("Hm").invoke("Hi")).text
        except RunError as error:
            raise ToolError("Try again.") if hides else error from None

    model = ScriptedChat([calling("think", "{}"), "Done."])
    with over_budget():
        await ReActAgent(model, [think]).invoke("Go", options=[Meter(max_calls=1)])
    assert len(model.calls) == 1


async def test_a_stream_that_is_left_counts_by_estimate():
    model, meter = ScriptedChat(lambda _: said("word " * 500)), Meter(max_tokens=100)
    async with model.stream("x" * 400, options=[meter]) as chunks:
        await anext(chunks)
    assert (meter.calls, meter.usage) == (1, Usage())
    assert 100 < meter.estimated_tokens < 300
    with pytest.raises(RunError, match="by estimate"):
        await model.invoke("Hi", options=[meter])


async def test_a_model_that_reports_no_usage_still_reaches_max_tokens():
    def again() -> str:
        return "x" * 400

    model = ScriptedChat(lambda _: calling("again", "{}").model_copy(update={"usage": None}))
    with over_budget():
        await ReActAgent(model, [again]).invoke("Go", options=[Meter(max_tokens=500)])
    assert 2 < len(model.calls) < 6


@pytest.mark.parametrize("nested", [False, True])
@pytest.mark.parametrize("same", [False, True])
async def test_a_resume_counts_only_new_calls(nested, same):
    made = []
    app, meter = desk(made.append, nested, MemoryCheckpointer()), Meter(max_calls=3)
    with pytest.raises(Interrupted):
        await app.invoke(ask(), thread_id="t", options=[meter])
    with pytest.raises(RunError, match=r"BAD_OPTION.*Meter"):
        await app.invoke(Resume(True), thread_id="t")
    assert meter.calls == 2
    meter = meter if same else Meter(max_calls=1)
    with over_budget():
        await app.invoke(Resume(True), thread_id="t", options=[meter])
    meter.max_calls += 1
    assert (await app.invoke(Resume(), thread_id="t", options=[meter])).text == "Done."
    assert made == ["agent", "before", "after", "agent"]
    assert (meter.calls, meter.usage.total_tokens) == ((4, 40) if same else (2, 20))


@pytest.mark.parametrize("nested", ["", "nested"])
@pytest.mark.parametrize("backend", ["asyncio", "trio"])
def test_a_killed_run_goes_on_under_a_new_meter_and_rate_limit(tmp_path, nested, backend):
    command = [sys.executable, metered_desk.__file__, backend, nested]
    killed = subprocess.run([*command, "start"], cwd=tmp_path, capture_output=True, text=True)
    assert killed.returncode == -signal.SIGKILL, killed.stderr
    resumed = subprocess.run([*command, "resume"], cwd=tmp_path, capture_output=True, text=True)
    assert json.loads(resumed.stdout or "0") == [["after", "agent"], 2, 20], resumed.stderr


@pytest.mark.parametrize("limit", [-1, 1.5, True, "3"])
@pytest.mark.parametrize("name", ["max_calls", "max_tokens"])
def test_a_bad_limit_is_refused(name, limit):
    with pytest.raises(ValueError, match=name):
        Meter(**{name: limit})


async def test_it_counts_a_model_that_takes_other_things_than_messages():
    class Plain:
        def with_tools(self, tools):
            return self

        async def invoke(self, turns: list[dict[str, str]]) -> Message:
            return Message.assistant("Hello.")

    meter = Meter()
    answer = await runnable(Plain()).invoke([{"role": "user"}], options=[meter])
    assert (answer.text, meter.calls) == ("Hello.", 1) and meter.estimated_tokens
