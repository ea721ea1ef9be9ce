"""Which edges compile. The verdicts in the tables are those on which mypy and pyright agree."""

import csv
import importlib
import sys
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any, AnyStr, Generic, Literal, NotRequired, TypedDict, TypeVar

import pytest
from pydantic import BaseModel

from edgewise.compose import END, START, Graph

HERE = Path(__file__).parent
STREAMS = ("Iterator", "Iterable", "Generator", "Awaitable", "Coroutine", "Countdown", "Tokens")
T = TypeVar("T")
Number = TypeVar("Number", bound=float)


class Animal: ...


class Dog(Animal): ...


class Page(BaseModel, Generic[T]):
    item: T


class Query(TypedDict):
    text: str


class Loose(TypedDict):
    text: NotRequired[str]


class Pets(TypedDict):
    pet: Dog


class Zoo(TypedDict):
    pet: Animal


@pytest.mark.parametrize("prefix", ["", "more_"])
def test_every_pair_gets_its_verdict(prefix, line, gives, takes, codes, monkeypatch):
    monkeypatch.syspath_prepend(HERE)
    names = vars(importlib.import_module(f"{prefix}definitions"))
    with open(HERE / f"{prefix}pairs.tsv", newline="") as file:
        rows = list(csv.DictReader(file, delimiter="\t", quoting=csv.QUOTE_NONE))
    wrong = []
    for row in rows:
        source, target = eval(row["source"], names), eval(row["target"], names)
        # An iterator at the top of an annotation means a stream, so it goes in a tuple.
        if prefix and any(word in row["source"] + row["target"] for word in STREAMS):
            source, target = tuple[source], tuple[target]
        expected = [] if row["verdict"] == "accept" else ["TYPE_MISMATCH"]
        if codes(line(gives(source), takes(target))) != expected:
            wrong.append(row)
    assert len(rows) >= 500
    assert wrong == []


@pytest.mark.parametrize(
    ("source", "target", "accepted"),
    [
        (dict[str, list[Dog]], dict[str, list[Animal]], True),
        (set[bool], set[int], True),
        (Query, dict[str, str], True),
        (Query, Mapping[str, str | None], True),
        (Query, dict[str, int], False),
        (Query, Loose, True),
        (Loose, Query, False),
        (Pets, Zoo, True),
        (Zoo, Pets, False),
        (list[Annotated[int, {"not": "hashable"}]], Sequence[Annotated[float, []]], True),
        (Literal[1], Literal[True], False),
    ],
)
def test_a_value_is_handed_over_not_shared(source, target, accepted, line, gives, takes, codes):
    assert codes(line(gives(source), takes(target))) == ([] if accepted else ["TYPE_MISMATCH"])


@pytest.mark.parametrize(
    ("source", "parameter", "result", "right", "wrong"),
    [
        (str, T, T, str, int),
        (list[Dog], Sequence[T], T, Dog, str),
        (int | None, T | None, list[T], list[int], list[None]),
        (tuple[int, str], tuple[T, T], T, int | str, int),
        (Query, Mapping[str, T], T, str, int),
        (Page[int], Page[T], T, int, str),
        (int, T, Page[T], Page[int], Page[str]),
        (bool, Number, Number, bool, str),
        (Literal["a"], AnyStr, AnyStr, str, Literal["a"]),
        (Callable[[int], Dog], Callable[[int], T], T, Dog, int),
    ],
)
def test_variables_bind_from_upstream(
    source, parameter, result, right, wrong, line, gives, takes, codes
):
    middle = takes(parameter)
    middle.__annotations__["return"] = result
    assert codes(line(gives(source), middle, takes(right))) == []
    assert codes(line(gives(source), middle, takes(wrong))) == ["TYPE_MISMATCH"]


@pytest.mark.parametrize("variable", [Number, AnyStr])
def test_a_variable_keeps_to_its_limits(variable, line, gives, takes, codes):
    assert codes(line(gives(Dog), takes(variable))) == ["TYPE_MISMATCH"]


@pytest.mark.parametrize(
    ("source", "target", "accepted"),
    [
        (str | None, str, True),
        (Animal, Dog, True),
        (object, int, True),
        (dict[str, object], Query, True),
        (Sequence[int | str], tuple[int, int], True),
        (str, int, False),
        (Dog, Page, False),
        (list[int], list[str], False),
        (Query, Pets, False),
        (Literal["a"], Literal["b"], False),
    ],
)
def test_narrowing_needs_a_value_in_common(source, target, accepted, gives, takes, codes):
    g = Graph()
    g.add_node("a", gives(source))
    g.add_node("b", takes(target))
    g.add_edge(START, "a")
    g.add_edge("a", "b", narrow=True)
    g.add_edge("b", END)
    assert codes(g) == ([] if accepted else ["TYPE_MISMATCH"])


@pytest.mark.parametrize(
    ("source", "cls", "right", "wrong"),
    [
        (list[int] | str, list, list[int], list[str]),
        (Sequence[int], list, list[int], list[str]),
        (Animal, Dog, Dog, str),
        (Query | None, dict, Query, Pets),
        (Any, int, int, str),
    ],
)
def test_a_switch_arm_keeps_type_arguments(source, cls, right, wrong, gives, takes, codes):
    for target, expected in [(right, []), (wrong, ["TYPE_MISMATCH"])]:
        g = Graph()
        g.add_node("a", gives(source))
        g.add_node("b", takes(target))
        g.add_edge(START, "a")
        g.add_switch("a", {cls: "b", object: END})
        g.add_edge("b", END)
        assert codes(g) == expected


def test_types_print_as_written(line, gives, takes):
    source = dict[str, list[Dog]] | Literal["a", 1] | None
    [fault] = line(gives(source), takes(Callable[[Page[int]], tuple[int, ...]])).check()
    assert "dict[str, list[Dog]] | Literal['a', 1] | None" in fault.message
    assert "Callable[[Page[int]], tuple[int, ...]]" in fault.message


@pytest.mark.skipif(sys.version_info < (3, 12), reason="needs the syntax of Python 3.12")
def test_type_statements_and_inferred_variance(line, gives, takes, codes):
    names = {}
    exec(
        "type Tree[T] = T | list[Tree[T]]\n"
        "type Grows[T] = T | list[Grows[list[T]]]\n"
        "class Gives[T]:\n    def get(self) -> T: ...\n"
        "class Holds[T]:\n    item: T\n",
        names,
    )
    for name, covariant in [("Tree", True), ("Grows", True), ("Gives", True), ("Holds", False)]:
        narrow, wide = names[name][Dog], names[name][Animal]
        assert (codes(line(gives(narrow), takes(wide))) == []) is covariant
        assert codes(line(gives(wide), takes(narrow))) == ["TYPE_MISMATCH"]
