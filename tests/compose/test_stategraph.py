"""How a `StateGraph` runs: what nodes read, how changes apply, and where the run goes."""

import copy
import operator
from collections.abc import AsyncIterator, Iterator
from dataclasses import dataclass, field, make_dataclass
from typing import Annotated, Any, Literal, NotRequired, TypedDict

import anyio
import pytest
from pydantic import BaseModel, Field, field_validator

from edgewise.compose import (
    END,
    START,
    Chain,
    Command,
    Context,
    NodeFailed,
    NodeFinished,
    Overwrite,
    Retry,
    RunError,
    Send,
    StateGraph,
    each,
)
from graph_kit import accepted, chunks, failure, length, upper

Log = Annotated[list[str], operator.add]
CONFLICT = "INVALID_CONCURRENT_GRAPH_UPDATE"


class State(TypedDict):
    text: str
    count: int
    log: Log


@dataclass
class Data:
    text: str = ""
    count: int = 0
    log: Log = field(default_factory=list)


class Model(BaseModel):
    text: str = ""
    count: int = 0
    log: Log = []


every_state = pytest.mark.parametrize("kind", [State, Data, Model])
INPUT = {"text": "hi", "count": 0}


def values(state):
    return state if isinstance(state, dict) else vars(state)


def logs(name, delay=0):
    async def node() -> dict:
        await anyio.sleep(delay)
        return {"log": [name]}

    return node


def wire(*runs, of=State, options=None, **nodes):
    """A graph from runs such as "START a END". A node is a function, a pair of it and its
    options, or by default one that logs its name."""
    g = StateGraph[of](**options or {})
    runs = [[{"START": START, "END": END}.get(name, name) for name in run.split()] for run in runs]
    names = {name: logs(name) for run in runs for name in run if name not in (START, END)}
    for name, node in (names | nodes).items():
        node, settings = node if isinstance(node, tuple) else (node, {})
        g.add_node(name, node, **settings)
    for run in runs:
        g.add_edges(*run)
    return g


async def final(g, value=INPUT, **call):
    return values(await accepted(g).invoke(value, **call))


async def log_of(g, value=INPUT, **call):
    return (await final(g, value, **call))["log"]


class TestReading:
    @every_state
    async def test_a_node_takes_the_state_its_fields_or_nothing(self, kind):
        def whole(state: kind) -> dict:
            assert isinstance(state, dict if kind is State else kind)
            return {"text": values(state)["text"].upper()}

        def several(text: str, count: int, ctx: Context, mark: str = "!") -> dict:
            return {"log": [f"{text}{count}{mark}"]}

        g = wire(
            "START a b c d END", of=kind, a=whole, b=several, c=lambda text: {"count": len(text)}
        )
        assert await final(g) == {"text": "HI", "count": 2, "log": ["HI0!", "d"]}

    @every_state
    async def test_a_lone_parameter_annotated_as_the_state_takes_the_state(self, kind):
        def node(text: kind) -> dict:
            return {"count": len(values(text))}

        assert (await final(wire("START a END", of=kind, a=node)))["count"] == 3

    @every_state
    async def test_a_field_overrides_the_default_of_its_parameter(self, kind):
        def one(text: str, count: int = 9) -> dict:
            return {"log": [f"{text}{count}"]}

        def only(count: int = 9) -> dict:
            return {"log": [str(count)]}

        assert await log_of(wire("START a b END", of=kind, a=one, b=only)) == ["hi0", "0"]

    async def test_a_node_may_take_a_narrower_view_of_the_state(self):
        class View(TypedDict):
            text: str

        def view(state: View) -> dict:
            return {"log": [state["text"]]}

        def plain(state: dict) -> dict:
            return {"log": [state["text"]]}

        def loose(state: dict[str, Any]) -> dict[str, Any]:
            return {"log": [state["text"]]}

        assert await log_of(wire("START a b c END", a=view, b=plain, c=loose)) == ["hi"] * 3

    @every_state
    async def test_parallel_nodes_see_the_start_of_the_step(self, kind):
        async def late(count: int, ctx: Context) -> dict:
            await anyio.sleep(0.01)
            return {"log": [f"{count} {values(ctx.state)['count']}"]}

        g = wire("START a END", "START b END", of=kind, a=lambda state: {"count": 5}, b=late)
        assert await final(g) == {"text": "hi", "count": 5, "log": ["0 0"]}

    @every_state
    async def test_a_cloner_keeps_a_node_from_changing_the_state_in_place(self, kind):
        def whole(state) -> None:
            values(state)["log"].append("whole")

        def part(log: list[str]) -> None:
            log.append("part")

        g = wire("START a b c END", of=kind, options={"copy": copy.deepcopy}, b=whole, c=part)
        assert await log_of(g) == ["a"]

    @every_state
    async def test_setting_a_field_in_place_is_refused(self, kind):
        async def meddle(state) -> None:
            values(state)["text"] = "meddled"

        with pytest.raises(RunError, match="STATE_MISMATCH"):
            await final(wire("START a END", of=kind, a=meddle))

    async def test_a_field_that_the_input_left_out_is_named(self):
        app = accepted(wire("START a END", a=lambda text: {"log": [text]}))
        error = await failure(app, {}, "MISSING_INPUT")
        assert "'text'" in str(error)
        assert error.path == ("a",)


