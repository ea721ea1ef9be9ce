"""Every kind of callable shows its types, with annotations postponed."""

from __future__ import annotations

import functools
import gc
import inspect
import operator
import weakref
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from dataclasses import dataclass
from enum import Enum
from typing import (
    TYPE_CHECKING,
    Annotated,
    Any,
    Generic,
    Literal,
    NamedTuple,
    NewType,
    NotRequired,
    TypedDict,
    TypeVar,
)

import pytest
from pydantic import BaseModel

from edgewise.compose import END, START, Graph, runnable

if TYPE_CHECKING:
    from decimal import Decimal

T = TypeVar("T")


def logged(fn):
    @functools.wraps(fn)
    def wrapper(*args, **kwargs):
        return fn(*args, **kwargs)

    return wrapper


def with_width(fn):
    @functools.wraps(fn)
    async def wrapper(number):
        return fn(1, number)

    return wrapper


def renaming(fn):
    @functools.wraps(fn)
    def wrapper(value):
        return fn(value)

    return wrapper


def with_signature(fn):
    wrapper = logged(fn)
    wrapper.__signature__ = inspect.signature(fn)
    return wrapper


def show(number: int) -> str:
    return str(number)


def pad(width: float, number: int) -> str:
    return str(number).rjust(width)


async def show_later(number: int) -> str:
    return str(number)


def promise(number: int) -> Awaitable[str]:
    return show_later(number)


async def spell(number: int) -> AsyncIterator[str]:
    for digit in str(number):
        yield digit


class Shower(Generic[T]):
    def show(self, value: T) -> str:
        return str(value)

    async def __call__(self, value: T) -> str:
        return str(value)

    @classmethod
    def of_class(cls, number: int) -> str:
        return str(number)


class IntShower(Shower[int]): ...


class Digits(str):
    def __new__(cls, number: int):
        return super().__new__(cls, number)


INT_TO_STR = {
    "function": show,
    "awaitable": promise,
    "partial": functools.partial(pad, 1),
    "partial by keyword": functools.partial(pad, width=1),
    "cached": functools.cache(show),
    "wrapped coroutine": logged(show_later),
    "wrapped generator": logged(spell),
    "wrapper that supplies an argument": with_width(pad),
    "wrapper that renames a parameter": renaming(show),
    "wrapper that states its signature": with_signature(show_later),
    "static method object": staticmethod(show),
    "method of a generic instance": Shower[int]().show,
    "inherited method": IntShower().show,
    "class method": Shower.of_class,
    "callable object": IntShower(),
    "class": Digits,
}


@pytest.mark.parametrize("kind", INT_TO_STR)
async def test_a_callable_shows_its_types(kind, line, gives, takes, codes):
    node = INT_TO_STR[kind]
    assert await line(gives(int, 42), node, takes(str)).compile().invoke(0) == "42"
    assert codes(line(gives(bytes), node)) == ["TYPE_MISMATCH"]
    assert codes(line(node, takes(bytes))) == ["TYPE_MISMATCH"]


UserId = NewType("UserId", int)


class Size(Enum):
    SMALL = 1


class Count(NamedTuple):
    number: int


class Tally(TypedDict):
    number: int


class Total(BaseModel):
    number: int


@dataclass
class Box(Generic[T]):
    item: T

    def same(self: T, _: int) -> T:
        return self


@pytest.mark.parametrize(
    ("node", "declared", "made"),
    [
        (UserId, UserId, 1),
        (Size, Size, Size.SMALL),
        (Count, Count, Count(1)),
        (Tally, Tally, {"number": 1}),
        (Total, Total, Total(number=1)),
        (Box, Box[int], Box(1)),
        (Box[str]("a").same, Box[str], Box("a")),
    ],
)
async def test_a_class_gives_its_instances(node, declared, made, line, gives, takes, codes):
    assert await line(gives(int, 1), node, takes(declared)).compile().invoke(0) == made
    assert codes(line(gives(int), node, takes(Box[bytes]))) == ["TYPE_MISMATCH"]


@pytest.mark.parametrize(
    ("declared", "stated"),
    [(Literal["a"], Literal["a"]), (UserId, int), (Callable[[], int], Any)],
)
def test_a_runnable_states_the_nearest_plain_type(declared, stated, gives):
    assert runnable(gives(declared)).output_type == stated


