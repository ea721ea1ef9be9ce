"""Syntax that Python 3.11 lacks. It is kept in strings, so that this file parses there."""

import sys
import types
from decimal import Decimal
from textwrap import dedent

import pytest

from edgewise.compose import END, START, Graph, Interrupted, Resume, RunError, StateGraph, runnable
from edgewise.compose.checkpoint import MemoryCheckpointer


def since(*version):
    reason = f"needs Python {'.'.join(map(str, version))}"
    return pytest.mark.skipif(sys.version_info < version, reason=reason)


pytestmark = since(3, 12)
deferred = since(3, 14)

PRELUDE = """
import functools
import os
from collections.abc import AsyncIterator, Callable, Sequence
from dataclasses import dataclass
from operator import add
from typing import *

import pydantic
from pydantic import BaseModel

from edgewise.compose import Context

if TYPE_CHECKING:
    from decimal import Decimal

class Animal: ...
class Dog(Animal): ...
"""
MISMATCH, UNRESOLVED = ["TYPE_MISMATCH"], ["UNRESOLVED_TYPE"]


@pytest.fixture
def load(monkeypatch):
    """Makes a module from pieces of source."""

    def make(*sources, name="modern", postponed=False):
        module = types.ModuleType(name)
        monkeypatch.setitem(sys.modules, name, module)
        future = "from __future__ import annotations" * postponed
        exec("\n".join([future, PRELUDE, *map(dedent, sources)]), vars(module))
        return module

    return make


@pytest.fixture(params=[False, True], ids=["plain", "postponed"])
def load_either(request, load):
    return lambda *sources: load(*sources, postponed=request.param)


def line(*nodes, graph=Graph):
    g = graph()
    names = [f"n{i}" for i in range(len(nodes))]
    for name, node in zip(names, nodes, strict=True):
        g.add_node(name, node)
    g.add_edges(START, *names, END)
    return g


def codes(graph):
    return [diagnostic.code for diagnostic in graph.check()]


def edge(source, target):
    return f"def give(_) -> {source}: ...\ndef take(value: {target}) -> None: ..."


async def across_a_pause(node, value):
    """What `node` gave, as another compilation reads it from the store."""
    store = MemoryCheckpointer()

    def build():
        g = Graph()
        g.add_node("make", node, interrupt_after=True)
        g.add_node("hand", lambda made: made)
        g.add_edges(START, "make", "hand", END)
        return g.compile(checkpointer=store)

    with pytest.raises(Interrupted):
        await build().invoke(value, thread_id="t")
    return await build().invoke(Resume(), thread_id="t")


ALIASES = """
type Name = str
type Names = list[Name]
type Pair[T] = tuple[T, T]
type Flipped[K, V] = dict[V, K]
type Json = int | str | list[Json] | dict[str, Json]
type Tree[T] = T | list[Tree[T]]
type Even = None | tuple[int, Odd]
type Odd = tuple[str, Even]
type Row[*Ts] = tuple[int, *Ts]
type Ends[A, *Ts, Z] = tuple[Z, *Ts, A]
type Handler[**P, R] = Callable[P, R]
type Yes = Literal["yes"]
"""
CLASSES = """
class Source[T]:
    def get(self) -> T: ...

class Sink[T]:
    def put(self, item: T) -> None: ...

class Kennel(Source[Dog]): ...

class Gets[T](Protocol):
    def get(self) -> T: ...

@dataclass
class Cell[T]:
    item: T

@dataclass(frozen=True)
class Sealed[T]:
    item: T

class Page[T](BaseModel):
    items: list[T]

class Slot[T](TypedDict):
    item: T

class Tagged[T](NamedTuple):
    item: T
"""


