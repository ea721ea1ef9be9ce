"""How `evaluate` runs cases and calls scorers."""

import math
import weakref
from functools import partial

import anyio
import numpy as np
import pytest

from edgewise.components import Message, Meter, ReActAgent, ScriptedChat, Usage
from edgewise.compose import Cache, Chain, Context, RunError, at, runnable
from edgewise.compose.checkpoint import MemoryCheckpointer
from edgewise.evals import Case, equals, evaluate, judge, ndcg, visited


def shout(text: str) -> str:
    return text.upper()


APP = Chain[str]().then(shout).compile()
CASES = [Case("a", "A"), Case("b", "x")]


def paid(text):
    usage = Usage(input_tokens=7, output_tokens=3)
    return ScriptedChat(lambda seen: Message.assistant(text, usage=usage))


async def test_results_keep_the_order_of_cases_and_the_limit():
    running, most, full = 0, 0, anyio.Event()

    async def work(n: int) -> int:
        nonlocal running, most
        running += 1
        most = max(most, running)
        if running == 3:
            full.set()
        await full.wait()
        for _ in range(10 - n):
            await anyio.sleep(0)
        running -= 1
        return n

    cases = (Case(n, n) for n in range(4))
    report = await evaluate(runnable(work), cases, {"same": equals}, limit=3, repeat=2)
    assert [result.output for result in report.results] == [0, 0, 1, 1, 2, 2, 3, 3]
    assert (most, report.mean("same"), report.partial) == (3, 1, False)


async def test_neither_graph_nor_scorer_changes_a_case_or_an_output():
    def grow(items: list[int]) -> list[int]:
        items.append(2)
        return items

    def wipe(input, output, expected):
        for each in (input, output, expected):
            each.clear()
        return 0

    case = Case([1], [1, 2])
    report = await evaluate(runnable(grow), [case], {"wipe": wipe, "same": equals}, repeat=2)
    assert case == Case([1], [1, 2])
    assert [(r.output, r.scores["same"]) for r in report.results] == [([1, 2], 1)] * 2


async def test_failures_and_pauses_score_zero_and_leave_no_thread():
    def act(text: str, ctx: Context) -> str:
        if text == "fail":
            raise KeyError("gone")
        return ctx.interrupt("well?") if text == "pause" else text

    app = Chain[str]().then(shout).then(lambda s: s.lower()).then(act)
    app = app.compile(checkpointer=MemoryCheckpointer())
    await app.invoke("mine", thread_id="mine")
    report = await evaluate(app, map(Case, ["ok", "fail", "pause"]), {"one": lambda: 1})
    errors = [None, "KeyError: 'gone'", "Interrupted: the run paused at 'act'"]
    assert [result.error for result in report.results] == errors
    assert report.mean("one") == 1 / 3
    assert await app.threads.list() == ["mine"]


async def test_a_cancelled_evaluation_leaves_no_thread():
    async def hang(text: str) -> str:
        scope.cancel()
        await anyio.sleep_forever()

    app = Chain[str]().then(shout).then(hang).compile(checkpointer=MemoryCheckpointer())
    with anyio.CancelScope() as scope:
        await evaluate(app, CASES, {})
    assert scope.cancelled_caught
    assert await app.threads.list() == []


async def test_scores_are_finite_numbers():
    good = {"bool": True, "numpy": np.bool_(True), "single": np.float32(1)}
    bad = {"nan": math.nan, "inf": math.inf, "none": None, "text": "1", "list": [1], "big": 9**999}
    scorers = {name: partial(lambda value: value, value) for name, value in (good | bad).items()}
    [result] = (await evaluate(APP, CASES[:1], scorers)).results
    assert result.scores == dict.fromkeys(good, 1.0)
    assert list(result.scorer_errors) == list(bad)
    assert result.error is None


async def test_scorers_get_what_they_name():
    async def later(*, output):
        return output == "A"

    scorers = {
        "async": later,
        "lambda": lambda output: later(output=output),
        "rest": lambda **given: given == {"input": "a", "output": "A", "expected": "A"},
        "bound": partial(lambda expected: expected == "mine", expected="mine"),
        "events": lambda events: events[-1].output == "A",
    }
    assert (await evaluate(APP, CASES[:1], scorers)).results[0].scores == dict.fromkeys(scorers, 1)


async def test_events_are_kept_only_for_a_scorer_that_asks():
    class Note:
        pass

    def emit(text: str, ctx: Context) -> bool:
        ctx.emit(note := Note())
        kept = weakref.ref(note)
        del note
        return kept() is not None

    without = await evaluate(runnable(emit), CASES[:1], {"any": lambda **given: 1})
    asked = await evaluate(runnable(emit), CASES[:1], {"any": lambda events: 1})
    assert (without.results[0].output, asked.results[0].output) == (False, True)


async def test_tokens_are_counted_once_and_not_for_the_judge():
    app, meter = Chain[str]().then(ReActAgent(paid("hi"), [shout]).compile()).compile(), Meter()
    scorers = {"good": judge(paid('{"reason": "fine", "passed": true}'), "Is it good?")}
    report = await evaluate(app, CASES, scorers, options=iter([meter]))
    assert [(r.usage.total_tokens, r.scores) for r in report.results] == [(10, {"good": 1})] * 2
    assert meter.usage.total_tokens == 20


async def test_a_cache_hit_costs_no_tokens():
    app = Chain[str]().then(paid("hi"), cache=Cache()).compile()
    report = await evaluate(app, CASES[:1], {}, repeat=2, limit=1)
    assert [result.usage.total_tokens for result in report.results] == [10, 0]


async def test_an_evaluation_inside_a_node_has_its_own_paths():
    async def outer(text: str) -> float:
        return (await evaluate(APP, CASES, {"went": visited("shout")})).mean("went")

    assert await Chain[str]().then(outer).compile().invoke("") == 1


@pytest.mark.parametrize(
    "changed, said",
    [
        ({"app": shout}, "compiled graph"),
        ({"cases": []}, "no cases"),
        ({"cases": "cases.csv"}, "load_cases"),
        ({"cases": ["a"]}, r"cases\[0\]"),
        ({"scorers": [equals]}, "give each a name"),
        ({"scorers": {"s": 1}}, "give a function"),
        ({"scorers": {"s": lambda ouput: 1}}, "did you mean 'output'"),
        ({"scorers": {"s": ndcg}}, r"ndcg\(\.\.\.\)"),
        ({"scorers": {"s": len}}, "by name"),
        ({"options": [at("shuot", Meter())]}, "did you mean 'shout'"),
        ({"options": Meter()}, "takes a list"),
        ({"repeat": 0}, "repeat"),
        ({"limit": 0}, "limit"),
    ],
)
async def test_bad_arguments_are_refused_and_not_scored(changed, said):
    with pytest.raises((TypeError, ValueError, RunError), match=said):
        await evaluate(**{"app": APP, "cases": CASES, "scorers": {}} | changed)