class TestChanges:
    @every_state
    async def test_a_node_returns_a_mapping_none_or_a_command(self, kind):
        g = wire(
            "START a b c END", of=kind, b=lambda s: None, c=lambda s: Command(update={"count": 1})
        )
        assert await final(g) == {"text": "hi", "count": 1, "log": ["a"]}

    @every_state
    async def test_changes_apply_in_the_order_the_nodes_were_added(self, kind):
        g = wire(of=kind, slow=logs("slow", 0.01), quick=logs("quick"))
        for name in ("quick", "slow"):
            g.add_edges(START, name, END)
        assert await log_of(g) == ["slow", "quick"]

    async def test_a_reducer_gives_an_empty_start(self):
        class Empty(TypedDict):
            items: Log
            total: Annotated[int, operator.add]
            text: Annotated[str, operator.add]
            seen: Annotated[set[str], operator.or_]
            index: Annotated[dict[str, int], operator.or_]
            late: NotRequired[Annotated[tuple[int, ...], operator.add]]

        state = await final(wire("START END", of=Empty), {})
        assert state == {
            "items": [],
            "total": 0,
            "text": "",
            "seen": set(),
            "index": {},
            "late": (),
        }

    @pytest.mark.parametrize(
        ("kind", "reducer", "first", "second"),
        [
            (int, max, 7, 3),
            (float, max, -0.5, -2.0),
            (float, min, 7.5, 3.5),
            (str, min, "b", "a"),
            (int, operator.mul, 7, 3),
            (bool, operator.and_, True, True),
            (set[int], operator.and_, {1, 2}, {2, 3}),
        ],
    )
    async def test_no_empty_value_skews_a_builtin_reducer(self, kind, reducer, first, second):
        fields, expected = {"best": Annotated[kind, reducer]}, reducer(first, second)
        nodes = {"a": lambda s: {"best": first}, "b": lambda s: {"best": second}}
        g = wire("START a END", "START b END", of=TypedDict("Best", fields), **nodes)
        assert await final(g, {}) == {"best": expected}

        g = wire("START b END", of=make_dataclass("Best", fields.items()), b=nodes["b"])
        assert await final(g, {"best": first}) == {"best": expected}
        await failure(accepted(g), {}, "MISSING_INPUT")

    async def test_a_change_fits_the_second_parameter_of_its_reducer(self):
        def append(old: list[str], new: str) -> list[str]:
            return [*old, new]

        class Lines(TypedDict):
            lines: Annotated[list[str], append]

        g = wire("START a END", of=Lines, a=lambda s: {"lines": "b"})
        assert await final(g, {"lines": "a"}) == {"lines": ["a", "b"]}
        await failure(accepted(g), {"lines": 3}, "TYPE_MISMATCH")

    async def test_an_unannotated_reducer_takes_changes_of_the_field_s_type(self):
        class Lines(TypedDict):
            lines: Annotated[list[str], lambda old, new: new + old]

        g = wire("START a END", of=Lines, a=lambda s: {"lines": ["b"]})
        assert await final(g, {"lines": ["a"]}) == {"lines": ["b", "a"]}
        await failure(accepted(g), {"lines": "a"}, "TYPE_MISMATCH")

    async def test_a_reducer_that_works_in_place_harms_neither_the_caller_nor_the_next_run(self):
        class Lines(TypedDict):
            log: Annotated[list[str], operator.iadd]

        g, given, before = wire("START a END", of=Lines), {"log": ["in"]}, {"log": ["old"]}
        for _ in range(2):
            assert await log_of(g, given, state=before) == ["old", "in", "a"]
        assert (given, before) == ({"log": ["in"]}, {"log": ["old"]})

    @every_state
    async def test_overwrite_bypasses_the_reducer(self, kind):
        g = wire("START a b c END", of=kind, b=lambda s: {"log": Overwrite(["new"])})
        log = await log_of(g)
        assert (log, type(log)) == (["new", "c"], list)

    @every_state
    @pytest.mark.parametrize("change", [{"count": 1}, {"log": Overwrite([])}], ids=str)
    async def test_two_writers_in_one_step_are_both_named(self, kind, change):
        g = wire("START a END", "START b END", of=kind, a=lambda s: change, b=lambda s: change)
        error = await failure(accepted(g), INPUT, CONFLICT)
        assert all(repr(word) in str(error) for word in ["a", "b", *change])

    async def test_a_retried_node_writes_once(self):
        def flaky(ctx: Context) -> dict:
            if ctx.attempt < 3:
                raise OSError
            return {"log": ["flaky"]}

        assert await log_of(wire("START a END", a=(flaky, {"retry": Retry(delay=0)}))) == ["flaky"]

    async def test_a_fallback_reads_the_state_in_its_own_way(self):
        def broken(text: str) -> dict:
            raise OSError

        def spare(state: State) -> dict:
            return {"log": [state["text"]]}

        assert await log_of(wire("START a END", a=(broken, {"fallback": spare}))) == ["hi"]

    @every_state
    async def test_a_finished_event_shows_the_state_before_the_changes(self, kind):
        events = await chunks(accepted(wire("START a b END", of=kind)).events(INPUT))
        done = [e for e in events if isinstance(e, NodeFinished) and e.path]
        assert [(e.path, e.output, values(e.state)["log"]) for e in done] == [
            (("a",), {"log": ["a"]}, []),
            (("b",), {"log": ["b"]}, ["a"]),
        ]
        assert values(events[-1].output)["log"] == ["a", "b"]


