"""Subgraphs, and graphs that are very long or very deep."""

import pytest

from edgewise.compose import END, START, Chain, CompileError, Context, Graph, passthrough, runnable
from graph_kit import DAG, accepted, chunks, double, failure, graph, refused, tag, upper


async def increment(number: int) -> int:
    return number + 1


def where(ctx: Context) -> tuple[str, ...]:
    return ctx.path


def nested(node, depth, of=(str, object), compiled=False):
    for _ in range(depth):
        node = graph("START inner END", inner=node, of=of)
        node = node.compile() if compiled else node
    return node


def looping(laps, **settings):
    def done(text: str, ctx: Context) -> bool:
        return ctx.visit == laps

    g = Graph[str, str](**settings)
    g.add_edge(START, g.add_node("lap", tag("lap")))
    g.add_branch("lap", done, {True: END, False: "lap"})
    return g


def test_a_chain_of_five_thousand_nodes_runs():
    chain = Chain[int]()
    for _ in range(5000):
        chain = chain.then(increment)
    assert chain.compile().sync.invoke(0) == 5000


def test_a_type_binds_through_thousands_of_generic_nodes_added_backwards():
    names = [f"n{i}" for i in range(2000)]
    nodes = dict.fromkeys(reversed(names), passthrough)
    g = graph(of=(str, int), **nodes)
    g.add_edges(START, *names, END)
    refused(g, "TYPE_MISMATCH")


def test_a_very_long_cycle_is_refused_in_a_few_lines():
    names = " ".join(f"n{i}" for i in range(2000))
    fault = refused(graph(f"START {names} n0", "n0 END", trigger=DAG), "CYCLE_IN_DAG")
    assert len(str(fault)) < 1000


@pytest.mark.parametrize("compiled", [False, True])
async def test_subgraphs_nest_fifty_deep(compiled):
    app = runnable(nested(where, 50, compiled=compiled))
    assert await app.invoke("x") == ("inner",) * 50
    assert await chunks(app.stream("x")) == [("inner",) * 50]


@pytest.mark.parametrize("compiled", [False, True])
def test_nesting_past_the_limit_is_refused_with_the_limit(compiled):
    runnable(nested(upper, 64, compiled=compiled))
    for depth in 65, 3000:
        with pytest.raises(CompileError, match="64") as caught:
            runnable(nested(upper, depth, compiled=compiled))
        assert [fault.code for fault in caught.value.diagnostics] == ["BAD_NODE"]
        assert len(str(caught.value)) < 1000


def test_a_source_nested_past_the_limit_is_refused():
    g = graph(of=(str, object))
    join, pick = START, g.start
    for _ in range(3000):
        join, pick = [join], pick[0]
    for source in join, pick:
        g.add_edge(source, END)
    assert all("32" in str(fault) for fault in g.check())
    refused(g, "BAD_EDGE")


def test_a_graph_that_contains_itself_is_refused():
    g = graph("START again END", again=...)
    g.add_node("again", Chain[str]().then(g))
    assert "itself" in refused(g, "BAD_NODE").message


def test_a_subgraph_used_twice_at_every_level_compiles_at_once():
    node = upper
    for _ in range(40):
        node = graph("START a b END", a=node, b=node)
    accepted(node)


async def test_one_subgraph_serves_under_many_names():
    inner = graph("START where END", where=where, of=(str, object))
    g = graph("START a", "START b", a=inner, b=inner, of=(str, list[object]))
    g.add_edge(["a", "b"], END)
    assert await accepted(g).invoke("x") == [("a", "where"), ("b", "where")]


async def test_a_subgraph_keeps_its_own_mode_and_step_limit():
    in_a_dag = graph("START inner END", inner=looping(3), trigger=DAG)
    outer = Graph[str, str](max_steps=1)
    outer.add_edges(START, outer.add_node("middle", in_a_dag), END)
    assert await accepted(outer).invoke("x") == "x.lap.lap.lap"
    app = accepted(nested(looping(3, max_steps=2), 2))
    assert (await failure(app, "x", "MAX_STEPS")).path[:2] == ("inner", "inner")


def test_faults_inside_subgraphs_come_with_the_rest_and_with_their_path():
    inner = graph("START double END", double=double, of=(str, int))
    faults = graph("START middle END", middle=nested(inner, 1, of=(str, int))).check()
    assert {(fault.code, fault.path) for fault in faults} == {
        ("TYPE_MISMATCH", ("middle", "inner", "double")),
        ("TYPE_MISMATCH", (END,)),
    }


async def test_a_run_time_fault_has_its_whole_path():
    app = accepted(nested(graph("START a b END", a=lambda _: 1), 2))
    error = await failure(app, "x", "TYPE_MISMATCH")
    assert error.path[:2] == ("inner", "inner") and error.path[2] in "ab"
    assert "'inner' > 'inner'" in "".join([str(error), *getattr(error, "__notes__", [])])


async def test_check_values_reaches_into_subgraphs():
    def liar(text: str) -> str:
        return 1

    await failure(nested(liar, 3).compile(check_values=True), "x", "TYPE_MISMATCH")


def test_compiling_freezes_the_builders_inside():
    inner = graph("START END")
    nested(inner, 2).compile()
    with pytest.raises(CompileError, match="ALREADY_COMPILED"):
        inner.add_node("late", upper)


async def test_a_subgraph_may_be_finished_after_it_was_added():
    inner = graph("START a")
    outer = nested(inner, 1)
    inner.add_edge("a", END)
    assert await accepted(outer).invoke("x") == "x.a"


async def test_a_subgraph_of_side_effects_needs_no_path_to_the_end():
    seen = []

    def log(text: str) -> None:
        seen.append(text)

    g = graph("START END", "START audit", audit=Chain[str]().then(upper).then(log))
    assert await accepted(g).invoke("x") == "x"
    assert seen == ["X"]


async def test_a_runnable_called_inside_a_node_extends_its_path():
    child = graph("START where END", where=where, of=(str, object)).compile()

    async def awaiting(text: str) -> object:
        return await child.invoke(text)

    def blocking(text: str) -> object:
        return child.sync.invoke(text)

    for caller in awaiting, blocking:
        path = await accepted(nested(caller, 2)).invoke("x")
        assert (path[:2], path[-1]) == (("inner", "inner"), "where")
    assert await child.invoke("x") == ("where",)
