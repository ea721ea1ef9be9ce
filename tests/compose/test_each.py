"""`each`: one node over every item of a sequence."""

import operator
import random
import threading
from collections.abc import AsyncIterator, Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Annotated, Any, TypedDict, TypeVar

import anyio
import pytest

from edgewise.compose import (
    END,
    START,
    Chain,
    Context,
    Graph,
    NodeFailed,
    NodeFinished,
    NodeStarted,
    Retry,
    StateGraph,
    Workflow,
    at,
    const,
    each,
    passthrough,
    runnable,
)
from graph_kit import accepted, both_modes, chunks, failure, glue, graph, length, refused, upper

T = TypeVar("T")
THRICE = Retry(attempts=3, delay=0)
Words = Chain[list[str]]


def split(text: str) -> list[str]:
    return text.split()


def total(numbers: list[int]) -> int:
    return sum(numbers)


async def spell(text: str) -> AsyncIterator[str]:
    for letter in text:
        yield letter + "."


async def count(texts: AsyncIterator[str]) -> int:
    return len([text async for text in texts])


def grade(question: str, doc: str, mark: str = "?") -> str:
    return f"{question}{mark}{doc}"


@dataclass
class Pair:
    question: str
    doc: str


def grade_pair(pair: Pair) -> str:
    return f"{pair.question}?{pair.doc}"


class Measurer:
    def invoke(self, text: str) -> int:
        return len(text)


# Running


@both_modes
async def test_in_a_graph(trigger):
    nodes = {"split": split, "upper": each(upper), "glue": glue}
    app = accepted(graph("START split upper glue END", trigger=trigger, **nodes))
    assert await app.invoke("a b c") == "A+B+C"
    assert await app.invoke("") == ""


async def test_in_a_workflow():
    wf = Workflow[str, list[int]]()
    wf.set_output(
        wf.add_node("sizes", each(length), input=wf.add_node("split", split, input=START))
    )
    assert await accepted(wf).invoke("a bb") == [1, 2]


async def test_in_a_state_graph():
    class State(TypedDict):
        question: str
        doc: list[str]
        grades: Annotated[list[str], operator.add]

    g = StateGraph[State]()
    g.add_node("whole", each(upper), input=g.state["doc"], into="grades")
    g.add_node("fields", each(grade, over="doc"), into="grades")
    g.add_edges(START, "whole", "fields", END)
    final = await accepted(g).invoke({"question": "q", "doc": ["a", "b"]})
    assert final["grades"] == ["A", "B", "q?a", "q?b"]


@pytest.mark.parametrize("items", [[], ["a", "b"], ("a", "b")])
async def test_the_calls_agree_on_any_sequence(items):
    app, expected = runnable(each(upper)), [item.upper() for item in items]
    assert await app.invoke(items) == expected
    assert await chunks(app.stream(items)) == [expected]
    assert (await chunks(app.events(items)))[-1].output == expected


@pytest.mark.parametrize(
    ("node", "expected"),
    [
        (spell, ["a.b.", "c."]),
        (count, [1, 1]),
        (Measurer(), [2, 1]),
        (lambda text: None, [None, None]),
        (lambda: 0, [0, 0]),
        (Chain[str]().then(spell).then(count), [2, 1]),
        (graph("START x END").compile(), ["ab.x", "c.x"]),
    ],
    ids=["stream", "collect", "component", "none", "no input", "builder", "runnable"],
)
async def test_any_node_can_be_mapped(node, expected):
    app = accepted(Words().then(each(node)))
    assert await app.invoke(["ab", "c"]) == expected
    assert (await chunks(app.events(["ab", "c"])))[-1].output == expected


async def test_each_nests():
    app = accepted(Chain[list[list[str]]]().then(each(each(length))).then(each(total)))
    assert await app.invoke([["a", "bb"], [], ["ccc"]]) == [3, 0, 3]