@pytest.mark.parametrize(
    ("source", "accepts", "refuses"),
    [
        ("Names", "Sequence[str]", "list[int]"),
        ("Pair[Dog]", "Pair[Animal]", "Pair[str]"),
        ("Flipped[int, str]", "dict[str, int]", "dict[int, str]"),
        ("dict[str, list[int]]", "Json", "Tree[int]"),
        ("Tree[int]", "Json", "Tree[str]"),
        ("tuple[int, tuple[str, None]]", "Even", "Odd"),
        ("Row[str, bytes]", "tuple[int, str, bytes]", "tuple[int, bytes, str]"),
        ("Ends[int, str, str, bytes]", "tuple[bytes, str, str, int]", "tuple[str, str, str, int]"),
        ("Handler[[int], str]", "Callable[[int], str]", "Callable[[int], int]"),
        ("Literal[Yes, 'no']", "str", "Yes"),
        ("Source[Dog]", "Source[Animal]", "Source[str]"),
        ("Sink[Animal]", "Sink[Dog]", "Sink[object]"),
        ("Kennel", "Gets[Animal]", "Gets[str]"),
        ("Cell[Dog]", "Cell[Dog]", "Cell[Animal]"),
        ("Sealed[Dog]", "Sealed[Animal]", "Sealed[str]"),
        ("Page[bool]", "Page[bool]", "Page[int]"),
        ("Slot[Dog]", "Slot[Animal]", "Slot[str]"),
        ("Tagged[Dog]", "Tagged[Animal]", "Tagged[str]"),
    ],
)
def test_edges_between_aliases_and_generic_classes(load_either, source, accepts, refuses):
    for target, expected in [(accepts, []), (refuses, MISMATCH)]:
        m = load_either(ALIASES, CLASSES, edge(source, target))
        assert codes(line(m.give, m.take)) == expected


@since(3, 13)
@pytest.mark.parametrize(
    ("source", "accepts", "refuses"),
    [
        ("Table", "dict[str, str]", "dict[str, int]"),
        ("Table[int]", "dict[int, int]", "dict[int, str]"),
        ("Both", "Both[str, str]", "Both[str, int]"),
    ],
)
def test_an_argument_left_out_takes_its_default(load, source, accepts, refuses):
    defaults = """
    type Table[K = str, V = K] = dict[K, V]

    @dataclass
    class Both[A = str, B = A]:
        first: A
        second: B
    """
    for target, expected in [(accepts, []), (refuses, MISMATCH)]:
        m = load(defaults, edge(source, target))
        assert codes(line(m.give, m.take)) == expected


async def test_a_recursive_alias_is_checked_at_run_time(load):
    m = load(ALIASES, "def count(tree: Tree[int]) -> int: return len(tree)")
    app = runnable(m.count)
    assert await app.invoke([1, [2, [3]]]) == 2
    with pytest.raises(RunError, match=r"\[1\]\[1\]\[0\] is str 'x'"):
        await app.invoke([1, [2, ["x"]]])


async def test_aliases_tell_the_kind_of_a_node_and_its_context(load_either):
    m = load_either("""
    type Chunks[T] = AsyncIterator[T]
    type Ctx = Context

    async def spell(word: str, ctx: Ctx) -> Chunks[str]:
        for letter in word:
            yield letter

    async def gather[T](chunks: Chunks[T]) -> list[T]:
        return [chunk async for chunk in chunks]

    def total(numbers: list[int]) -> int: ...
    """)
    assert await line(m.spell, m.gather).compile().invoke("ab") == ["a", "b"]
    assert codes(line(m.spell, m.gather, m.total)) == MISMATCH


async def test_a_generic_function_binds_from_upstream(load_either):
    m = load_either(
        CLASSES,
        """
        def words(text: str) -> list[str]: return text.split()
        def page[T](items: list[T]) -> Page[T]: return Page(items=items)
        def first[T](page: Page[T]) -> T: return page.items[0]
        def total[N: (int, float)](items: list[N]) -> N: ...
        def pet[A: Animal](items: list[A]) -> A: ...
        def double(number: int) -> int: ...
        """,
    )
    assert await line(m.words, m.page, m.first, m.Cell).compile().invoke("a b") == m.Cell("a")
    for rest in [(m.page, m.first, m.double), (m.total,), (m.pet,)]:
        assert codes(line(m.words, *rest)) == MISMATCH


async def test_a_router_gives_its_labels_by_an_alias(load_either):
    m = load_either("""
    type Size = Literal["small", "large"]
    def route(text: str) -> Size: return "large" if text[3:] else "small"
    """)
    assert await branching(m.route, "small", "large").compile().invoke("hello") == "large"
    assert len(codes(branching(m.route, "small"))) == 1


def branching(router, *labels):
    g = Graph()
    for label in labels:
        g.add_node(label, lambda _, label=label: label)
        g.add_edge(label, END)
    g.add_branch(START, router, {label: label for label in labels})
    return g


STATES = {
    "TypedDict": "class State(TypedDict):\n    log: {}",
    "inherited": "class Base(TypedDict):\n    log: {}\nclass State(Base): ...",
    "dataclass": "@dataclass\nclass State:\n    log: {}",
    "model": "class State(BaseModel):\n    log: {}",
}


