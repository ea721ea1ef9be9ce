"""The builder for steps in a row."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import partial

import pytest

from edgewise.compose import START, Chain, Context, passthrough
from graph_kit import a_or_b, accepted, chunks, double, failure, graph, length, refused, tag, upper


def report(text: str, size: int) -> str:
    return f"{text}:{size}"


def trail(names: list[str], ctx: Context) -> list[str]:
    return [*names, ctx.path[-1]]


class Trail:
    def invoke(self, names: list[str], ctx: Context) -> list[str]:
        return trail(names, ctx)


async def test_a_chain_never_changes_even_once_compiled():
    base = Chain[str]().then(tag("a"))
    left, right = base.then(tag("b")), base.then(length)
    assert [await accepted(chain).invoke("x") for chain in (left, right, base)] == [
        "x.a.b",
        3,
        "x.a",
    ]
    assert await accepted(base.then(upper)).invoke("x") == "X.A"


def test_an_empty_chain_says_that_then_returns_a_new_one():
    chain = Chain[str]()
    chain.then(upper)
    assert "returns a new" in refused(chain, "BAD_NODE").hint


@pytest.mark.parametrize(
    "chain",
    [
        Chain[str]().parallel({}),
        Chain[str]().parallel([upper, length]),
        Chain[str]().branch(a_or_b, {}),
        Chain[str]().switch({}),
        Chain[str]().branch(a_or_b, {"a": "a name", "b": upper}),
    ],
)
def test_a_step_without_nodes_is_refused(chain):
    refused(chain, "BAD_NODE")


async def test_steps_are_named_after_their_function_or_class():
    chain = Chain[list[str]]().then(trail).then(Trail()).then(trail).then(trail, name="mine")
    names = await accepted(chain.then(partial(trail)).then(Trail())).invoke([])
    assert names == ["trail", "Trail", "trail_2", "mine", "trail_3", "Trail_2"]


def test_a_given_name_must_be_unique():
    refused(Chain[str]().then(upper, name="a").then(upper, name="a"), "DUPLICATE_NODE")


def test_the_output_type_is_inferred():
    sizes = Chain[str]().then(length).then(passthrough)
    accepted(graph("START a END", a=sizes, of=(str, int)))
    refused(graph("START a END", a=sizes), "TYPE_MISMATCH")
    refused(graph("START a END", a=sizes.compile()), "TYPE_MISMATCH")


async def test_parallel_gives_typed_fields():
    both = Chain[str]().parallel({"text": passthrough, "size": length})
    assert await accepted(both).invoke("xy") == {"text": "xy", "size": 2}
    assert await accepted(both.then(report)).invoke("xy") == "xy:2"
    assert await accepted(Chain[str]().then(both).then(report)).invoke("xy") == "xy:2"
    swapped = Chain[str]().parallel({"text": length, "size": length})
    refused(swapped.then(report), "TYPE_MISMATCH")
    refused(Chain[str]().then(swapped).then(report), "TYPE_MISMATCH")
    refused(Chain[str]().parallel({"text": upper}).then(report), "MISSING_INPUT")


async def test_parallels_may_follow_each_other_with_the_same_keys():
    both = Chain[str]().parallel({"text": upper, "size": length})
    again = both.parallel({"text": report, "size": lambda text, size: size + 1})
    assert await accepted(again.then(report)).invoke("x") == "X:1:2"


async def test_the_keys_of_a_parallel_may_be_any_text():
    app = accepted(Chain[str]().parallel({START: upper, "": length}))
    assert await app.invoke("x") == {START: "X", "": 1}


async def test_a_branch_gives_the_union_of_its_arms():
    def either(value: str | int) -> str:
        return repr(value)

    forked = Chain[str]().branch(a_or_b, {"a": upper, "b": length})
    assert await accepted(forked.then(either)).batch(["a", "b"]) == ["'A'", "1"]
    refused(forked.then(upper), "TYPE_MISMATCH")
    refused(graph("START a END", a=forked), "TYPE_MISMATCH")


async def test_branches_switches_and_parallels_follow_each_other():
    chain = (
        Chain[str]()
        .branch(a_or_b, {"a": upper, "b": Chain[str]().then(length).then(double)})
        .switch({str: passthrough, int: lambda number: "b" * number})
        .branch(a_or_b, {"a": upper, "b": upper})
        .parallel({"text": passthrough, "size": length})
        .branch(lambda text, size: size > 1, {True: report, False: lambda: "short"})
    )
    assert await accepted(chain).batch(["a", "b"]) == ["short", "BB:2"]


def test_a_switch_narrows_and_must_cover():
    refused(Chain[str | int]().switch({str: upper}), "BRANCH_NOT_COVERED")
    refused(Chain[str | int]().switch({str: double, int: upper}), "TYPE_MISMATCH")


async def test_a_router_that_picks_two_arms_drops_neither():
    both = Chain[str]().branch(lambda _: ["a", "b"], {"a": tag("a"), "b": tag("b")})
    await failure(accepted(both.then(upper)), "x", "FAN_IN_CONFLICT")
    await failure(accepted(both.switch({str: upper})), "x", "FAN_IN_CONFLICT")


async def test_chunks_flow_through_an_arm():
    def spell(text: str) -> Iterator[str]:
        yield from text

    app = accepted(Chain[str]().branch(a_or_b, {"a": spell, "b": upper}))
    assert await chunks(app.stream("ab")) == ["a", "b"]


async def test_a_step_may_read_an_earlier_one():
    chain = Chain[str]().then(length).then(double)
    app = accepted(chain.then(report, input={"text": START, "size": "double"}))
    assert await app.invoke("xy") == "xy:4"


async def test_a_chain_has_the_state_of_its_factory():
    @dataclass
    class Seen:
        texts: list[str] = field(default_factory=list)

    def note(text: str, seen: Seen) -> str:
        seen.texts.append(text)
        return text

    def recall(ctx: Context[Seen]) -> list[str]:
        return ctx.state.texts

    def other(text: str, state: int) -> str: ...

    chain = Chain[str](state_factory=Seen).then(upper, pre=note, post=note).then(recall)
    assert await accepted(chain).batch(["x", "y"]) == [["x", "X"], ["y", "Y"]]
    refused(Chain[str](state_factory=Seen).then(upper, pre=other), "STATE_MISMATCH")


def test_hints_name_the_calls_that_a_chain_has():
    for chain in (
        Chain[str | None]().then(upper),
        Chain[object]().then(upper),
        Chain[str]().then(report),
    ):
        hint = refused(chain, "TYPE_MISMATCH").hint
        assert hint
        assert "add_" not in hint and "narrow=" not in hint
