"""What can be a node, how it is called, and how its types meet those of its neighbours."""

import functools
import itertools
import sys
import threading
import types
from collections.abc import AsyncIterator, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, NotRequired, TypedDict, TypeVar

import pytest
from pydantic import BaseModel

from edgewise.compose import (
    END,
    START,
    Chain,
    CompileError,
    Context,
    Graph,
    GraphWarning,
    passthrough,
    runnable,
)
from graph_kit import accepted, both_modes, chunks, double, failure, graph, length, refused, upper

T = TypeVar("T")


class Model(BaseModel):
    text: str
    times: int
    spare: float = 0.0


@dataclass
class Data:
    text: str
    times: int


class Named(NamedTuple):
    text: str
    times: int


class Typed(TypedDict):
    text: str
    times: int


def repeat(text: str, times: int, *, end: str = "!") -> str:
    return text * times + end


def logged(value: T) -> T:
    return value


async def awaited(text: str) -> str:
    return text.upper()


def generated(text: str) -> Iterator[str]:
    yield from text.upper()


async def streamed(text: str) -> AsyncIterator[str]:
    for letter in text:
        yield letter.upper()


async def collected(texts: AsyncIterator[str]) -> str:
    return "".join(await chunks(texts)).upper()


async def transformed(texts: AsyncIterator[str]) -> AsyncIterator[str]:
    async for text in texts:
        yield text.upper()


def context_first(ctx: Context, text: str) -> str:
    return text.upper()


def with_default(text: str, suffix: str = "") -> str:
    return text.upper() + suffix


def changed(change, text: str) -> str:
    return change(text)


def decorated(function):
    @functools.wraps(function)
    def wrapper(*args, **kwargs):
        return function(*args, **kwargs)

    return wrapper


class Shouter:
    def __call__(self, text: str) -> str:
        return text.upper()

    async def shout(self, text: str) -> str:
        return text.upper()


def component(**methods):
    return type("Component", (), {name: staticmethod(fn) for name, fn in methods.items()})()


SHOUTERS = {
    "plain": upper,
    "async": awaited,
    "generator": generated,
    "async generator": streamed,
    "collector": collected,
    "transformer": transformed,
    "context first": context_first,
    "default": with_default,
    "partial": functools.partial(changed, str.upper),
    "decorated": decorated(upper),
    "decorated async": decorated(awaited),
    "decorated generator": decorated(streamed),
    "cached": functools.cache(upper),
    "callable object": Shouter(),
    "bound method": Shouter().shout,
    "invoke component": component(invoke=upper),
    "stream component": component(stream=streamed),
    "collect component": component(collect=collected),
    "transform component": component(transform=transformed),
    "builder": Chain[str]().then(upper),
    "runnable": runnable(upper),
}
every_kind = pytest.mark.parametrize("node", SHOUTERS.values(), ids=SHOUTERS)


@every_kind
async def test_every_kind_of_node_runs_in_a_graph_and_alone(node):
    assert await accepted(graph("START a b END", a=node)).invoke("xy") == "XY.b"
    assert await runnable(node).invoke("xy") == "XY"


@every_kind
def test_both_ends_of_every_kind_of_node_are_checked(node):
    faults = graph("START a END", a=node, of=(int, int)).check()
    assert [fault.code for fault in faults] == ["TYPE_MISMATCH"] * 2


def test_a_chunk_taker_must_be_async():
    def blocking(texts: AsyncIterator[str]) -> str: ...

    assert "async def" in str(refused(graph("START a END", a=blocking), "BAD_NODE"))


def test_a_component_class_in_place_of_an_instance_is_refused():
    class Upper:
        def invoke(self, text: str) -> str: ...

    assert "Upper(" in str(refused(graph("START a END", a=Upper), "BAD_NODE"))


async def test_a_class_is_a_node_that_builds_itself():
    app = accepted(graph("START a END", a=Data, of=(Typed, Data)))
    assert await app.invoke({"text": "x", "times": 2}) == Data("x", 2)


@pytest.mark.parametrize("node", [str.upper, str.title, functools.partial(str.upper)])
async def test_a_builtin_is_a_node(node):
    assert await accepted(graph("START a END", a=node)).invoke("x") == "X"