def log_of(state):
    return state["log"] if isinstance(state, dict) else state.log


@pytest.mark.parametrize("kind", STATES)
@pytest.mark.parametrize("hint", ["Lines", "Log[str]", "Renamed", "Wrapped[str]", "Same[Lines]"])
async def test_an_alias_carries_a_reducer(load_either, kind, hint):
    aliases = """
    type Lines = Annotated[list[str], add]
    type Log[T] = Annotated[list[T], add]
    type Renamed = Lines
    type Wrapped[T] = Log[T]
    type Same[T] = T

    class Numbers(TypedDict):
        log: list[int]

    def wrong(state) -> Numbers: ...
    """
    m = load_either(aliases, STATES[kind].format(hint))
    g = line(lambda _: {"log": ["b"]}, lambda _: {"log": ["c"]}, graph=StateGraph[m.State])
    assert log_of(await g.compile().invoke({"log": ["a"]})) == ["a", "b", "c"]
    assert len(codes(line(m.wrong, graph=StateGraph[m.State]))) == 1


def test_an_alias_is_read_in_its_own_module(load):
    load("class Entry: ...\ntype Log = Annotated[list['Entry'], add]", name="elsewhere")
    m = load("from elsewhere import Log", STATES["TypedDict"].format("Log"))
    assert codes(line(lambda _: None, graph=StateGraph[m.State])) == []


async def test_classes_behind_aliases_and_parameters_are_stored(load_either):
    m = load_either(
        CLASSES,
        """
        @dataclass
        class Leaf:
            text: str

        type Tree[T] = T | list[Tree[T]]
        type Held = tuple[Cell[Tree[Leaf]], Page[int], Tagged[str]]

        def make(text: str) -> Held:
            return Cell([[Leaf(text)]]), Page[int](items=[1]), Tagged(text)
        """,
    )
    back = await across_a_pause(m.make, "a")
    assert back == m.make("a")
    assert list(map(type, back)) == [m.Cell, m.Page[int], m.Tagged]


@pytest.mark.parametrize(
    "source",
    [
        "type Price = Decimal\ndef take(price: Price) -> None: ...",
        "type Price = os.Decimal\ndef take(price: Price) -> None: ...",
        "def take[T: Decimal](price: T) -> None: ...",
        "def take[T: (int, Decimal)](price: T) -> None: ...",
    ],
)
def test_a_name_that_is_missing_when_first_needed_warns(load, source):
    assert codes(line(load(source).take)) == UNRESOLVED


RECORDS = {
    "TypedDict": "class Order(TypedDict):",
    "dataclass": "@dataclass\nclass Order:",
    "NamedTuple": "class Order(NamedTuple):",
    "model": "class Order(BaseModel):",
    "pydantic dataclass": "@pydantic.dataclasses.dataclass\nclass Order:",
}


@deferred
@pytest.mark.parametrize("kind", RECORDS)
async def test_a_record_names_a_later_class(load, kind):
    m = load(
        f"{RECORDS[kind]}\n    items: list[Item]\n    parent: Order | None",
        """
        def make(name: str) -> Order: return Order(items=[Item(name)], parent=None)
        def right(items: list[Item], parent: Order | None) -> int: return len(items)
        def wrong(items: list[str], parent: Order | None) -> int: ...

        @dataclass
        class Item:
            name: str
        """,
    )
    assert await line(m.make, m.right).compile().invoke("a") == 1
    assert codes(line(m.make, m.wrong)) == MISMATCH
    assert await across_a_pause(m.make, "a") == m.make("a")


@deferred
@pytest.mark.parametrize(
    "hint", ["Decimal", "Decimal | None", "Decimal[int]", "os.Decimal", "int | Decimal"]
)
@pytest.mark.parametrize("wrap", ["", "@functools.cache"])
async def test_a_name_for_type_checkers_leaves_the_rest_checked(load, hint, wrap):
    m = load(f"{wrap}\ndef show(price: {hint}) -> str: return str(price)", edge("int", "int"))
    [warning] = line(m.show).check()
    assert warning.code == "UNRESOLVED_TYPE"
    assert warning.message.endswith(f"parameter 'price': {hint}")
    assert "TYPE_MISMATCH" in codes(line(m.show, m.take))