class TestInto:
    @every_state
    async def test_any_node_fits_without_a_wrapper(self, kind):
        def spell(word: str) -> Iterator[str]:
            yield from word

        g = wire(of=kind)
        g.add_node("spell", spell, input=g.state["text"], into="text")
        g.add_node(
            "size", Chain[str]().then(upper).then(length), input=g.state["text"], into="count"
        )
        g.add_node("split", lambda word: list(word), input=g.state["text"], into="log")
        g.add_node("loud", each(upper), input=g.state["log"], into="log")
        g.add_edges(START, "spell", "size", "split", "loud", END)
        assert await final(g) == {"text": "hi", "count": 2, "log": ["h", "i", "H", "I"]}

    async def test_input_may_join_fields_and_another_node_s_output(self):
        def repeat(word: str, times: int) -> str:
            return word * times

        g = wire(size=(length, {"into": "count"}))
        g.add_node("repeat", repeat, input={"word": g.state["text"], "times": "size"}, into="text")
        g.add_edges(START, "size", "repeat", END)
        assert (await final(g))["text"] == "hihi"

    async def test_each_takes_its_fields_from_the_state(self):
        def label(log: str, text: str) -> str:
            return f"{text} {log}"

        g = wire("START a b END", b=(each(label, over="log"), {"into": "log"}))
        assert await log_of(g) == ["a", "hi a"]

    @pytest.mark.parametrize(("text", "log"), [("21", "42"), ("hi", "HI"), ("", "nothing")])
    async def test_a_switch_gives_each_arm_the_field_at_its_own_type(self, text, log):
        class Parsed(State):
            value: int | str | None

        def parse(text: str) -> int | str | None:
            return int(text) if text.isdigit() else text or None

        def number(value: int) -> dict:
            return {"log": [str(2 * value)]}

        def word(given: str) -> list[str]:
            return [given.upper()]

        runs = "START parse", "number END", "nothing END"
        g = wire(*runs, of=Parsed, parse=(parse, {"into": "value"}), number=number)
        g.add_edge(g.add_node("word", word, input=g.state["value"], into="log"), END)
        g.add_switch("parse", {int: "number", str: "word", None: "nothing"})
        assert await log_of(g, {"text": text}) == [log]


