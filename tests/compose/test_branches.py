"""Routers and switches."""

import enum
import threading
from dataclasses import dataclass
from typing import Any, Literal

import pytest

from edgewise.compose import END, START, Chain, GraphWarning, passthrough
from graph_kit import (
    DAG,
    a_or_b,
    accepted,
    both_modes,
    double,
    failure,
    glue,
    graph,
    length,
    refused,
    upper,
)


class Arm(enum.Enum):
    FIRST = "a"
    SECOND = "b"


@dataclass
class Animal:
    name: str


@dataclass
class Dog(Animal):
    trick: str = "sit"


def by_enum(text: str) -> Arm:
    return Arm(text)


def by_bool(text: str) -> bool:
    return text == "a"


def by_text(text: str) -> str:
    return text


async def by_await(text: str) -> Literal["a", "b"]:
    return text


def by_letters(text: str) -> list[str]:
    return list(text)


def trick(dog: Dog) -> str:
    return dog.trick


def name(animal: Animal) -> str:
    return animal.name


@both_modes
@pytest.mark.parametrize(
    ("router", "targets"),
    [
        (a_or_b, None),
        (a_or_b, ["a", "b"]),
        (a_or_b, {"a": "a", "b": "b"}),
        (by_await, None),
        (by_enum, None),
        (by_enum, ["a", "b"]),
        (by_enum, {Arm.FIRST: "a", Arm.SECOND: "b"}),
        (by_bool, {True: "a", False: "b"}),
        (by_text, ["a", "b"]),
        (by_letters, ["a", "b"]),
        (lambda text: {text}, ["a", "b"]),
        (lambda text: [text, text], ["a", "b"]),
        (lambda text: None if text == "a" else 0, {None: "a", 0: "b"}),
    ],
)
async def test_one_arm_runs_and_what_follows_runs_once(trigger, router, targets):
    ran = []
    g = graph("a format END", "b format", ran=ran, trigger=trigger)
    g.add_branch(START, router, targets)
    app = accepted(g)
    assert [await app.invoke("a"), await app.invoke("b")] == ["a.a.format", "b.b.format"]
    assert ran == ["a", "format", "b", "format"]


@both_modes
@pytest.mark.parametrize(("text", "route"), [("a", "a"), ("c", "bc"), ("d", "bd")])
async def test_no_skipped_node_runs_behind_two_branches(trigger, text, route):
    ran = []
    g = graph("a END", "b", "c END", "d END", ran=ran, trigger=trigger)
    g.add_branch(START, a_or_b)
    g.add_branch("b", lambda text: text[0], ["c", "d"])
    assert await accepted(g).invoke(text) == ".".join([text, *route])
    assert ran == list(route)


async def test_a_node_runs_if_any_branch_picks_it():
    ran = []
    g = graph("1", "2", "3", "meet END", meet=glue, ran=ran, trigger=DAG)
    g.add_branch(START, lambda _: "1", ["1", "2"])
    g.add_branch(START, lambda _: "2", ["2", "3"])
    g.add_edge(["1", "2", "3"], "meet")
    assert await accepted(g).invoke("x") == "x.1+x.2"
    assert sorted(ran) == ["1", "2"]


@both_modes
async def test_a_node_that_two_branches_pick_runs_once(trigger):
    g = graph("a END", trigger=trigger)
    g.add_branch(START, by_text, ["a"])
    g.add_branch(START, by_letters, ["a"])
    assert await accepted(g).invoke("a") == "a.a"


@both_modes
async def test_two_labels_for_one_node_run_it_once(trigger):
    g = graph("a END", trigger=trigger)
    g.add_branch(START, by_letters, {"x": "a", "y": "a"})
    assert await accepted(g).invoke("xy") == "xy.a"


@both_modes
@pytest.mark.parametrize("router", [by_letters, lambda text: list(text)])
async def test_the_arms_of_a_router_that_picks_several_may_join(trigger, router):
    def both(first: str, second: str) -> str:
        return first + second

    g = graph("a", "b", "meet END", meet=both, trigger=trigger)
    g.add_branch(START, router, ["a", "b"])
    g.add_edge({"first": "a", "second": "b"}, "meet")
    app = accepted(g)
    assert await app.invoke("ab") == "ab.aab.b"
    message = str(await failure(app, "a", "NO_OUTPUT"))
    assert "'meet'" in message and "'b'" in message


@both_modes
async def test_no_label_gives_no_output_and_two_conflict(trigger):
    g = graph("a END", "b END", trigger=trigger)
    g.add_branch(START, by_letters, ["a", "b"])
    app = accepted(g)
    await failure(app, "", "NO_OUTPUT")
    await failure(app, "ab", "FAN_IN_CONFLICT")