async def test_a_stream_of_lists_is_joined_first():
    async def pages(text: str) -> AsyncIterator[list[str]]:
        for page in text.split("|"):
            yield page.split()

    app = accepted(Chain[str]().then(pages).then(each(upper)))
    assert await app.invoke("a b|c") == ["A", "B", "C"]
    assert await runnable(each(upper)).collect([["a"], ["b"]]) == ["A", "B"]


async def test_a_list_join_is_a_sequence():
    g = graph("START a", "START b", of=(str, list[str]))
    g.add_edges(["a", "b"], g.add_node("upper", each(upper)), END)
    assert await accepted(g).invoke("x") == ["X.A", "X.B"]


@pytest.mark.parametrize("seed", range(3))
async def test_results_keep_the_order_of_the_items(seed):
    delays = random.Random(seed).choices([0, 0.001, 0.005], k=40)

    async def wait(index: int) -> int:
        await anyio.sleep(delays[index])
        return index

    assert await runnable(each(wait, limit=7)).invoke(range(40)) == list(range(40))


@pytest.mark.parametrize(("options", "most"), [({}, 16), ({"limit": 1}, 1), ({"limit": 99}, 40)])
async def test_as_many_items_run_at_once_as_the_limit_allows(options, most):
    running, peak, full = 0, 0, anyio.Event()

    async def work(number: int) -> None:
        nonlocal running, peak
        running += 1
        peak = max(peak, running)
        if running == most:
            await anyio.sleep(0.01)
            full.set()
        await full.wait()
        running -= 1

    with anyio.fail_after(10):
        await runnable(each(work, **options)).invoke(range(40))
    assert peak == most


async def test_a_slow_item_holds_up_only_its_own_place():
    last = anyio.Event()

    async def work(number: int) -> int:
        if number == 0:
            await last.wait()
        elif number == 9:
            last.set()
        return number

    with anyio.fail_after(10):
        assert await runnable(each(work, limit=2)).invoke(range(10)) == list(range(10))


async def test_plain_functions_run_side_by_side_in_threads_with_the_callers_variables():
    barrier, request = threading.Barrier(4, timeout=10), ContextVar("request")

    def meet(text: str) -> str:
        barrier.wait()
        return request.get() + text

    request.set("r")
    assert await runnable(each(meet)).invoke(list("abcd")) == ["ra", "rb", "rc", "rd"]


async def test_an_item_does_not_see_the_variables_that_another_set():
    variable = ContextVar("variable", default="unset")

    async def swap(text: str) -> str:
        before = variable.get()
        variable.set(text)
        return before

    assert await runnable(each(swap, limit=1)).invoke(["a", "b"]) == ["unset", "unset"]


async def test_inline_applies_to_the_items():
    app = accepted(Words().then(each(lambda text: threading.get_ident()), inline=True))
    assert await app.invoke(["a"]) == [threading.get_ident()]


async def test_items_that_never_await_can_be_cancelled():
    done = []

    async def work(number: int) -> None:
        done.append(number)
        scope.cancel()

    with anyio.CancelScope() as scope:
        await runnable(each(work)).invoke(range(100_000))
    assert scope.cancelled_caught and len(done) < 10_000


# Fields


@pytest.mark.parametrize("node", [grade, grade_pair, Chain[Pair]().then(grade)])
async def test_over_names_the_sequence_and_every_item_gets_the_other_fields(node):
    chain = Chain[str]().parallel({"question": passthrough, "doc": split})
    app = accepted(chain.then(each(node, over="doc")))
    assert await app.invoke("a b") == ["a b?a", "a b?b"]
    assert await app.invoke("") == []


async def test_over_takes_an_optional_field_and_a_record():
    @dataclass
    class Batch:
        question: str
        doc: tuple[str, ...]
        unused: int = 0

    wf = Workflow[list[str], list[str]]()
    fields = {"doc": wf.start, "question": const("q"), "mark": const("!")}
    wf.set_output(wf.add_node("grade", each(grade, over="doc"), input=fields))
    assert await accepted(wf).invoke(["a"]) == ["q!a"]
    app = accepted(Chain[Batch]().then(each(grade, over="doc")))
    assert await app.invoke(Batch("q", ("a", "b"))) == ["q?a", "q?b"]


