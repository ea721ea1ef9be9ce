"""The builder whose edges follow from its data."""

from dataclasses import dataclass
from typing import Any, TypedDict

import anyio
import pytest
from pydantic import BaseModel

from edgewise.compose import END, START, CompileError, Workflow, const, first_of, passthrough
from graph_kit import a_or_b, accepted, failure, length, refused, tag, upper


class Point(BaseModel):
    x: int
    y: int


class Shape(BaseModel):
    a: Point
    label: str = "shape"


@dataclass
class Question:
    text: str
    user: int


class Answer(TypedDict):
    text: str
    size: int


async def test_fields_are_picked_joined_and_built():
    def write(question: str, size: int, tone: str) -> str:
        return f"{question} {size} {tone}"

    wf = Workflow[Question, Answer]()
    size = wf.add_node("size", length, input=wf.start["text"])
    fields = {"question": wf.start["text"], "size": size, "tone": const("brief")}
    wf.set_output({"text": wf.add_node("write", write, input=fields), "size": size})
    assert await accepted(wf).invoke(Question("why", 7)) == {"text": "why 3 brief", "size": 3}


def shaping(leaves, through_a_node):
    def keep(shape: Shape) -> Shape:
        return shape

    wf = Workflow[str, Shape]()
    wf.add_node("size", length, input=START)
    fields = {"a": leaves}
    wf.set_output(wf.add_node("keep", keep, input=fields) if through_a_node else fields)
    return wf


@pytest.mark.parametrize("through_a_node", [False, True])
async def test_a_nested_model_is_built_and_its_leaves_are_checked(through_a_node):
    app = accepted(shaping({"x": "size", "y": const(5)}, through_a_node))
    assert await app.invoke("ab") == Shape(a=Point(x=2, y=5))
    for leaves, code in [
        ({"x": "size", "y": START}, "TYPE_MISMATCH"),
        ({"x": "size"}, "MISSING_INPUT"),
        ({"x": "size", "y": "size", "z": "size"}, "UNKNOWN_FIELD"),
    ]:
        refused(shaping(leaves, through_a_node), code)


async def test_a_pick_on_the_route_not_taken_is_not_evaluated():
    wf = Workflow[dict[str, str], str]()
    wf.add_branch(wf.start["route"], a_or_b)
    a = wf.add_node("a", upper, input=wf.start["only on a"])
    b = wf.add_node("b", tag("b"), input=wf.start["only on b"])
    wf.set_output(first_of(a, b))
    app = accepted(wf)
    assert await app.invoke({"route": "b", "only on b": "x"}) == "x.b"
    await failure(app, {"route": "a", "only on b": "x"}, "MISSING_INPUT")


async def test_a_switch_lets_each_arm_pick_the_fields_of_its_class():
    wf = Workflow[Question | Point, str | int]()
    wf.add_switch(START, {Question: "ask", Point: "plot"})
    wf.add_node("ask", upper, input=wf.start["text"])
    wf.add_node("plot", passthrough, input=wf.start["x"])
    wf.set_output(first_of("ask", "plot"))
    assert await accepted(wf).batch([Question("why", 7), Point(x=1, y=2)]) == ["WHY", 1]


async def test_a_skip_spreads_to_the_readers_of_a_node():
    ran = []
    wf = Workflow[str, dict[str, str]]()
    wf.add_branch(START, a_or_b, {"a": "a", "b": END})
    wf.add_node("a", tag("a", ran))
    wf.add_node("next", tag("next", ran), input="a")
    wf.set_output({"text": START, "extra": "next"})
    app = accepted(wf)
    assert await app.invoke("b") == {"text": "b"}
    assert ran == []
    assert await app.invoke("a") == {"text": "a", "extra": "a.a.next"}


async def test_an_output_that_was_skipped_is_named():
    wf = Workflow[str, str]()
    wf.add_branch(START, lambda text: text, {"go": "work", "stop": END})
    wf.set_output(wf.add_node("work", upper))
    assert "'work'" in str(await failure(accepted(wf), "stop", "NO_OUTPUT"))


async def test_after_orders_without_data_and_never_skips():
    ran = []

    async def slow(text: str) -> None:
        await anyio.sleep(0.01)
        ran.append("slow")

    wf = Workflow[str, str]()
    wf.add_branch(START, a_or_b, {"a": "slow", "b": END})
    first = wf.add_node("slow", slow)
    wf.set_output(wf.add_node("last", tag("last", ran), input=START, after=[first]))
    app = accepted(wf)
    assert [await app.invoke("a"), await app.invoke("b")] == ["a.last", "b.last"]
    assert ran == ["slow", "last", "last"]


async def test_a_node_that_takes_nothing_may_have_only_after():
    ran = []

    def flush() -> None:
        ran.append("flush")

    wf = Workflow[str, str]()
    wf.set_output(wf.add_node("a", tag("a", ran), input=START))
    wf.add_node("flush", flush, after=["a"])
    assert await accepted(wf).invoke("x") == "x.a"
    assert ran == ["a", "flush"]


def test_after_must_name_a_node():
    wf = Workflow[str, str]()
    wf.add_node("first", upper, input=START)
    wf.set_output(wf.add_node("second", upper, input="first", after=["frist"]))
    assert "'first'" in refused(wf, "UNKNOWN_NODE").hint


def test_hints_name_the_calls_that_a_workflow_has():
    def maybe(text: str) -> str | None: ...

    wf = Workflow[str, Any]()
    wf.add_node("maybe", maybe, input=START)
    wf.add_node("up", upper, input="maybe")
    wf.add_node("orphan", upper)
    hints = " ".join(fault.hint for fault in wf.check())
    assert "set_output" in hints and "input=" in hints and "add_switch" in hints
    assert "add_edge" not in hints and "narrow=" not in hints


def test_the_output_is_set_once_and_before_compile():
    wf = Workflow[str, str]()
    wf.set_output(START)
    wf.set_output(const("other"))
    refused(wf, "BAD_EDGE")
    wf = Workflow[str, str]()
    wf.set_output(START)
    wf.compile()
    with pytest.raises(CompileError, match="ALREADY_COMPILED"):
        wf.set_output(START)
