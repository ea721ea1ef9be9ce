"""What `compile()` leaves behind: a read-only plan, and a blueprint that holds no frames.

Neither shows through the public API yet, so these tests read `_node` and `_spec`.
"""

import gc
import weakref
from dataclasses import FrozenInstanceError, dataclass, fields, is_dataclass
from typing import TypedDict

import pytest

from edgewise.compose import END, START, Chain, Graph, Send, StateGraph, each, runnable


class Tally(TypedDict):
    count: int


def double(value: int) -> int:
    return value * 2


def keep(value: int, state: Tally) -> int:
    return value


def graph_of_every_part():
    def count(state: Tally) -> Tally:
        return state

    def fan_out(state: Tally) -> Send[Tally]:
        return Send("count", state)

    stateful = StateGraph[Tally]()
    stateful.add_node("count", count, fallback=count)
    stateful.add_branch(START, fan_out, ["count"])
    stateful.add_edge("count", END)

    g = Graph[int, list[int], Tally](trigger="all_predecessor")
    g.add_node("double", double, pre=keep, post=keep, fallback=Chain[int]().then(double))
    tally = g.add_node("tally", stateful, input={"count": "double"})
    g.add_node("all", each(runnable(double)), input=["double", tally["count"]])
    g.add_edge(START, "double")
    g.add_edge("all", END)
    return g


def parts_of(plan):
    """Every dataclass of the plan's model that can be reached from it."""
    found, queue = {}, [plan]
    for part in queue:
        is_model = any(cls.__module__.endswith("plan.model") for cls in type(part).__mro__)
        if isinstance(part, list | tuple | dict):
            queue += part.values() if isinstance(part, dict) else part
        elif is_model and is_dataclass(part) and id(part) not in found:
            found[id(part)] = part
            queue += (getattr(part, field.name) for field in fields(part))
    return list(found.values())


def test_no_field_of_a_compiled_plan_can_be_assigned():
    parts = parts_of(graph_of_every_part().compile()._node)
    kinds = "Call Each Function InputBinding InputSpec Link NodeOptions Plan PlanNode"
    assert {type(part).__name__ for part in parts} == set(kinds.split())
    for part in parts:
        for field in fields(part):
            with pytest.raises(FrozenInstanceError):
                setattr(part, field.name, None)


def test_a_blueprint_compiles_again_to_a_new_plan_of_the_same_graph():
    app = graph_of_every_part().compile()
    again = runnable(app._spec.node)
    assert again._node.body is not app._node.body
    assert again.describe() == app.describe()
    assert again.sync.invoke(2) == [8, 8]


def compile_beside(big):
    @dataclass
    class Box:
        value: int

    def pack(value: int) -> "Box":
        return Box(value)

    def unpack(box: "Box") -> int:
        return box.value

    def route(box: "Box") -> str:
        return "on"

    inner = Chain[int]().then(pack, fallback=Chain[int]().then(pack))
    return Chain[list[int]]().then(each(inner.branch(route, {"on": unpack}))).compile()


def test_a_blueprint_keeps_the_local_classes_but_no_other_local():
    class Big:
        pass

    big = Big()
    app, reference = compile_beside(big), weakref.ref(big)
    del big
    gc.collect()
    assert reference() is None
    again = runnable(app._spec.node)
    assert again.describe() == app.describe()
    assert again.sync.invoke([1, 2]) == [1, 2]


def test_functions_of_one_signature_are_read_once_and_each_is_still_called():
    def halve(value: int) -> int:
        return value // 2

    def less(value: int) -> int:
        return value - 1

    async def later(value: int) -> int:
        return value + 10

    def renamed(number: int) -> int:
        return number * 3

    def show(value: int) -> str:
        return str(value)

    app = Chain[int]().then(halve).then(less).then(later).then(renamed).then(show).compile()
    assert app.sync.invoke(8) == "39"
    specs = {name: node.input_spec for name, node in app._node.body.nodes.items()}
    assert specs["halve"] is specs["less"]
    assert list(specs["renamed"].parameters) == ["number"]