@deferred
@pytest.mark.parametrize("kind", RECORDS)
@pytest.mark.parametrize("later", ["", "Decimal = float"], ids=["missing", "later"])
def test_a_record_with_a_forward_reference_is_a_node(load, kind, later):
    m = load(
        f"{RECORDS[kind]}\n    count: int\n    price: Decimal",
        later,
        "class Given(TypedDict):\n    count: str\n    price: float",
        edge("Given", "int"),
    )
    assert "TYPE_MISMATCH" in codes(line(m.give, m.Order))


@deferred
@pytest.mark.filterwarnings("ignore:.*cannot be resolved")
async def test_a_router_with_a_missing_name_keeps_its_labels(load):
    m = load("def route(price: Decimal) -> Literal['a', 'b']: return 'b'")
    assert await branching(m.route, "a", "b").compile().invoke(1) == "b"
    assert len(set(codes(branching(m.route, "a"))) - {"UNRESOLVED_TYPE"}) == 1


@deferred
@pytest.mark.filterwarnings("ignore:.*cannot be resolved")
@pytest.mark.parametrize("kind", ["TypedDict", "inherited", "dataclass"])
@pytest.mark.parametrize("hint", ["Annotated[list[Decimal], add]", "Prices"])
async def test_a_reducer_outlives_a_missing_name_beside_it(load, kind, hint):
    m = load("type Prices = Annotated[list[Decimal], add]", STATES[kind].format(hint))
    g = line(lambda _: {"log": [Decimal(2)]}, graph=StateGraph[m.State])
    assert codes(g) == UNRESOLVED
    assert log_of(await g.compile().invoke({"log": [Decimal(1)]})) == [1, 2]


@deferred
@pytest.mark.parametrize("kind", STATES)
async def test_a_reducer_may_be_defined_after_its_state(load, kind):
    later = "def longest(old: str, new: str) -> str: return max(old, new, key=len)"
    m = load(STATES[kind].format("Annotated[str, longest]"), later)
    g = line(lambda _: {"log": "b"}, graph=StateGraph[m.State])
    assert log_of(await g.compile().invoke({"log": "aa"})) == "aa"


@deferred
@pytest.mark.parametrize("kind", STATES)
@pytest.mark.parametrize("hint", ["Annotated[list[str], merge]", "Log"])
def test_a_missing_reducer_is_refused(load, kind, hint):
    m = load("type Log = Annotated[list[str], merge]", STATES[kind].format(hint))
    assert codes(line(lambda _: None, graph=StateGraph[m.State])) == ["STATE_MISMATCH"]


@pytest.mark.parametrize("kind", STATES)
def test_a_missing_reducer_is_refused_in_a_postponed_annotation_too(load, kind):
    m = load(STATES[kind].format("Annotated[list[str], merge]"), postponed=True)
    assert codes(line(lambda _: None, graph=StateGraph[m.State])) == ["STATE_MISMATCH"]


@deferred
@pytest.mark.parametrize("kind", RECORDS)
async def test_local_classes_resolve_after_their_function_has_returned(load, kind):
    header = RECORDS[kind].replace("\n", "\n    ")
    m = load(f"""
def build():
    {header}
        items: list[Item]
        count: int

    def make(name: str) -> Order: return Order(items=[Item(name)], count=1)
    def right(items: list[Item], count: int) -> str: return items[0].name
    def wrong(items: list[str], count: int) -> str: ...

    @dataclass
    class Item:
        name: str

    return make, right, wrong
""")
    make, right, wrong = m.build()
    assert codes(line(make, right)) == []
    assert codes(line(make, wrong)) == MISMATCH
    if kind not in ("model", "pydantic dataclass"):  # pydantic itself cannot make these
        assert await across_a_pause(make, "a") == make("a")


@deferred
def test_a_local_class_resolves_beside_a_missing_name(load):
    m = load("""
    def build():
        class Item: ...
        def take(items: dict[Item, Decimal] | Decimal[Item]) -> Item: ...
        return take
    def count(number: int) -> int: ...
    """)
    found = line(m.build(), m.count).check()
    assert sorted(d.code for d in found) == MISMATCH + UNRESOLVED
    assert not any("annotationlib" in d.message or "ForwardRef" in d.message for d in found)


@since(3, 15)
@pytest.mark.parametrize(
    ("name", "expected"), [("TopologicalSorter", MISMATCH), ("Absent", UNRESOLVED)]
)
def test_a_lazy_import_is_resolved(load_either, monkeypatch, name, expected):
    monkeypatch.delitem(sys.modules, "graphlib", raising=False)
    m = load_either(f"lazy from graphlib import {name}", edge(name, "int"))
    assert codes(line(m.give, m.take)) == expected
