"""edgewise against the real LangGraph: random graphs, and the differences that the docs state.

`EDGEWISE_SEEDS=500` or `=200:300` tries other seeds.
"""

import operator
import os
from collections import Counter
from functools import cache
from itertools import pairwise
from typing import Annotated, Literal, TypedDict

import langgraph.graph
import langgraph.types
import langsmith
import pytest
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.errors import GraphRecursionError, InvalidUpdateError
from pydantic import BaseModel

from edgewise import compose
from edgewise.compose import END, START, CompileError, RunError
from edgewise.compose.checkpoint import MemoryCheckpointer
from graph_kit import refused
from state_designs import Design, Library, Runaway

pytestmark = pytest.mark.filterwarnings("ignore::edgewise.compose.GraphWarning")

SEEDS = range(*map(int, os.environ.get("EDGEWISE_SEEDS", "60").split(":")))
CONFLICT = "INVALID_CONCURRENT_GRAPH_UPDATE"
STEPS = {"recursion_limit": 12}


def library(module, graph, add_branch):
    return Library(graph, add_branch, module.Command, module.Send, module.Overwrite)


OURS = library(compose, lambda state: compose.StateGraph[state](), "add_branch")
THEIRS = library(langgraph.types, langgraph.graph.StateGraph, "add_conditional_edges")


def run_theirs(app, value):
    with langsmith.tracing_context(enabled=False):  # whatever the environment says
        return app.invoke(value, STEPS)


def outcome(design):
    """LangGraph's final state and its visits to nodes, or None if it fails.

    A subgraph is compiled alone, so it must run alone too, even where nothing calls it.
    """
    if not all(outcome(node.subgraph) for node in design.nodes.values() if node.subgraph):
        return None
    visits = []
    try:
        state = run_theirs(design.build(THEIRS, visits), design.input())
    except (GraphRecursionError, InvalidUpdateError, Runaway):
        return None
    return design.values(state), visits


@cache
def compare(seed):
    """Assert that both libraries agree on a graph, and tell whether they gave a state."""
    design, visits = Design(seed), []
    if not (theirs := outcome(design)):
        return False
    try:
        state = design.build(OURS, visits).sync.invoke(design.input())
    except CompileError as error:
        # Such a join can never fire, whatever the routers pick.
        assert error.codes == {"JOIN_NEVER_READY"}, f"{error}\n{design}"
        assert all(never_fired(design, fault, theirs[1]) for fault in error.diagnostics), design
        return False
    except RunError as error:
        # No path came to its end. LangGraph stalls at the same place, and says nothing.
        assert error.code == "NO_OUTPUT" and "still waits" in str(error), f"{error}\n{design}"
        assert not Counter(visits) - Counter(theirs[1]), design
        if not error.path:
            ran = [design.nodes[name] for graph, name, _ in theirs[1] if graph == str(seed)]
            assert Counter(visits) == Counter(theirs[1]), design
            assert not any(END in node.edges for node in ran), design
        return False
    assert design.values(state) == theirs[0], design
    assert Counter(visits) == Counter(theirs[1]), design
    return True


def never_fired(design, fault, visits):
    """Whether the join that a diagnostic names, at some depth, lacks a source in these visits."""
    ran = {name for seed, name, _ in visits if seed == str(design.seed)}
    named = [sources for sources, _ in design.joins if str(sources) in fault.message]
    inner = [node.subgraph for node in design.nodes.values() if node.subgraph]
    return any(not ran.issuperset(sources) for sources in named) or any(
        never_fired(each, fault, visits) for each in inner
    )


@pytest.mark.parametrize("seed", SEEDS)
def test_a_graph_that_langgraph_runs_compiles_and_gives_the_same_state(seed):
    compare(seed)


def test_most_of_the_graphs_run_and_they_cover_every_feature():
    ran = [Design(seed) for seed in range(60) if compare(seed)]
    assert len(ran) >= 36
    counts = Counter(feature for design in ran for feature in design.features())
    wanted = {"dict", "dataclass", "model", "join", "subgraph", "last node", "loop"}
    for way in "goto", "router":
        wanted |= {f"typed {way}", f"untyped {way}"}
        wanted |= {f"{way} to {how}" for how in ("one", "many", "sends")}
    assert not {feature for feature in wanted if counts[feature] < 3}