def test_variables_bind_inside_a_callable(line, gives, takes, codes):
    def later(value: T) -> Callable[[], T]: ...

    def feed(pair: tuple[T, Callable[[T], None]]) -> T: ...

    assert codes(line(gives(int), later, takes(Callable[[], int]))) == []
    assert codes(line(gives(int), later, takes(Callable[[], str]))) == ["TYPE_MISMATCH"]
    assert codes(line(gives(tuple[bool, Callable[[int], None]]), feed, takes(bool))) == []
    assert codes(line(gives(tuple[str, Callable[[int], None]]), feed)) == ["TYPE_MISMATCH"]


@pytest.mark.parametrize(
    "node", [len, str.upper, list, int, float, sorted, ", ".join, operator.itemgetter(0)]
)
async def test_a_builtin_gets_the_value(node, line):
    assert await line(node).compile().invoke("21") == node("21")


def test_one_missing_name_leaves_the_rest_checked(line, gives, takes, codes):
    def total(prices: list[Decimal]) -> int: ...

    [warning] = line(gives(list[str]), total, takes(int)).check()
    assert warning.code == "UNRESOLVED_TYPE"
    assert "list[Decimal]" in warning.message
    assert "TYPE_MISMATCH" in codes(line(total, takes(str)))
    assert "TYPE_MISMATCH" in codes(line(gives(str), total))


def test_a_missing_name_may_be_looked_into_or_called(line, gives, codes):
    def total(prices: list[Annotated[Decimal.Part, Decimal(1)]]) -> int: ...

    assert codes(line(gives(list[str]), total)) == ["UNRESOLVED_TYPE"]
    assert "TYPE_MISMATCH" in codes(line(gives(str), total))


class Pair(tuple[int, str]): ...


@pytest.mark.parametrize(("source", "item"), [(Pair, int | str), (enumerate[str], tuple[int, str])])
def test_the_items_of_an_iterable_are_known(source, item, line, gives, takes, codes):
    assert codes(line(gives(source), takes(Iterable[item]))) == []
    assert codes(line(gives(source), takes(Iterable[int]))) == ["TYPE_MISMATCH"]


def test_local_classes_resolve_even_inside_each_other(takes, codes):
    @dataclass
    class Doc:
        text: str

    class Found(TypedDict):
        docs: list[Doc]
        note: NotRequired[str]

    def find(query: str) -> Found: ...

    for target, expected in [(list[Doc], []), (list[str], ["TYPE_MISMATCH"])]:
        g = Graph()
        found = g.add_node("find", find)
        g.add_node("use", takes(target), input=found["docs"])
        g.add_edge(START, "find")
        g.add_edge("use", END)
        assert codes(g) == expected


def test_a_callers_variable_does_not_hide_a_type(takes, codes):
    int = "not a type"  # noqa: F841

    def count(text: str) -> int: ...

    g = Graph()
    g.add_node("count", count)
    g.add_node("use", takes(str))
    g.add_edges(START, "count", "use", END)
    assert codes(g) == ["TYPE_MISMATCH"]


def test_a_local_class_goes_with_its_graph():
    def build():
        @dataclass
        class Tree:
            children: list[Tree]

        def first(tree: Tree) -> Tree: ...

        g = Graph()
        g.add_node("first", first)
        g.add_edges(START, "first", END)
        g.compile()
        return weakref.ref(Tree)

    tree = build()
    gc.collect()
    assert tree() is None


def test_a_runnable_states_its_types_so_that_pydantic_can_read_them():
    import typing

    from pydantic import TypeAdapter

    class Place(typing.TypedDict):
        city: str
        zone: typing.NotRequired[typing.Literal["n", "s"]]

    def plan(places: list[Place], days: tuple[int, int] | None = None, *, by: str) -> set[str]: ...

    app = runnable(plan)
    given = '{"places": [{"city": "Oslo"}], "days": [1, 2], "by": "rail"}'
    expected = {"places": [{"city": "Oslo"}], "days": (1, 2), "by": "rail"}
    assert TypeAdapter(app.input_type).validate_json(given) == expected
    assert app.output_type == set[str]
