"""The run-time check behind a node that gives `Any`, and the records that joins build."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import (
    Any,
    Generic,
    Literal,
    NamedTuple,
    NewType,
    NotRequired,
    Protocol,
    TypedDict,
    TypeVar,
)

import pytest
from pydantic import BaseModel, Field, ValidationError, field_validator
from typing_extensions import TypeAliasType

from edgewise.compose import END, START, Graph, RunError, const

T = TypeVar("T")
UserId = NewType("UserId", int)
Nested = TypeAliasType("Nested", "int | list[Nested]")


class Row(TypedDict):
    id: str
    note: NotRequired[str]


class Page(BaseModel, Generic[T]):
    item: T


class Named(Protocol):
    name: str


@dataclass
class Person:
    name: str
    tags: list[str] = field(default_factory=list)


class Point(NamedTuple):
    x: float
    y: float = 0


class Order(BaseModel):
    price: float = Field(alias="Price", gt=0)
    tags: list[str] = []
    code: str = ""

    @field_validator("code")
    @classmethod
    def shout(cls, code):
        return code.upper()


class Shelf(Generic[T]):
    size = 3

    def __getitem__(self, index: int) -> T:
        return "book"


class Greets(Protocol):
    def __call__(self, name: str) -> str: ...


def nest(value, depth):
    for _ in range(depth):
        value = [value]
    return value


ACCEPTED = [
    (int, True),
    (float, 1),
    (UserId, 1),
    (Literal["a"] | None, None),
    (Sequence[str], "text"),
    (Mapping[str, list[float]], {"a": [1, 2.0]}),
    (tuple[int, *tuple[str, ...]], (1, "a", "b")),
    (Row, {"id": "a", "more": 1}),
    (Page[int], Page[int](item=1)),
    (Named, Person("a")),
    (type[int], bool),
    (Callable[[str], Person], Person),
    (Callable[[str], int], len),
    (Greets, lambda name: name),
    (Shelf[int], Shelf[int]()),
    (Nested, nest(1, 5_000)),
]
REFUSED = [
    (str, 123, "int 123"),
    (int, "1", "str '1'"),
    (int, 1.0, "float 1.0"),
    (Literal[1], True, "bool True"),
    (Literal["a"], [], "list []"),
    (Sequence[int], "text", "str 'text'"),
    (tuple[int, int], [1, 2], "list [1, 2]"),
    (tuple[int, int], (1, "a"), "tuple whose [1] is str 'a', not int"),
    (Shelf[int], Shelf[str](), "Shelf"),
    (Greets, lambda: "", "function"),
    (Row, {}, "dict that lacks the key 'id'"),
    (list[Row] | None, [{"id": "a"}, {"id": None}], "list whose [1]['id'] is None, not str"),
    (dict[str, int], {1: 1}, "dict whose <key> is int 1, not str"),
    (Page[int], {"item": 1}, "dict {'item': 1}"),
    (Page[int], Page[str](item="a"), "Page[str](item='a')"),
    (Named, 1, "int that lacks the attribute 'name'"),
    (Callable[[], int], lambda needed: 1, "function"),
    (Nested, nest("x", 5_000), "is str 'x'"),
    (int, "x" * 100_000, "..."),
]


async def test_a_value_that_fits_is_passed_on_untouched(line, gives, takes):
    for declared, value in ACCEPTED:
        assert await line(gives(Any, value), takes(declared)).compile().invoke(0) is value


async def test_a_value_that_does_not_fit_is_described(line, gives, takes):
    for declared, value, words in REFUSED:
        with pytest.raises(RunError) as caught:
            await line(gives(Any, value), takes(declared)).compile().invoke(0)
        assert caught.value.code == "TYPE_MISMATCH"
        assert "'n0'" in str(caught.value)
        assert words in str(caught.value)
        assert len(str(caught.value)) < 600


@pytest.mark.parametrize("declared", [list, list[Any], list[dict[str, Any]]])
async def test_an_any_at_any_depth_is_checked(declared, line, gives, takes):
    app = line(gives(declared, [{"a": 1}]), takes(list[dict[str, str]])).compile()
    with pytest.raises(RunError, match=r"\[0\]\['a'\] is int 1"):
        await app.invoke(0)


async def test_a_check_consumes_no_iterator(line, gives, takes):
    app = line(gives(Any, [iter("ab")]), takes(list[Iterable[str]])).compile()
    [letters] = await app.invoke(0)
    assert list(letters) == ["a", "b"]


async def test_a_check_ends_on_a_cyclic_value(line, gives, takes):
    ring = [1]
    ring.append(ring)
    app = line(gives(Any, ring), takes(Nested)).compile()
    assert await app.invoke(0) is ring
    ring.append("x")
    with pytest.raises(RunError, match=r"\[2\] is str 'x'"):
        await app.invoke(0)


def fed(node, source):
    g = Graph()
    g.add_node("node", node, input=source)
    g.add_edges(START, "node", END)
    return g


def constants(**values):
    return {name: const(value) for name, value in values.items()}


async def test_a_join_builds_each_kind_of_record(takes):
    for cls, values in [(Person, {"name": "a"}), (Point, {"x": 1}), (Row, {"id": "a"})]:
        built = await fed(takes(cls), constants(**values)).compile().invoke(0)
        assert built == cls(**values)
        assert type(built) is type(cls(**values))


async def test_a_model_is_built_by_field_name_and_validated_but_not_coerced(takes):
    tags = ["new"]
    order = await fed(takes(Order), constants(price=3, tags=tags, code="a")).compile().invoke(0)
    assert type(order.price) is int
    assert order.tags is tags
    assert order.code == "A"
    with pytest.raises(ValidationError, match="greater than 0"):
        await fed(takes(Order), constants(price=0)).compile().invoke(0)


async def test_a_join_sets_a_field_that_init_does_not_take(takes):
    @dataclass
    class Tally:
        name: str
        count: int = field(init=False, default=0)

    built = await fed(takes(Tally), constants(name="a", count=2)).compile().invoke(0)
    assert (built.name, built.count) == ("a", 2)


async def test_a_model_is_built_from_a_value_that_cannot_be_compared(takes):
    class Array:
        def __eq__(self, other):
            raise ValueError("ambiguous")

    class Holder(BaseModel):
        items: list[Any]

        @field_validator("items")
        @classmethod
        def renew(cls, items):
            return [Array() for _ in items]

    given = [Array()]
    built = await fed(takes(Holder), constants(items=given)).compile().invoke(0)
    assert built.items[0] is not given[0]


def test_a_constant_has_its_narrowest_type(takes, codes):
    for value, right, wrong in [
        ("a", Literal["a", "b"], Literal["b"]),
        ([], list[int], dict),
        ({}, dict[int, str], Row),
        ({"id": "a"}, Row, dict[str, int]),
        (list(range(1000)), list[int], list[str]),
        ((1, "a"), tuple[int, str], tuple[str, int]),
        ({1: "a"}, dict[int, str], dict[str, str]),
        ({"a": 1}, dict[Literal["a", "b"], int], dict[Literal["b"], int]),
        ([{"id": str(i)} for i in range(99)], list[Row], list[dict[str, int]]),
        ([(i, [i, "a"]) for i in range(99)], list[tuple[int, list[int | str]]], list[tuple[int]]),
        (nest(1, 100), list[list], list[int]),
    ]:
        assert codes(fed(takes(right), const(value))) == []
        assert codes(fed(takes(wrong), const(value))) == ["TYPE_MISMATCH"]


@pytest.mark.parametrize(
    ("declared", "value", "key", "picked"),
    [
        (Page[int], Page[int](item=7), "item", 7),
        (Point, Point(1.5), 0, 1.5),
        (Person | Named, Person("a"), "name", "a"),
        (tuple[int, str], (1, "a"), -1, "a"),
        (Mapping[str, int], {"k": 1}, "k", 1),
        (Mapping[Literal["k"], int], {"k": 1}, "k", 1),
        (Shelf[str], Shelf(), 0, "book"),
        (Shelf[str], Shelf(), "size", 3),
    ],
)
async def test_a_pick_is_typed(declared, value, key, picked, gives, takes, codes):
    def graph(target):
        g = Graph()
        whole = g.add_node("whole", gives(declared, value))
        g.add_node("part", takes(target), input=whole[key])
        g.add_edge(START, "whole")
        g.add_edge("part", END)
        return g

    assert await graph(type(picked)).compile().invoke(0) == picked
    assert codes(graph(bytes)) == ["TYPE_MISMATCH"]