class TestOrder:
    async def test_arrivals_in_one_step_count_as_one(self):
        assert await log_of(wire("START a c END", "START b c")) == ["a", "b", "c"]

    async def test_a_list_join_is_a_barrier(self):
        g = wire("START a", "START b c", "meet END")
        g.add_edge(["a", "c"], "meet")
        assert await log_of(g) == ["a", "b", "c", "meet"]

    async def test_uneven_arms_are_a_warning_and_the_node_runs_twice(self):
        g = wire("START a meet END", "START b c meet")
        with pytest.warns(UserWarning, match="UNEVEN_JOIN"):
            app = g.compile()
        assert (await app.invoke(INPUT))["log"] == ["a", "b", "meet", "c", "meet"]

    async def test_the_run_goes_on_after_one_arm_has_reached_the_end(self):
        app = accepted(wire("START a END", "START b c END"))
        assert [state["log"] for state in await chunks(app.stream(INPUT))] == [["a", "b", "c"]]

    async def test_ending_with_a_join_half_filled_is_no_output(self):
        g = wire("START a", "b", "meet END")
        g.add_branch(START, lambda count: ["b"] * count, ["b"])
        g.add_edge(["a", "b"], "meet")
        assert await log_of(g, {"count": 1}) == ["a", "b", "meet"]
        assert "'meet'" in str(await failure(accepted(g), INPUT, "NO_OUTPUT"))

    @every_state
    async def test_a_router_sees_the_state_after_the_whole_step(self, kind):
        def route(count: int) -> Literal["a", "__end__"]:
            return END if count == 2 else "a"

        g = wire("START a", of=kind, b=lambda count: {"count": count + 2})
        g.add_edges(START, "b", END)
        g.add_branch("a", route)
        assert await log_of(g) == ["a"]

    async def test_a_router_may_follow_a_join(self):
        g = wire("START a", "START b c", "d END")
        g.add_branch(["a", "c"], lambda log: len(log) == 3, {True: "d", False: END})
        assert await log_of(g) == ["a", "b", "c", "d"]

    async def test_a_loop_stops_at_max_steps(self):
        g = wire("START spin", options={"max_steps": 5}, spin=lambda count: {"count": count + 1})
        g.add_branch("spin", lambda count: count < 20, {True: "spin", False: END})
        assert "'spin'" in str(await failure(accepted(g), INPUT, "MAX_STEPS"))
        assert (await final(g, max_steps=20))["count"] == 20


class TestCommand:
    @every_state
    async def test_it_changes_the_state_and_says_where_to_go(self, kind):
        def boss(count: int) -> Command[Literal["work", "__end__"]]:
            return Command(update={"count": count + 1}, goto="work" if count < 2 else END)

        state = await final(wire("START boss", "work boss", of=kind, boss=boss))
        assert state == {"text": "hi", "count": 3, "log": ["work", "work"]}

    @pytest.mark.parametrize("annotation", [Command, Command | dict, Command[str]], ids=str)
    async def test_without_a_literal_it_may_go_anywhere(self, annotation):
        def boss(state):
            return Command(goto=["b", "a"])

        boss.__annotations__ = {"return": annotation}
        assert await log_of(wire("START boss", "a END", "b END", boss=boss)) == ["a", "b"]

    async def test_the_node_s_edges_are_followed_too(self):
        def boss() -> Command[Literal["b"]]:
            return Command(goto="b")

        assert await log_of(wire("START boss a END", "b END", boss=boss)) == ["a", "b"]

    async def test_a_goto_and_an_edge_to_one_node_run_it_once(self):
        assert await log_of(wire("START boss a END", boss=lambda s: Command(goto="a"))) == ["a"]

    async def test_a_goto_may_be_a_handle(self):
        def boss() -> Command:
            return Command(goto=g["a"])

        g = wire("START boss", "a END", boss=boss)
        assert await log_of(g) == ["a"]

    async def test_a_goto_that_was_not_declared_lists_those_that_were(self):
        def boss() -> Command[Literal["a"]]:
            return Command(goto="b")

        app = accepted(wire("START boss", "a b END", boss=boss))
        error = await failure(app, INPUT, "UNKNOWN_ROUTE")
        assert all(word in str(error) for word in ["'boss'", "'a'", "'b'"])


