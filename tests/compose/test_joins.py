"""Source expressions, `input=`, and separate edges that deliver together."""

import copy
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, NotRequired, TypedDict

import anyio
import pytest
from pydantic import BaseModel

from edgewise.compose import END, START, Context, Graph, const, first_of, passthrough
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
    tag,
    upper,
)


class Model(BaseModel):
    text: str
    times: int = 2


@dataclass
class Data:
    text: str
    times: int = 2


class Named(NamedTuple):
    text: str
    times: int = 2


class Typed(TypedDict):
    text: str
    times: NotRequired[int]


class Text(TypedDict):
    text: str


class Times(TypedDict):
    times: int


records = pytest.mark.parametrize("record", [Model, Data, Named, Typed])


def repeat(text: str, times: int) -> str:
    return text * times


def pair(first: str, second: str = "none") -> str:
    return f"{first}|{second}"


def as_text(text: str) -> Text:
    return {"text": text}


def as_times(text: str) -> Times:
    return {"times": len(text)}


def keep_mapping(fields: dict[str, str]) -> dict[str, str]:
    return fields


def twice(text: str, ctx: Context) -> bool:
    return ctx.visit == 2


def wired(source, node=passthrough, of=(str, Any), **options):
    """A graph in which `source(g)` feeds one node."""
    g = graph("node END", node=node, of=of, **options)
    g.add_edge(source(g), "node")
    return g


@both_modes
async def test_a_list_join_keeps_its_order_whoever_finishes_first(trigger):
    async def slow(text: str) -> str:
        await anyio.sleep(0.01)
        return "slow"

    g = graph("START a", "START slow", slow=slow, of=(str, list[str]), trigger=trigger)
    g.add_edge(["slow", START, "a", const("!"), "a"], END)
    assert await accepted(g).invoke("x") == ["slow", "x", "x.a", "!", "x.a"]


def test_each_item_of_a_list_join_is_checked():
    fault = refused(wired(lambda g: [START, const(1)], glue), "TYPE_MISMATCH")
    assert "const(1)" in fault.message


@both_modes
async def test_joins_nest(trigger):
    g = wired(lambda g: {"a": [START, {"b": START}], "c": {"d": const(1)}}, trigger=trigger)
    assert await accepted(g).invoke("x") == {"a": ["x", {"b": "x"}], "c": {"d": 1}}


@both_modes
@pytest.mark.parametrize("value", [None, 0, "", [], "a"])
async def test_a_constant_alone_delivers(trigger, value):
    g = wired(lambda g: const(value), trigger=trigger)
    assert await accepted(g).invoke("x") == value


async def test_a_constant_fits_a_literal_that_lists_it():
    def write(text: str, tone: Literal["brief", "long"]) -> str:
        return f"{text} {tone}"

    app = accepted(wired(lambda g: {"text": START, "tone": const("brief")}, write))
    assert await app.invoke("x") == "x brief"
    refused(wired(lambda g: {"text": START, "tone": const("loud")}, write), "TYPE_MISMATCH")


async def test_keys_bind_parameters_and_defaults_fill_the_rest():
    assert await accepted(wired(lambda g: {"first": START}, pair)).invoke("x") == "x|none"
    both = wired(lambda g: {"second": const("y"), "first": START}, pair)
    assert await accepted(both).invoke("x") == "x|y"


@records
async def test_a_dict_join_builds_the_record_that_its_target_takes(record):
    def keep(value: record) -> record:
        return value

    built = await accepted(wired(lambda g: {"text": START}, keep)).invoke("x")
    assert (type(built), built) == (type(record(text="x")), record(text="x"))


@records
@pytest.mark.parametrize(
    ("fields", "code", "named"),
    [
        ({"text": START, "tmies": const(1)}, "UNKNOWN_FIELD", "'times'"),
        ({"times": const(1)}, "MISSING_INPUT", "'text'"),
        ({"text": START, "times": START}, "TYPE_MISMATCH", "times"),
    ],
)
def test_the_fields_of_a_built_record_are_checked(record, fields, code, named):
    def keep(value: record) -> record:
        return value

    assert named in str(refused(wired(lambda g: fields, keep), code))


async def test_a_key_that_names_the_parameter_binds_it_before_any_field():
    def show(text: Data) -> str:
        return text.text

    assert await accepted(wired(lambda g: {"text": const(Data("y"))}, show)).invoke("x") == "y"


async def test_a_built_model_coerces_nothing():
    def keep(value: Model) -> Model:
        return value

    app = accepted(wired(lambda g: {"text": const("x"), "times": START}, keep, of=(Any, Model)))
    await failure(app, "3", "TYPE_MISMATCH")


async def test_the_values_of_a_built_mapping_are_checked():
    def count(fields: Mapping[str, str]) -> int:
        return len(fields)

    assert await accepted(wired(lambda g: {"a": START, "b": START}, count)).invoke("x") == 2
    refused(wired(lambda g: {"a": START, "b": const(1)}, count), "TYPE_MISMATCH")