class State(TypedDict):
    log: Annotated[list[str], operator.add]


def logs(text):
    return lambda state: {"log": [text]}


def graph(library, *paths, state=State, **nodes):
    """A builder with these nodes, and edges along each path of names."""
    g = library.graph(state)
    for name, node in nodes.items():
        g.add_node(name, node)
    for path in paths:
        for source, target in pairwise(
            {"START": START, "END": END}.get(n, n) for n in path.split()
        ):
            g.add_edge(source, target)
    return g


def branch(library, g, *arguments):
    getattr(g, library.add_branch)(*arguments)
    return g


def our_log(g, *log):
    return dict(g.compile().sync.invoke({"log": [*log]}))["log"]


def their_log(g, *log):
    return run_theirs(g.compile(), {"log": [*log]})["log"]


def both_logs(build, *log):
    """The final log in edgewise, and in LangGraph."""
    return our_log(build(OURS), *log), their_log(build(THEIRS), *log)


class TestStatedDifferences:
    def test_the_order_of_parallel_writes(self):
        def build(library):
            return graph(library, "START b END", "START a END", b=logs("b"), a=logs("a"))

        assert both_logs(build) == (["b", "a"], ["a", "b"])

    def test_also_of_the_sends_of_a_command_and_of_its_node_s_router(self):
        def build(library):
            def send(text):
                return library.Send("echo", {"log": [text]})

            def boss(state):
                return library.Command(goto=send("command"))

            g = graph(library, "START boss", "echo END", boss=boss, echo=lambda sent: dict(sent))
            return branch(library, g, "boss", lambda state: send("router"), ["echo"])

        assert both_logs(build) == (["router", "command"], ["command", "router"])

    def test_a_whole_state_that_is_returned(self):
        class Model(BaseModel):
            log: Annotated[list[str], operator.add]

        def extend(state):
            return Model(log=[*state.log, "a"])

        def build(library):
            return graph(library, "START a END", state=Model, a=extend)

        assert both_logs(build, "in") == (["in", "a"], ["in", "in", "a"])

    def test_but_a_dict_is_a_change_in_both(self):
        def build(library):
            return graph(library, "START a END", a=lambda state: {**state})

        assert both_logs(build, "in") == (["in", "in"], ["in", "in"])

    def test_also_by_a_subgraph(self):
        def build(library):
            inner = graph(library, "START a END", a=logs("a")).compile()
            return graph(library, "START inner END", inner=inner)

        assert both_logs(build, "in") == (["in", "a"], ["in", "in", "a"])

    def test_what_a_router_sees_of_its_siblings_writes(self):
        def build(library):
            g = graph(library, "START a", "START b END", "c END", **{n: logs(n) for n in "abc"})
            return branch(library, g, "a", lambda s: "c" if "b" in s["log"] else END, ["c", END])

        assert both_logs(build) == (["a", "b", "c"], ["a", "b"])

    def test_an_overwrite_beside_a_parallel_writer(self):
        def build(library):
            def reset(state):
                return {"log": library.Overwrite(["b"])}

            paths = [f"START {name} END" for name in "abc"]
            return graph(library, *paths, a=logs("a"), b=reset, c=logs("c"))

        assert both_logs(build, "in") == (["b", "c"], ["b"])

    def test_a_router_runs_once_after_many_sends(self):
        def build(library):
            g = graph(library, "b END", a=logs("a"), b=logs("b"))
            branch(library, g, START, lambda state: [library.Send("a", state)] * 3, ["a"])
            return branch(library, g, "a", lambda state: [library.Send("b", state)], ["b"])

        assert both_logs(build) == ([*"aaab"], [*"aaabbb"])

    def test_the_result_of_a_state_that_is_a_class(self):
        class Model(BaseModel):
            given: int
            left_out: int = 2

        ours, theirs = (
            graph(library, "START a END", state=Model, a=lambda state: None).compile()
            for library in (OURS, THEIRS)
        )
        assert ours.sync.invoke({"given": "1"}) == Model(given=1, left_out=2)
        assert run_theirs(theirs, {"given": "1"}) == {"given": "1"}

    def test_the_default_of_a_field_with_a_reducer(self):
        class Model(BaseModel):
            log: Annotated[list[str], operator.add] = ["default"]

        def build(library):
            return graph(library, "START a END", state=Model, a=logs("a"))

        assert both_logs(build) == (["default", "a"], ["a"])

    def test_the_first_change_to_an_optional_field_with_a_reducer(self):
        class Maybe(TypedDict):
            log: Annotated[list[str] | None, lambda old, new: [*old, "reduced", *new]]

        def build(library):
            return graph(library, "START a END", state=Maybe, a=lambda state: None)

        assert both_logs(build, "in") == (["reduced", "in"], ["in"])

    def test_a_model_as_the_input_of_a_later_turn(self):
        class Model(BaseModel):
            turn: int
            note: str | None = None

        ours, theirs = (
            graph(library, "START a END", state=Model, a=lambda state: None).compile(checkpointer=s)
            for library, s in ((OURS, MemoryCheckpointer()), (THEIRS, InMemorySaver()))
        )
        theirs = theirs.with_config(configurable={"thread_id": "t"})
        for turn in Model(turn=1, note="kept"), Model(turn=2):
            notes = ours.sync.invoke(turn, thread_id="t").note, run_theirs(theirs, turn)["note"]
        assert notes == (None, "kept")

    def test_a_parameter_with_the_name_of_a_field(self):
        def build(library):
            return graph(library, "START a END", a=lambda log: {"log": [type(log).__name__]})

        assert both_logs(build) == (["list"], ["dict"])

    def test_a_node_that_is_annotated_with_a_part_of_the_state(self):
        class Part(TypedDict):
            count: int

        def look(part: Part):
            return {"log": sorted(part)}

        def build(library):
            return graph(library, "START a b END", state=Plain, a=counts, b=look)

        assert both_logs(build) == (["count", "log"], ["count"])