@both_modes
@pytest.mark.parametrize("label", ["tpyo", None, {"un": "hashable"}, ["left", "tpyo"]])
async def test_an_undeclared_label_lists_the_declared_ones(trigger, label):
    ran = []
    g = graph("a END", "b END", ran=ran, trigger=trigger)
    g.add_branch(START, lambda _: label, {"left": "a", "right": "b"})
    message = str(await failure(accepted(g), "x", "UNKNOWN_ROUTE"))
    assert "'left'" in message and "'right'" in message
    assert ran == []


@pytest.mark.parametrize(
    ("router", "targets", "missing"),
    [
        (a_or_b, ["a"], "'b'"),
        (by_await, {"a": "a"}, "'b'"),
        (by_enum, {Arm.FIRST: "a"}, "SECOND"),
        (by_bool, {True: "a"}, "False"),
    ],
)
def test_a_router_with_known_labels_must_be_covered(router, targets, missing):
    g = graph("a END")
    g.add_branch(START, router, targets)
    assert missing in refused(g, "BRANCH_NOT_COVERED").message


def test_labels_in_a_list_or_beside_none_must_be_covered_too():
    def several(text: str) -> list[Literal["a", "b"]]: ...
    def maybe(text: str) -> Literal["a"] | None: ...

    for router in several, maybe:
        g = graph("a END")
        g.add_branch(START, router, ["a"])
        refused(g, "BRANCH_NOT_COVERED")


def test_a_router_with_open_labels_needs_targets():
    g = graph("a END")
    g.add_branch(START, by_text)
    assert "targets" in str(refused(g, "BAD_EDGE"))


def test_a_router_must_take_what_its_source_gives():
    g = graph("a END", "b END", a=passthrough, b=passthrough, of=(int, int))
    g.add_branch(START, a_or_b)
    assert "router" in refused(g, "TYPE_MISMATCH").message


async def test_a_router_may_take_fields_and_runs_on_the_loop():
    threads = []

    def route(name: str, trick: str) -> bool:
        threads.append(threading.get_ident())
        return name == trick

    g = graph("a END", "b END", a=name, b=trick, of=(Dog, str))
    g.add_branch(START, route, {True: "a", False: "b"})
    assert await accepted(g).invoke(Dog("Rex")) == "sit"
    assert threads == [threading.get_ident()]


@both_modes
async def test_a_branch_may_start_from_a_pick_or_a_join(trigger):
    g = graph("a END", "b", "meet END", meet=glue, of=(Dog, str), trigger=trigger)
    g.add_branch(g.start["name"], a_or_b)
    g.add_branch(["b", "b"], lambda parts: len(parts), {2: "meet"})
    assert await accepted(g).invoke(Dog("bo")) == "bo.b+bo.b"


async def test_a_failing_router_raises_its_own_error():
    g = graph("START a")
    g.add_branch("a", lambda text: {}[text], [END])
    with pytest.raises(KeyError) as caught:
        await accepted(g).invoke("x")
    assert "'a'" in caught.value.__notes__[0]


@both_modes
async def test_an_arm_may_take_a_narrower_type_under_a_check(trigger):
    g = graph("dog END", dog=trick, of=(Animal, str), trigger=trigger)
    g.add_branch(START, lambda _: "dog", ["dog"])
    app = accepted(g)
    assert await app.invoke(Dog("Rex")) == "sit"
    await failure(app, Animal("Tom"), "TYPE_MISMATCH")


def test_an_arm_of_a_disjoint_type_is_refused():
    g = graph("a END", "b END", b=double, of=(str, Any))
    g.add_branch(START, a_or_b)
    assert "'b'" in refused(g, "TYPE_MISMATCH").message


@both_modes
async def test_an_arm_may_take_something_else_than_the_label(trigger):
    g = graph("START size", "a END", a=..., size=length, trigger=trigger)
    g.add_node("a", upper, input=START)
    g.add_branch("size", lambda size: "a", ["a"])
    assert await accepted(g).invoke("x") == "X"


@both_modes
async def test_a_switch_takes_the_first_class_that_matches(trigger):
    runs = "dog END", "animal END", "rest END"
    of = (Animal | int | str | None, str | None)
    g = graph(*runs, dog=trick, animal=name, rest=lambda value: repr(value), of=of, trigger=trigger)
    g.add_switch(START, {Dog: "dog", Animal: "animal", None: END, object: "rest"})
    values = [Dog("Rex"), Animal("Tom"), None, 0, ""]
    assert await accepted(g).batch(values) == ["sit", "Tom", None, "0", "''"]


async def test_the_last_arm_of_a_switch_gets_only_what_is_left():
    g = graph("up END", "none END", up=upper, none=lambda: "none", of=(str | None, str))
    g.add_switch(START, {None: "none", object: "up"})
    assert await accepted(g).batch(["x", None]) == ["X", "none"]


async def test_a_switch_keeps_the_type_arguments_of_a_member():
    def build(of):
        g = graph("glue END", glue=glue, of=(of, str))
        g.add_switch(START, {list: "glue", str: END})
        return g

    assert await accepted(build(list[str] | str)).batch([["x", "y"], "z"]) == ["x+y", "z"]
    refused(build(list[int] | str), "TYPE_MISMATCH")