class TestSend:
    @staticmethod
    def fan(router, work, *runs, of=State, **nodes):
        g = wire(*runs or ["work END"], of=of, work=work, **nodes)
        g.add_branch(START, router, ["work"])
        return g

    @every_state
    async def test_changes_apply_in_the_order_sent_and_the_next_node_runs_once(self, kind):
        def split(text: str) -> list[Send[int]]:
            return [Send("work", int(digit)) for digit in text]

        async def work(number: int) -> dict:
            await anyio.sleep(number / 200)
            return {"log": [str(number)]}

        g = self.fan(split, work, "work total END", of=kind)
        assert await log_of(g, {"text": "3131"}) == ["3", "1", "3", "1", "total"]

    async def test_no_sends_is_no_error(self):
        assert await log_of(self.fan(lambda state: [], logs("work"))) == []

    async def test_a_target_takes_the_value_even_by_a_field_s_name(self):
        def work(text: str) -> dict:
            return {"log": [text]}

        assert await log_of(self.fan(lambda s: [Send("work", "x"), Send("work", "y")], work)) == [
            "x",
            "y",
        ]

    async def test_a_target_takes_fields_of_the_value_and_sees_the_state_in_its_context(self):
        def work(word: str, times: int, ctx: Context[State]) -> dict:
            return {"log": [word * times + ctx.state["text"]]}

        assert await log_of(self.fan(lambda s: Send("work", {"word": "x", "times": 2}), work)) == [
            "xxhi"
        ]

    async def test_a_lone_parameter_takes_its_field_of_a_value_sent_in_place_of_the_state(self):
        def work(text: str) -> dict:
            return {"log": [text]}

        assert await log_of(self.fan(lambda s: Send("work", {**s, "text": "x"}), work)) == ["x"]

    async def test_a_target_may_store_its_output(self):
        def spell(word: str) -> list[str]:
            return list(word)

        g = self.fan(lambda s: [Send("work", "ab"), Send("work", "c")], (spell, {"into": "log"}))
        assert await log_of(g) == ["a", "b", "c"]

    async def test_a_goto_sends_to_several_nodes_in_order(self):
        def boss() -> Command[Literal["a", "b"]]:
            return Command(goto=[Send("b", "1"), Send("a", "2"), Send("b", "3")])

        def work(item: str) -> dict:
            return {"log": [item]}

        g = wire("START boss", "a END", "b END", boss=boss, a=work, b=work)
        assert await log_of(g) == ["1", "2", "3"]

    async def test_a_target_may_send_to_itself(self):
        def work(depth: int) -> Command[Literal["work", "__end__"]]:
            more = [Send("work", depth - 1)] * 2 if depth else END
            return Command(update={"log": [str(depth)]}, goto=more)

        assert "".join(await log_of(self.fan(lambda s: Send("work", 2), work, "work"))) == "2110000"

    async def test_a_node_may_be_both_chosen_and_sent_to(self):
        g = self.fan(
            lambda s: ["work", Send("work", {"text": "x"})], lambda s: {"log": [s["text"]]}
        )
        assert await log_of(g) == ["hi", "x"]

    async def test_a_barrier_waits_for_all_sends_and_fires_once(self):
        g = self.fan(
            lambda s: [Send("work", n) for n in "xy"], logs("work"), "START a b", "meet END"
        )
        g.add_edge(["work", "b"], "meet")
        assert await log_of(g) == ["a", "work", "work", "b", "meet"]

    async def test_each_send_has_its_own_key(self):
        def work(item: int, ctx: Context) -> dict:
            return {"log": [ctx.key]}

        assert len(set(await log_of(self.fan(lambda s: [Send("work", 0)] * 3, work)))) == 3

    async def test_a_cloner_gives_each_send_its_own_value(self):
        async def work(items: list[str]) -> dict:
            items.append("x")
            return {"log": ["".join(items)]}

        g = self.fan(lambda s: [Send("work", [])] * 2, work, options={"copy": copy.deepcopy})
        assert await log_of(g) == ["x", "x"]

    async def test_two_sends_cannot_set_a_plain_field(self):
        g = self.fan(lambda s: [Send("work", 1), Send("work", 2)], lambda n: {"count": n})
        assert "'count'" in str(await failure(accepted(g), INPUT, CONFLICT))

    async def test_a_sent_value_is_checked(self):
        def work(number: int) -> None: ...

        app = accepted(self.fan(lambda s: Send("work", "1"), work))
        error = await failure(app, INPUT, "TYPE_MISMATCH")
        assert all(word in str(error) for word in ["'work'", "int", "str", "Send"])


