"""Diagrams of `Command` and `Send` routes and of `each`, as Mermaid's own parser reads them."""

from typing import Literal, TypedDict

import pytest

from edgewise.compose import END, START, Chain, Command, Send, StateGraph, each
from edgewise.visualize import to_mermaid


class State(TypedDict):
    text: str
    size: int | None


def work(state: State) -> dict: ...
def length(word: str) -> int: ...
def split(text: str) -> list[str]: ...
def count(word: str) -> dict: ...


def gives(annotation):
    def node(state): ...

    node.__annotations__ = {"return": annotation}
    return node


def supervised(annotation, worker=work):
    g = StateGraph[State]()
    g.add_edge(START, g.add_node("boss", gives(annotation)))
    g.add_edge(g.add_node("work", worker), "boss")
    return g


@pytest.fixture
def arrows(parse_mermaid):
    def read(graph, stroke=None, **options):
        edges = parse_mermaid(to_mermaid(graph, **options)).edges
        return sorted(
            ("/".join(edge.source.path), edge.label, "/".join(edge.target.path))
            for edge in edges
            if stroke in (None, edge.stroke)
        )

    return read


@pytest.mark.parametrize("node", [work, lambda state: {}], ids=["typed", "unannotated"])
def test_edges_carry_only_order_so_they_have_no_types(arrows, node):
    g = StateGraph[State]()
    g.add_edges(START, g.add_node("a", node), END)
    assert arrows(g) == arrows(g.compile()) == [("START", "", "a"), ("a", "", "END")]


def test_a_command_has_a_dashed_arrow_to_each_declared_target(arrows):
    g = supervised(Command[Literal["work", "__end__"]])
    assert arrows(g, "dotted") == [("boss", "goto", "END"), ("boss", "goto", "work")]
    assert arrows(g, "normal") == [("START", "", "boss"), ("work", "", "boss")]


@pytest.mark.parametrize("annotation", [Command, Command | None], ids=str)
def test_a_bare_command_may_go_to_any_node(arrows, annotation):
    assert arrows(supervised(annotation), "dotted") == [("boss", "goto", "any node")]


def test_a_goto_to_an_unknown_node_is_drawn_in_red(parse_mermaid):
    chart = parse_mermaid(to_mermaid(supervised(Command[Literal["wrok", "__end__"]])))
    red = [box.label for box in chart.vertices if "stroke:#e03131" in box.styles]
    assert any("UNKNOWN_NODE" in label for label in red)


def test_a_goto_enters_a_nested_team(arrows):
    team = StateGraph[State]()
    team.add_edges(START, team.add_node("write", work), END)
    g = supervised(Command[Literal["work", "__end__"]], team)
    assert {("boss", "goto", "work/START"), ("work/END", "", "boss")} < set(arrows(g))
    assert ("boss", "goto", "work") in arrows(g, depth=0)


@pytest.mark.parametrize(
    ("annotation", "types", "label"),
    [(list[Send[str]], True, "Send[str]"), (list[Send], True, "Send"), (Send[str], False, "Send")],
    ids=str,
)
def test_a_send_is_dashed_and_shows_what_it_carries(arrows, annotation, types, label):
    g = StateGraph[State]()
    g.add_edge(g.add_node("count", count), END)
    g.add_branch(START, gives(annotation), ["count"])
    assert arrows(g, "dotted", types=types) == [("START", label, "count")]


def test_a_router_that_sends_or_names_a_node_shows_which(arrows):
    g = StateGraph[State]()
    g.add_edge(g.add_node("count", count), END)
    g.add_branch(START, gives(list[Send[str]] | Literal["__end__"]), ["count", END])
    assert arrows(g, "dotted") == [("START", "END", "END"), ("START", "Send[str]", "count")]


def test_a_barrier_is_a_join(arrows):
    g = StateGraph[State]()
    for name in "ab":
        g.add_edge(START, g.add_node(name, work))
    g.add_edge(["a", "b"], END)
    assert {(a, b) for a, _, b in arrows(g)} > {("a", "join"), ("b", "join"), ("join", "END")}


def test_a_switch_names_its_classes_and_the_output_its_type(arrows):
    g = StateGraph[State, int]()
    g.add_edge(START, g.add_node("size", gives(int | None), into="size"))
    g.add_edge(g.add_node("again", length, input=g.state["text"], into="size"), END)
    g.add_switch("size", {int: END, None: "again"})
    assert arrows(g) == [
        ("START", "", "size"),
        ("again", "int", "END"),
        ("size", "None", "again"),
        ("size", "int", "END"),
    ]


def test_each_is_marked_and_takes_and_gives_many(arrows):
    chain = Chain[str]().then(split).then(each(length), name="sizes")
    assert arrows(chain) == [
        ("START", "str", "split"),
        ("sizes (each)", "list[int]", "END"),
        ("split", "list[str]", "sizes (each)"),
    ]


def test_each_of_a_graph_shows_the_steps_for_one_item(arrows):
    chain = Chain[str]().then(split).then(each(Chain[str]().then(length)), name="sizes")
    assert {
        ("split", "list[str]", "sizes (each)/START"),
        ("sizes (each)/START", "str", "sizes (each)/length"),
        ("sizes (each)/END", "list[int]", "END"),
    } < set(arrows(chain))
    assert ("sizes (each)", "list[int]", "END") in arrows(chain, depth=0)