async def test_over_may_name_a_lone_parameter():
    assert await runnable(each(upper, over="text")).invoke({"text": ["a"]}) == ["A"]


async def test_without_over_a_node_of_fields_takes_them_from_each_item():
    assert await accepted(Chain[list[Pair]]().then(each(grade))).invoke([Pair("q", "a")]) == ["q?a"]
    loose = accepted(Chain[list[dict[str, str]]]().then(each(grade)))
    assert await loose.invoke([{"question": "q", "doc": "a"}]) == ["q?a"]
    assert "doc" in str(await failure(loose, [{"question": "q"}], "MISSING_INPUT"))


# Context and events


async def test_an_item_has_a_path_a_key_of_its_own_the_state_and_the_options():
    def look(text: str, ctx: Context[dict]) -> tuple:
        return ctx.key, ctx.path, ctx.state["tone"], ctx.option(int)

    app = accepted(Words(state_factory=dict).then(each(look), name="all"))
    for aim in "all", ("all", "look"):
        seen = await app.invoke(["a", "a"], state={"tone": "dry"}, options=[at(aim, 7)])
        assert [item[1:] for item in seen] == [(("all", "look"), "dry", 7)] * 2
        assert seen[0][0] != seen[1][0]


async def test_keys_differ_across_nested_items_and_laps():
    keys = []

    def note(text: str, ctx: Context) -> str:
        keys.append(ctx.key)
        return text

    g = Graph[list[list[str]], list[list[str]]]()
    g.add_edge(START, g.add_node("all", each(each(Chain[str]().then(note)))))
    g.add_branch("all", lambda rows: len(keys) == 8, {True: END, False: "all"})
    await accepted(g).invoke([["a", "a"], ["a", "a"]])
    assert len(set(keys)) == 8


async def test_every_item_is_reported():
    app = accepted(Words().then(each(upper, limit=1), name="all"))
    events = await chunks(app.events(["a", "b"], only=[("all", "upper")]))
    assert [e.input for e in events if isinstance(e, NodeStarted)] == ["a", "b"]
    assert [(e.path, e.output) for e in events if isinstance(e, NodeFinished)] == [
        (("all", "upper"), "A"),
        (("all", "upper"), "B"),
        ((), ["A", "B"]),
    ]


# Failure


async def test_a_failing_item_cancels_the_others_and_raises_its_own_exception():
    error, started, cancelled, events = KeyError("mine"), [], [], []

    async def work(text: str) -> str:
        started.append(text)
        if text == "c":
            raise error
        try:
            await anyio.sleep_forever()
        finally:
            cancelled.append(text)

    app = accepted(Words().then(each(work, limit=3), name="all"))
    with anyio.fail_after(10), pytest.raises(KeyError) as caught:
        await app.invoke(list("abcde"), hooks=[events.append])
    assert caught.value is error
    assert (sorted(started), sorted(cancelled)) == (["a", "b", "c"], ["a", "b"])
    assert "item 2" in "".join(error.__notes__) and "work" in "".join(error.__notes__)
    assert [e.path for e in events if isinstance(e, NodeFailed)] == [("all", "work"), ("all",), ()]


def fails_once_on_b(seen):
    async def work(text: str, ctx: Context) -> str:
        seen.append((text, ctx.key))
        if text == "b" and len(seen) == 2:
            raise ConnectionError
        return text.upper()

    return work


async def test_retry_applies_to_the_whole_and_items_keep_their_keys():
    app = accepted(Words().then(each(fails_once_on_b(seen := []), limit=1), retry=THRICE))
    assert await app.invoke(["a", "b"]) == ["A", "B"]
    assert len(seen) == 4 and seen[:2] == seen[2:]


async def test_fallback_and_timeout_apply_to_the_whole():
    async def stall(text: str) -> str:
        await anyio.sleep(60 if text == "b" else 0)
        return text

    app = accepted(Words().then(each(stall), timeout=0.05, fallback=each(upper)))
    assert await app.invoke(["a", "b"]) == ["A", "B"]