@records
async def test_a_field_is_picked_with_its_type(record):
    app = accepted(wired(lambda g: g.start["text"], upper, of=(record, str)))
    assert await app.invoke(record(text="x")) == "X"
    refused(wired(lambda g: g.start["text"], double, of=(record, int)), "TYPE_MISMATCH")
    typo = wired(lambda g: g.start["txet"], upper, of=(record, str))
    assert "'text'" in refused(typo, "UNKNOWN_FIELD").hint


async def test_picks_go_through_keys_indexes_and_fields():
    of = (dict[str, list[tuple[int, Data]]], str)
    app = accepted(wired(lambda g: g.start["rows"][-1][1]["text"], upper, of=of))
    assert await app.invoke({"rows": [(1, Data("x")), (2, Data("y"))]}) == "Y"
    refused(wired(lambda g: g.start["rows"][0][0], upper, of=of), "TYPE_MISMATCH")
    refused(wired(lambda g: g.start["rows"][0][2], upper, of=of), "UNKNOWN_FIELD")
    assert "rows" in str(await failure(app, {}, "MISSING_INPUT"))
    await failure(app, {"rows": []}, "MISSING_INPUT")


def test_a_pick_from_something_that_may_be_none_is_refused():
    [fault] = wired(lambda g: g.start["text"], upper, of=(Data | None, str)).check()
    assert fault.severity == "error" and "None" in fault.message


async def test_a_field_that_every_member_has_is_picked_from_a_union():
    app = accepted(wired(lambda g: g.start["text"], upper, of=(Data | Typed, str)))
    assert await app.batch([Data("x"), {"text": "y"}]) == ["X", "Y"]


async def test_a_pick_sees_the_whole_value_of_a_stream():
    def pieces(text: str) -> Iterator[dict[str, str]]:
        for letter in text:
            yield {"text": letter}

    g = graph("START pieces", "up END", pieces=pieces, up=upper)
    g.add_edge(g["pieces"]["text"], "up")
    assert await accepted(g).invoke("xy") == "XY"


@both_modes
async def test_mappings_that_arrive_together_merge(trigger):
    g = graph("START a c END", "START b c", a=as_text, b=as_times, c=repeat, trigger=trigger)
    assert await accepted(g).invoke("xy") == "xyxy"


@both_modes
async def test_mappings_merge_at_the_end(trigger):
    g = graph("START a END", "START b END", a=as_text, b=as_times, of=(str, Typed), trigger=trigger)
    assert await accepted(g).invoke("xy") == {"text": "xy", "times": 2}


@both_modes
def test_merged_mappings_are_checked_together(trigger):
    def needs_more(text: str, times: int, tone: str) -> str: ...
    def wrong(text: str, times: str) -> str: ...

    def merging_into(node):
        return graph("START a c END", "START b c", a=as_text, b=as_times, c=node, trigger=trigger)

    assert "'tone'" in refused(merging_into(needs_more), "MISSING_INPUT").message
    assert "times" in refused(merging_into(wrong), "TYPE_MISMATCH").message


@both_modes
def test_arms_that_exclude_each_other_do_not_complete_each_other(trigger):
    g = graph("a c END", "b c", a=as_text, b=as_times, c=repeat, trigger=trigger)
    g.add_branch(START, a_or_b)
    refused(g, "MISSING_INPUT")


@both_modes
@pytest.mark.parametrize("runs", [("START a END", "START b END"), ("START a c END", "START b c")])
async def test_a_key_from_two_mappings_is_a_conflict(trigger, runs):
    def fields(text: str) -> dict[str, str]:
        return {"same": text}

    nodes = {"a": fields, "b": fields} | ({"c": passthrough} if "c" in runs[0] else {})
    app = accepted(graph(*runs, **nodes, of=(str, dict[str, str]), trigger=trigger))
    message = str(await failure(app, "x", "FAN_IN_CONFLICT"))
    assert "'same'" in message and "'a'" in message and "'b'" in message


@both_modes
def test_values_that_arrive_together_are_refused_with_the_join_to_write(trigger):
    fault = refused(graph("START a c END", "START b c", trigger=trigger), "FAN_IN_CONFLICT")
    assert '["a", "b"]' in fault.hint


@both_modes
async def test_untyped_values_that_arrive_together_conflict_at_run_time(trigger):
    g = graph("START a END", "START b END", a=lambda x: x, b=lambda x: x, trigger=trigger)
    await failure(accepted(g), "x", "FAN_IN_CONFLICT")


@both_modes
async def test_edges_into_a_node_with_an_input_say_only_when(trigger):
    ran = []
    g = graph("START a c END", "START b c", a=length, c=..., trigger=trigger)
    g.add_node("c", tag("c", ran), input=START)
    assert await accepted(g).invoke("x") == "x.c"
    assert ran == ["c"]