class TestInputAndOutput:
    @every_state
    async def test_the_output_is_the_final_state_as_one_chunk(self, kind):
        app = accepted(wire("START a END", of=kind))
        expected = kind(text="hi", count=0, log=["in", "a"])
        for given in ({**INPUT, "log": ["in"]}, kind(text="hi", count=0, log=["in"])):
            assert await app.invoke(given) == expected
            assert await chunks(app.stream(given)) == [expected]
        assert (
            await app.collect([{"text": "h"}, {"text": "i", "count": 0, "log": ["in"]}]) == expected
        )
        assert app.mode == "pregel"

    @every_state
    async def test_the_input_is_the_first_change_to_a_given_state(self, kind):
        before = kind(text="old", count=7, log=["old"])
        state = await final(
            wire("START a END", of=kind), {"text": "new", "log": ["in"]}, state=before
        )
        assert state == {"text": "new", "count": 7, "log": ["old", "in", "a"]}
        assert before == kind(text="old", count=7, log=["old"])

    @every_state
    async def test_concurrent_runs_do_not_mix(self, kind):
        states = await accepted(wire("START a END", of=kind)).batch([{"log": [n]} for n in "xyz"])
        assert [values(state)["log"] for state in states] == [[n, "a"] for n in "xyz"]

    async def test_a_dataclass_needs_no_default_for_a_field_with_a_reducer(self):
        @dataclass(frozen=True, slots=True)
        class Strict:
            text: str
            log: Log

        app = accepted(wire("START a END", of=Strict))
        assert await app.invoke({"text": "hi"}) == Strict("hi", ["a"])
        assert "'text'" in str(await failure(app, {}, "MISSING_INPUT"))

    async def test_a_model_keeps_its_aliases_and_constraints(self):
        class Limited(BaseModel):
            user_name: str = Field("", alias="userName")
            count: Annotated[int, Field(ge=0)] = 0

        app = accepted(wire("START a END", of=Limited, a=lambda count: {"count": count - 1}))
        assert await app.invoke(Limited(userName="x", count=1)) == Limited(userName="x", count=0)
        with pytest.raises((RunError, ValueError), match="count"):
            await app.invoke({"count": 0})

    async def test_a_validator_does_not_run_again_on_a_field_that_did_not_change(self):
        class Quoted(Model):
            @field_validator("text")
            @classmethod
            def quote(cls, text):
                return f"<{text}>"

        assert (await final(wire("START a b END", of=Quoted)))["text"] == "<hi>"

    async def test_with_an_output_type_the_answer_streams_and_is_stored(self):
        heard, seen = anyio.Event(), []

        async def answer(text: str) -> AsyncIterator[str]:
            yield text
            await heard.wait()
            yield "!"

        def remember(text: str) -> None:
            seen.append(text)

        runs = "START answer END", "answer remember"
        g = wire(*runs, of=(State, str), answer=(answer, {"into": "text"}), remember=remember)
        app = accepted(g)
        with anyio.fail_after(5):
            async with app.stream(INPUT) as stream:
                assert await anext(stream) == "hi"
                heard.set()
                assert await chunks(stream) == ["!"]
        assert await app.invoke(INPUT) == "hi!"
        assert seen == ["hi!", "hi!"]

    async def test_with_an_output_type_the_last_node_need_not_write(self):
        assert (
            await accepted(wire("START a size END", of=(State, int), size=length)).invoke(INPUT)
            == 2
        )

    async def test_with_an_output_type_a_branch_to_the_end_carries_its_node_s_output(self):
        def grow(text: str) -> Iterator[str]:
            yield from (text, "!")

        g = wire("START grow", of=(State, str), grow=(grow, {"into": "text"}))
        g.add_branch("grow", lambda text: len(text) < 4, {True: "grow", False: END})
        app = accepted(g)
        assert await app.invoke(INPUT) == "".join(await chunks(app.stream(INPUT))) == "hi!!"

    async def test_with_an_output_type_the_end_must_receive_exactly_once(self):
        class Pair(State):
            other: str

        nodes = {"a": (upper, {"into": "text"}), "b": (upper, {"into": "other"})}
        g = wire("a END", "b END", of=(Pair, str), **nodes)
        g.add_branch(START, lambda text: list(text), ["a", "b"])
        app = accepted(g)
        assert await app.invoke({"text": "b"}) == "B"
        await failure(app, {"text": ""}, "NO_OUTPUT")
        await failure(app, {"text": "ab"}, "FAN_IN_CONFLICT")

    async def test_it_is_a_step_of_a_chain(self):
        def start(text: str) -> State:
            return {"text": text, "count": 0, "log": []}

        def finish(text: str, log: list[str]) -> str:
            return f"{text} {log}"

        chain = Chain[str]().then(start).then(wire("START a END")).then(finish)
        assert await accepted(chain).invoke("hi") == "hi ['a']"