async def test_a_component_may_state_its_types():
    class Parse:
        input_type = str

        def __init__(self, output_type):
            self.output_type = output_type

        def invoke(self, text: Any) -> Any:
            return self.output_type(text)

    assert await accepted(graph("START a END", a=Parse(int), of=(str, int))).invoke("3") == 3
    refused(graph("START a END", a=Parse(bytes), of=(str, int)), "TYPE_MISMATCH")
    refused(graph("START a END", a=Parse(int), of=(int, int)), "TYPE_MISMATCH")


async def test_a_node_without_parameters_ignores_its_input():
    def where(ctx: Context) -> tuple[str, ...]:
        return ctx.path

    assert await accepted(graph("START a END", a=where, of=(int, Any))).invoke(1) == ("a",)


@pytest.mark.parametrize("inline", [False, True])
async def test_a_plain_def_runs_in_a_thread_unless_inline(inline):
    app = Chain().then(lambda: threading.get_ident(), inline=inline).compile()
    assert (await app.invoke(None) == threading.get_ident()) is inline


@pytest.mark.parametrize("record", [Model, Data, Named, Typed])
async def test_several_parameters_take_the_fields_of_any_record(record):
    def wrong(text: str, times: str) -> str: ...
    def more(text: str, tone: str) -> str: ...

    def taking(node):
        return graph("START a END", a=node, of=(record, str))

    assert await accepted(taking(repeat)).invoke(record(text="x", times=2)) == "xx!"
    assert "times" in refused(taking(wrong), "TYPE_MISMATCH").message
    assert "'tone'" in refused(taking(more), "MISSING_INPUT").message


async def test_the_keys_of_a_mapping_are_checked_at_run_time():
    app = accepted(graph("START a END", a=repeat, of=(Mapping[str, Any], str)))
    assert await app.invoke({"text": "x", "times": 2, "end": "?", "spare": 0}) == "xx?"
    assert "'times'" in str(await failure(app, {"text": "x"}, "MISSING_INPUT"))
    assert "times" in str(await failure(app, {"text": "x", "times": "2"}, "TYPE_MISMATCH"))
    refused(graph("START a END", a=repeat, of=(Mapping[str, str], str)), "TYPE_MISMATCH")


def test_a_value_without_fields_cannot_feed_several_parameters():
    fault = refused(graph("START a END", a=repeat), "TYPE_MISMATCH")
    assert '"times"' in fault.hint


def test_a_field_that_may_be_absent_cannot_feed_a_required_parameter():
    class Partial(TypedDict):
        text: str
        times: NotRequired[int]

    refused(graph("START a END", a=repeat, of=(Partial, str)), "MISSING_INPUT")


POSTPONED = """
from __future__ import annotations
from typing import TYPE_CHECKING
if TYPE_CHECKING:
    from decimal import Decimal

def split(text: str) -> list[Word]:
    return [Word(word) for word in text.split()]

def price(text: str, rate: Decimal) -> int:
    return len(text) * rate

class Word(str): ...
"""


@pytest.fixture
def postponed(monkeypatch):
    module = types.ModuleType("postponed")
    monkeypatch.setitem(sys.modules, "postponed", module)
    exec(POSTPONED, vars(module))
    return module


async def test_postponed_annotations_match_plain_ones(postponed):
    def count(words: list[postponed.Word]) -> int:
        return len(words)

    def total(numbers: list[int]) -> int: ...

    split = Chain[str]().then(postponed.split)
    assert await accepted(split.then(count)).invoke("a b") == 2
    assert "list[Word]" in refused(split.then(total), "TYPE_MISMATCH").message


async def test_an_unresolved_parameter_warns_and_the_rest_is_checked(postponed):
    priced = Chain[str]().parallel({"text": upper, "rate": length}).then(postponed.price)
    with pytest.warns(GraphWarning, match="Decimal"):
        assert await priced.compile().invoke("xy") == 4
    wrong = (
        Chain[str]().parallel({"text": length, "rate": length}).then(postponed.price).then(upper)
    )
    assert sorted(fault.code for fault in wrong.check()) == [
        "TYPE_MISMATCH",
        "TYPE_MISMATCH",
        "UNRESOLVED_TYPE",
    ]