@both_modes
async def test_an_input_is_the_edge_of_a_node_that_nothing_leads_to(trigger):
    g = graph("START a b", "c END", c=..., trigger=trigger)
    g.add_node("c", pair, input={"first": "b", "second": START})
    assert await accepted(g).invoke("x") == "x.a.b|x"


def test_an_input_from_a_node_that_runs_later_is_missing():
    g = graph("START a b END", a=...)
    g.add_node("a", upper, input="b")
    assert "'b'" in refused(g, "MISSING_INPUT").message


async def test_an_optional_field_is_left_out_until_its_source_has_run():
    g = graph("START a", "b a", a=...)
    g.add_node("a", pair, input={"first": START, "second": "b"})
    g.add_branch("a", twice, {True: END, False: "b"})
    assert await accepted(g).invoke("x") == "x|x|none.b"


async def test_a_dag_waits_for_the_sources_of_an_input():
    g = graph("START c END", "START a b", c=..., trigger=DAG)
    g.add_node("c", upper, input="b")
    assert await accepted(g).invoke("x") == "X.A.B"


@both_modes
def test_a_join_of_arms_that_exclude_each_other_is_never_ready(trigger):
    def both(first: str, second: str) -> str: ...

    g = graph("a", "b", "c END", c=both, trigger=trigger)
    g.add_branch(START, a_or_b)
    g.add_edge({"first": "a", "second": "b"}, "c")
    refused(g, "JOIN_NEVER_READY")


def test_a_join_in_a_loop_cannot_wait_for_a_node_outside_it():
    g = graph("START outside", "START top", meet=glue)
    g.add_edge(["outside", "top"], "meet")
    g.add_branch("meet", twice, {True: END, False: "top"})
    assert "input=" in refused(g, "JOIN_NEVER_READY").hint


async def test_a_join_in_a_loop_always_has_the_start_and_constants():
    g = graph("START top", meet=glue)
    g.add_edge([START, const("!"), "top"], "meet")
    g.add_branch("meet", twice, {True: END, False: "top"})
    assert await accepted(g).invoke("x") == "x+!+x+!+x.top.top"


async def test_a_join_after_a_loop_holds_the_latest_delivery():
    g = graph("START lap", "done", "meet END", meet=glue)
    g.add_branch("lap", twice, {True: "done", False: "lap"})
    g.add_edge(["lap", "done"], "meet")
    assert await accepted(g).invoke("x") == "x.lap.lap+x.lap.lap.done"


@pytest.mark.parametrize(
    ("source", "node", "results"),
    [
        (["a", "b"], glue, ["a.a", "b.b"]),
        ([START, "a", "b"], glue, ["a+a.a", "b+b.b"]),
        (first_of("a", "b"), upper, ["A.A", "B.B"]),
        (first_of("a", const("none"), "b"), upper, ["A.A", "NONE"]),
        ({"first": first_of("b", "a"), "second": "a"}, pair, ["a.a|a.a", "b.b|none"]),
        ({"x": "a", "y": "b"}, keep_mapping, [{"x": "a.a"}, {"y": "b.b"}]),
        ({"x": "a", "y": "b"}, lambda fields: fields, [{"x": "a.a"}, {"y": "b.b"}]),
        ({"x": "a", "y": "b"}, lambda joined: joined, [{"x": "a.a"}, {"y": "b.b"}]),
    ],
)
async def test_a_dag_join_leaves_out_what_was_skipped(source, node, results):
    g = graph("a", "b", "c END", c=node, of=(str, Any), trigger=DAG)
    g.add_branch(START, a_or_b)
    g.add_edge(source, "c")
    assert await accepted(g).batch(["a", "b"]) == results


@pytest.mark.parametrize(
    ("source", "node"), [({"first": "a", "second": START}, pair), (["a"], glue)]
)
async def test_a_dag_join_without_what_it_needs_skips_its_target(source, node):
    g = graph("a", "b END", "c END", c=node, trigger=DAG)
    g.add_branch(START, a_or_b)
    g.add_edge(source, "c")
    assert await accepted(g).invoke("b") == "b.b"


def test_every_source_of_first_of_is_checked():
    refused(wired(lambda g: first_of(START, const(1)), upper, trigger=DAG), "TYPE_MISMATCH")


@both_modes
@pytest.mark.parametrize(("cloner", "distinct"), [(None, 1), (copy.deepcopy, 2)])
async def test_a_fan_out_shares_one_object_unless_a_cloner_is_named(trigger, cloner, distinct):
    g = Graph[list[int], list[list[int]]](trigger=trigger, copy=cloner)
    g.add_edge([g.add_node(name, passthrough, input=START) for name in "ab"], END)
    values = await accepted(g).invoke([1])
    assert values == [[1], [1]]
    assert len(set(map(id, values))) == distinct


@both_modes
async def test_a_generic_node_gives_the_merged_mapping(trigger):
    nodes = {"a": as_text, "b": as_times, "same": passthrough, "c": repeat}
    g = graph("START a same c END", "START b same", **nodes, trigger=trigger)
    assert await accepted(g).invoke("xy") == "xyxy"