def test_a_cycle_through_a_join_ends_if_a_source_runs_only_once():
    def build(library):
        g = graph(library, "START a END", "START b", "c a", **{n: logs(n) for n in "abc"})
        branch(library, g, "b", lambda state: END, ["b", END])
        g.add_edge(["a", "b"], "c")
        return g

    assert both_logs(build) == ([*"abca"], [*"abca"])


class TestMistakesThatLangGraphPassesOver:
    def test_a_node_that_nothing_reaches(self):
        def build(library):
            return graph(library, "START a END", "b END", a=logs("a"), b=logs("b"))

        assert their_log(build(THEIRS)) == ["a"]
        refused(build(OURS), "UNREACHABLE_NODE")

    def test_a_join_that_waits_in_vain(self):
        def build(library, router):
            g = graph(library, "c END", **{name: logs(name) for name in "abc"})
            g.add_edge(["a", "b"], "c")
            return branch(library, g, START, router, ["a", "b"])

        def one(state) -> Literal["a", "b"]:
            return "a"

        assert their_log(build(THEIRS, one)) == ["a"]
        refused(build(OURS, one), "JOIN_NEVER_READY")
        with pytest.raises(RunError, match=r"NO_OUTPUT.*still waits for 'b'"):
            our_log(build(OURS, lambda state: "a"))


class Plain(State):
    count: int


def counts(state) -> TypedDict("Counted", {"count": int}):
    return {"count": 1}


@pytest.mark.parametrize(
    ("paths", "code", "at_run_time"),
    [
        (["bad x y x"], "ENDLESS_CYCLE", "MAX_STEPS"),
        (["bad x END", "bad y END"], CONFLICT, CONFLICT),
    ],
)
class TestAFaultBehindARouter:
    def build(self, paths, targets):
        def route(log: list[str]) -> bool:
            return bool(log)

        nodes = {"bad": logs("bad"), "x": counts, "y": counts}
        g = graph(OURS, *paths, "other bad", state=Plain, other=logs("other"), **nodes)
        g.add_branch(START, route, targets)
        return g

    def test_is_a_warning_and_fails_the_run_that_meets_it(self, paths, code, at_run_time):
        g = self.build(paths, {True: "other", False: END})
        assert [(fault.code, fault.severity) for fault in g.check()] == [(code, "warning")]
        assert our_log(g) == []
        with pytest.raises(RunError, match=at_run_time):
            our_log(g, "go")

    def test_is_refused_if_every_arm_leads_to_it(self, paths, code, at_run_time):
        refused(self.build(paths, {True: "other", False: "bad"}), code)