class TestNesting:
    @every_state
    @pytest.mark.parametrize("inner", [State, Data, Model])
    async def test_it_reads_the_shared_fields_and_hands_back_only_its_changes(self, kind, inner):
        team = wire("START x y END", of=inner, y=lambda log: {"log": ["".join(log)], "count": 1})
        state = await final(wire("START a team b END", of=kind, team=team))
        assert state == {"text": "hi", "count": 1, "log": ["a", "x", "ax", "b"]}

    async def test_private_fields_stay_on_their_own_side(self):
        class Team(TypedDict):
            text: str
            notes: Log

        def report(state: Team) -> dict:
            return {"text": f"{sorted(state)} {state['notes']}"}

        team = wire("START x y END", of=Team, x=lambda text: {"notes": [text]}, y=report)
        state = await final(wire("START team END", team=team.compile()))
        assert state == {"text": "['notes', 'text'] ['hi']", "count": 0, "log": []}

    async def test_it_is_one_writer(self):
        def add(count: int) -> dict:
            return {"count": count + 1}

        team = wire("START x y END", x=add, y=add)
        g = wire("START team END", "START a END", team=team, a=lambda s: {"text": "new"})
        assert await final(g) == {"text": "new", "count": 2, "log": []}
        clash = wire("START team END", "START a END", team=team, a=add)
        assert "'team'" in str(await failure(accepted(clash), INPUT, CONFLICT))

    async def test_an_overwrite_comes_up_through_two_levels(self):
        inner = wire("START x y z END", y=lambda s: {"log": Overwrite(["new"])})
        g = wire("START a team b END", team=wire("START m inner END", inner=inner))
        assert await log_of(g) == ["new", "z", "b"]

    async def test_a_field_that_is_plain_outside_gets_the_whole_value(self):
        class Plain(TypedDict):
            log: list[str]

        g = wire("START a team END", of=Plain, team=wire("START x y END"))
        assert await log_of(g, {}) == ["a", "x", "y"]

    async def test_it_may_be_the_target_of_sends(self):
        g = wire("team END", team=wire("START x END", x=lambda text: {"log": [text]}))
        g.add_branch(START, lambda text: [Send("team", {"text": c}) for c in text], ["team"])
        assert await log_of(g, {"text": "hi", "log": ["in"]}) == ["in", "h", "i"]

    async def test_one_with_an_output_type_stores_it_with_into(self):
        team = wire("START x END", of=(State, int), x=(length, {"into": "count"}))
        assert (await final(wire("START team END", team=(team, {"into": "count"}))))["count"] == 2

    async def test_its_own_exception_arrives_with_its_path(self):
        g = wire("START team END", team=wire("START x END", x=lambda state: state["nothing"]))
        with pytest.raises(KeyError) as caught:
            await final(g)
        assert all(name in " ".join(caught.value.__notes__) for name in ["team", "x"])