async def test_a_one_step_chain_retries_or_replaces_one_item():
    one = Chain[str]().then(fails_once_on_b(seen := []), retry=THRICE)
    assert await runnable(each(one, limit=1)).invoke(["a", "b"]) == ["A", "B"]
    assert [text for text, _ in seen] == ["a", "b", "b"]
    one = Chain[str]().then(fails_once_on_b([]), fallback=lambda: "?")
    assert await runnable(each(one, limit=1)).invoke(["a", "b", "c"]) == ["A", "?", "C"]


# Checks


@pytest.mark.parametrize(
    "given", [str, list[int], set[str], dict[str, str], list[str] | None, list[str] | str], ids=str
)
def test_what_is_no_sequence_of_the_right_items_is_refused(given):
    refused(Chain[given]().then(each(upper)), "TYPE_MISMATCH")


def test_the_output_is_a_list_of_the_inner_output():
    accepted(Chain[Sequence[str]]().then(each(length)).then(total))
    refused(Words().then(each(length)).then(glue), "TYPE_MISMATCH")
    refused(Words().then(each(upper)).then(upper), "TYPE_MISMATCH")
    refused(Words().then(each(Chain[str]().then(length))).then(glue), "TYPE_MISMATCH")


def test_type_variables_bind_through_each():
    def same(value: T) -> T: ...

    for node in same, passthrough:
        accepted(Words().then(each(node)).then(glue))
        refused(Words().then(each(node)).then(total), "TYPE_MISMATCH")


@pytest.mark.parametrize(
    ("fields", "code"),
    [
        ({"question": passthrough, "doc": passthrough}, "TYPE_MISMATCH"),
        ({"question": length, "doc": split}, "TYPE_MISMATCH"),
        ({"doc": split}, "MISSING_INPUT"),
    ],
)
def test_the_fields_of_over_are_checked(fields, code):
    refused(Chain[str]().parallel(fields).then(each(grade, over="doc")), code)


def test_an_unknown_over_suggests_the_nearest_field():
    chain = Chain[str]().parallel({"question": passthrough, "docs": split})
    assert "'doc'" in refused(chain.then(each(grade, over="docs")), "UNKNOWN_FIELD").hint


def test_items_that_lack_the_fields_of_the_node_are_refused():
    @dataclass
    class Mistyped:
        question: str
        doc: int

    refused(Chain[list[Mistyped]]().then(each(grade)), "TYPE_MISMATCH")
    refused(Chain[list[int]]().then(each(grade)), "TYPE_MISMATCH")


def test_faults_of_the_inner_node_are_found():
    def wants_state(text: str, ctx: Context[Pair]) -> str: ...
    async def numbers(text: str) -> AsyncIterator[int]:
        yield 1

    refused(Words().then(each(Chain[str]().then(total))), "TYPE_MISMATCH")
    refused(Words().then(each(wants_state)), "STATE_MISMATCH")
    refused(Words().then(each(numbers)), "NO_CONCAT")
    refused(Words().then(each("upper")), "BAD_NODE")


@pytest.mark.parametrize("limit", [0, -1, 1.5, "4", None])
def test_a_senseless_limit_is_refused(limit):
    assert "limit" in refused(Words().then(each(upper, limit=limit)), "BAD_OPTION").message


@pytest.mark.parametrize("value", ["ab", ["a", 1], {"a"}, None], ids=repr)
async def test_an_untyped_source_is_checked_when_it_runs(value):
    def anything(text: str) -> Any:
        return value

    app = accepted(Chain[str]().then(anything).then(each(upper)))
    assert "anything" in str(await failure(app, "x", "TYPE_MISMATCH"))


async def test_an_untyped_result_is_checked_when_it_runs():
    await failure(accepted(Words().then(each(lambda text: 1)).then(glue)), ["a"], "TYPE_MISMATCH")


async def test_check_values_covers_the_items():
    def liar(text: str) -> str:
        return 1

    await failure(accepted(Words().then(each(liar)), check_values=True), ["a"], "TYPE_MISMATCH")