@both_modes
@pytest.mark.parametrize("generic", [logged, passthrough])
def test_a_type_variable_binds_from_upstream_in_any_order_of_building(trigger, generic):
    for runs in itertools.permutations(["START a", "a b", "b c", "c END"]):
        nodes = {"a": generic, "b": generic, "c": double, "trigger": trigger}
        fault = refused(graph(*runs, **nodes, of=(str, int)), "TYPE_MISMATCH")
        assert fault.message == "'b' gives str, but 'c' takes int"
        accepted(graph(*runs, **nodes, of=(int, int)))


def test_a_type_variable_binds_inside_containers_and_anew_at_each_use():
    def head(items: list[T]) -> T: ...

    accepted(Chain[list[list[str]]]().then(head).then(head).then(upper))
    refused(Chain[list[list[str]]]().then(head).then(upper), "TYPE_MISMATCH")


def test_a_type_variable_in_a_loop_takes_what_comes_back_too():
    def again(value: object) -> bool: ...

    g = graph("START log size", log=logged, size=length, of=(str, int))
    g.add_branch("size", again, {True: "log", False: END})
    assert "int" in refused(g, "TYPE_MISMATCH").message


async def test_a_list_is_no_item_but_is_an_iterable():
    def one(item: Data) -> str: ...
    def joined(words: Iterable[str]) -> str:
        return "".join(words)

    refused(Chain[list[Data]]().then(one), "TYPE_MISMATCH")
    assert await accepted(Chain[list[str]]().then(joined)).invoke(["x", "y"]) == "xy"


@both_modes
async def test_a_wrong_value_from_an_untyped_node_names_its_producer(trigger):
    ran = []
    app = accepted(graph("START loose strict END", loose=lambda _: 123, ran=ran, trigger=trigger))
    error = await failure(app, "x", "TYPE_MISMATCH")
    assert all(word in str(error) for word in ("'loose'", "'strict'", "int", "str"))
    assert ran == []


async def test_an_untyped_value_is_checked_behind_generic_nodes_joins_and_at_the_end():
    loose = Chain[str]().then(lambda _: 123)
    await failure(accepted(loose.then(logged).then(upper)), "x", "TYPE_MISMATCH")
    fields = loose.parallel({"text": passthrough, "times": passthrough})
    await failure(accepted(fields.then(repeat)), "x", "TYPE_MISMATCH")
    await failure(accepted(graph("START a END", a=lambda _: 123)), "x", "TYPE_MISMATCH")


async def test_each_untyped_chunk_is_checked():
    async def loose(text):
        yield text
        yield 123

    app = accepted(graph("START a b END", a=loose, b=transformed))
    for _ in range(20):  # trio orders its tasks at random
        assert (await failure(app, "x", "TYPE_MISMATCH")).path == ("b",)


async def test_the_input_is_checked_and_passed_on_as_it_is():
    app, value = accepted(graph("START END", of=(list[int], list[int]))), [1, True]
    assert await app.invoke(value) is value
    await failure(app, ["1"], "TYPE_MISMATCH")
    await failure(app, (1,), "TYPE_MISMATCH")


async def test_check_values_catches_a_node_that_belies_its_annotation():
    def liar(text: str) -> str:
        return 1

    g = graph("START liar END", liar=liar)
    assert await g.compile().invoke("x") == 1
    error = await failure(g.compile(check_values=True), "x", "TYPE_MISMATCH")
    assert error.path == ("liar",)


async def test_narrow_accepts_a_wider_source_but_no_disjoint_one():
    def narrowing(source):
        g = graph("a END", of=(source, str))
        g.add_edge(START, "a", narrow=True)
        return g

    app = accepted(narrowing(str | None))
    assert await app.invoke("x") == "x.a"
    await failure(app, None, "TYPE_MISMATCH")
    refused(narrowing(int | None), "TYPE_MISMATCH")


async def test_a_bare_graph_takes_anything_and_a_subclass_keeps_its_types():
    class Texts(Graph[str, str]): ...

    bare, texts = Graph(), Texts()
    for g in bare, texts:
        g.add_edges(START, g.add_node("double", double), END)
    assert await accepted(bare).invoke(2) == 4
    refused(texts, "TYPE_MISMATCH")


def test_something_that_is_no_node_cannot_run_alone():
    with pytest.raises(CompileError) as caught:
        runnable(3)
    assert caught.value.codes == {"BAD_NODE"}