BAD_CHANGES = pytest.mark.parametrize(
    ("change", "code", "words"),
    [
        ({"log": ["ok"], "cuont": 1}, "UNKNOWN_FIELD", ["'cuont'", "'count'"]),
        ({1: 1}, "UNKNOWN_FIELD", ["1"]),
        ({"log": ["ok"], "count": "x"}, "TYPE_MISMATCH", ["'count'", "int", "str"]),
        ({"count": None}, "TYPE_MISMATCH", ["'count'", "None"]),
        ({"log": "text"}, "TYPE_MISMATCH", ["'log'", "list[str]"]),
        ({"log": ["ok", 1]}, "TYPE_MISMATCH", ["'log'", "int"]),
        ({"log": Overwrite("text")}, "TYPE_MISMATCH", ["'log'"]),
        ("text", "TYPE_MISMATCH", ["str"]),
    ],
)


class TestBadInput:
    @staticmethod
    async def fails(g, kind, value, code):
        """The error of a run, which must leave the caller's state as it was."""
        before = kind(text="old", count=0, log=["old"])
        with pytest.raises(RunError) as caught:
            await accepted(g).invoke(value, state=before)
        assert caught.value.code == code, str(caught.value)
        assert before == kind(text="old", count=0, log=["old"])
        return caught.value

    @every_state
    @BAD_CHANGES
    async def test_a_bad_input_runs_nothing(self, kind, change, code, words):
        ran = []
        error = await self.fails(
            wire("START a END", of=kind, a=lambda s: ran.append(s)), kind, change, code
        )
        assert all(word in str(error) for word in [*words, "input"]), str(error)
        assert not ran

    @every_state
    @BAD_CHANGES
    async def test_a_bad_change_names_its_node(self, kind, change, code, words):
        g = wire("START ok END", "START bad END", of=kind, bad=lambda state: change)
        error = await self.fails(g, kind, {}, code)
        assert all(word in str(error) for word in [*words, "'bad'"]), str(error)
        assert error.path == ("bad",)

    @every_state
    @pytest.mark.parametrize("goto", ["wrok", ["work", "wrok"], Send("wrok", {})], ids=str)
    async def test_a_goto_to_nowhere_runs_nothing_more(self, kind, goto):
        def boss() -> Command:
            return Command(update={"log": ["boss"]}, goto=goto)

        ran = []
        g = wire("START boss", "work END", of=kind, boss=boss, work=lambda s: ran.append(s))
        error = await self.fails(g, kind, {}, "UNKNOWN_ROUTE")
        assert all(word in str(error) for word in ["'boss'", "'wrok'", "'work'"]), str(error)
        assert not ran

    @pytest.mark.parametrize("route", ["nowhere", Send("nowhere", 1), Send(END, 1), 3, {}], ids=str)
    async def test_a_router_to_nowhere_lists_its_targets(self, route):
        g = wire("work END")
        g.add_branch(START, lambda state: route, ["work"])
        assert "'work'" in str(await self.fails(g, State, {}, "UNKNOWN_ROUTE"))

    @pytest.mark.parametrize("before", [{"cuont": 1}, {"count": "1"}, "text"], ids=str)
    async def test_a_bad_given_state_is_refused(self, before):
        with pytest.raises(RunError) as caught:
            await final(wire("START a END"), {}, state=before)
        assert caught.value.code in {"STATE_MISMATCH", "TYPE_MISMATCH", "UNKNOWN_FIELD"}

    async def test_a_key_that_writes_omits_is_refused(self):
        g = wire("START a END", a=(logs("a"), {"writes": ["count"]}))
        assert "'log'" in str(await self.fails(g, State, {}, "UNKNOWN_FIELD"))

    async def test_a_reducer_that_raises_names_the_field_and_the_writer(self):
        def picky(old, new):
            old += new
            if "bad" in new:
                raise ValueError("no")
            return old

        class Picky(TypedDict):
            log: Annotated[list[str], picky]

        before, events = {"log": ["old"]}, []
        g = wire("START ok END", "START bad END", of=Picky)
        with pytest.raises(ValueError, match="no") as caught:
            await final(g, {}, state=before, hooks=[events.append])
        assert all(word in " ".join(caught.value.__notes__) for word in ["'log'", "'bad'"])
        assert all(e.state == {"log": ["old"]} for e in events if isinstance(e, NodeFinished))
        assert isinstance(events[-1], NodeFailed)
        assert before == {"log": ["old"]}