@pytest.mark.parametrize(("source", "missing"), [(Dog | None, "None"), (Animal, "Animal")])
def test_a_switch_must_cover_its_source(source, missing):
    g = graph("dog END", dog=trick, of=(source, str))
    g.add_switch(START, {Dog: "dog"})
    assert missing in refused(g, "BRANCH_NOT_COVERED").message


def test_swapped_arms_of_a_switch_are_refused():
    g = graph("a END", "b END", b=trick, of=(str | Dog, str))
    g.add_switch(START, {Dog: "a", str: "b"})
    refused(g, "TYPE_MISMATCH")


async def test_a_switch_on_any_fails_at_run_time_without_a_match():
    g = graph("dog END", dog=trick, of=(Any, str))
    g.add_switch(START, {Dog: "dog"})
    app = accepted(g)
    assert await app.invoke(Dog("Rex")) == "sit"
    assert "Dog" in str(await failure(app, 1, "UNKNOWN_ROUTE"))


@both_modes
async def test_a_switch_narrows_an_input_only_behind_its_arm(trigger):
    def build(after_none):
        runs = "arm later END", f"none {after_none}"
        g = graph(*runs, arm=..., later=..., none=..., of=(Dog | None, str), trigger=trigger)
        g.add_node("arm", upper, input=g.start["name"])
        g.add_node("later", trick, input=START)
        g.add_node("none", lambda: "none")
        g.add_switch(START, {Dog: "arm", None: "none"})
        return g

    assert await accepted(build("END")).batch([Dog("Rex"), None]) == ["sit", "none"]
    refused(build("later"), "TYPE_MISMATCH")


@pytest.mark.parametrize(
    "link",
    [
        lambda g: g.add_branch(START, by_bool, {True: "a", False: "a", "maybe": "b"}),
        lambda g: g.add_switch(START, {str: "a", int: "b"}),
        lambda g: g.add_switch(START, {object: "a", str: "b"}),
    ],
)
async def test_an_arm_that_is_never_taken_warns(link):
    g = graph("a END", "b END", b=lambda: "b")
    link(g)
    with pytest.warns(GraphWarning, match="UNUSED_ROUTE"):
        app = g.compile()
    assert await app.invoke("x") == "x.a"


async def test_an_edge_to_the_end_beside_a_branch_warns():
    def log(text: str) -> None: ...

    g = graph("START top END", a=log, b=log)
    g.add_branch("top", a_or_b)
    with pytest.warns(GraphWarning, match="EDGE_AND_BRANCH"):
        app = g.compile()
    assert await app.invoke("x") == "x.top"


async def test_an_edge_to_a_side_effect_beside_a_branch_is_accepted():
    def log(text: str) -> None: ...

    g = graph("START top log", "a END", "b END", log=log)
    g.add_branch("top", a_or_b)
    assert await accepted(g).invoke("a") == "a.top.a"


@both_modes
async def test_branches_in_a_row_are_not_tried_in_every_combination(trigger):
    stages = range(40)
    runs = [f"{arm}{i} top{i + 1}" for i in stages for arm in "ab"]
    g = graph("START top0", "top40 END", *runs, trigger=trigger)
    for i in stages:
        g.add_branch(f"top{i}", a_or_b, {"a": f"a{i}", "b": f"b{i}"})
    assert (await accepted(g).invoke("b")).endswith("b39.top40")


async def test_a_generic_router_has_the_labels_of_its_source():
    def routing(*runs, targets=None):
        g = graph(*runs, of=(Literal["a", "b"], str))
        g.add_branch(START, passthrough, targets)
        return g

    refused(routing("a END", targets=["a"]), "BRANCH_NOT_COVERED")
    assert await accepted(routing("a END", "b END", targets=["a", "b"])).invoke("b") == "b.b"


def test_a_switch_key_that_is_no_class_is_one_error():
    g = graph("glue END", glue=glue, of=(list[str] | str, str))
    g.add_switch(START, {list[str]: "glue", str: END})
    refused(g, "BAD_EDGE")


@pytest.mark.parametrize(
    ("source", "rest", "arm"),
    [
        (float | str, str, "float"),
        (float | bool, bool, "float"),
        (float | int | str, int | str, "rest"),
        (object, object, "rest"),
    ],
)
async def test_an_int_that_stands_for_a_float_goes_to_no_arm_that_cannot_take_it(source, rest, arm):
    def number(value: float) -> str:
        return "float"

    def other(value: rest) -> str:
        return "rest"

    app = Chain[source]().switch({float: number, object: other}).compile()
    assert await app.invoke(0) == arm
    assert await app.invoke(0.5) == "float"
    assert await app.invoke(True if rest is bool else "a") == "rest"
