"""Pauses and the progress of a run in diagrams, as Mermaid's own parser reads them."""

from typing import Literal

import pytest

from edgewise.compose import END, START, Chain, Context, Graph, Interrupted, Resume, each, runnable
from edgewise.compose.checkpoint import MemoryCheckpointer
from edgewise.visualize import to_mermaid


def write(text: str) -> str:
    return text + "."


def ask(text: str, ctx: Context) -> str:
    return ctx.interrupt(text, expect=str)


def send(text: str) -> str:
    return text


def fail(text: str) -> str:
    raise ValueError(text)


def line(middle, **options):
    g = Graph[str, str]()
    g.add_node("write", write)
    g.add_node("review", middle, **options)
    g.add_node("send", send)
    g.add_edges(START, "write", "review", "send", END)
    return g


def paused(graph, value="draft"):
    app = runnable(graph, checkpointer=MemoryCheckpointer())
    with pytest.raises(Interrupted):
        app.sync.invoke(value, thread_id="t")
    return app


@pytest.fixture
def labels(parse_mermaid):
    def read(graph, **options):
        chart = parse_mermaid(to_mermaid(graph, **options))
        return {box.label for box in chart.vertices + chart.subgraphs} - {"START", "END"}

    return read


@pytest.fixture
def progress(labels):
    return lambda app, **options: labels(app, run=app.sync.threads.get("t"), **options)


def test_static_pauses_are_named_on_nodes_and_frames(labels):
    both = line(send, interrupt_before=True, interrupt_after=True)
    assert labels(both) == {"write", "review\npause before\npause after", "send"}
    nested = line(Chain[str]().then(ask), interrupt_after=True)
    assert labels(nested) == {"write", "review - pause after", "ask", "send"}


def test_a_question_waits_and_then_all_has_run(progress):
    app = paused(line(ask))
    assert progress(app) == {"write\nran", "review\nwaiting", "send"}
    app.sync.invoke(Resume("fine"), thread_id="t")
    assert progress(app) == {"write\nran", "review\nran", "send\nran"}


def test_a_pause_before_and_one_after(progress):
    before, after = (paused(line(send, **{f"interrupt_{x}": True})) for x in ("before", "after"))
    assert progress(before) == {"write\nran", "review\npause before\nwaiting", "send"}
    assert progress(after) == {"write\nran", "review\npause after\nwaiting", "send\nnext"}


def test_a_nested_question_marks_every_graph_around_it(progress):
    app = paused(line(Chain[str]().then(send, name="tidy").then(Chain().then(ask), name="desk")))
    outer = {"write\nran", "send"}
    inner = {"review - waiting", "tidy\nran"}
    assert progress(app) == {*outer, *inner, "desk - waiting", "ask\nwaiting"}
    assert progress(app, depth=1) == {*outer, *inner, "desk\nwaiting"}
    assert progress(app, depth=0) == {*outer, "review\nwaiting"}


def test_a_question_in_an_item(progress):
    app = paused(Chain[list[str]]().then(each(Chain().then(write).then(ask)), name="all"), ["a"])
    assert progress(app) == {"all (each) - waiting", "write\nran", "ask\nwaiting"}


def test_a_node_that_ran_on_an_earlier_lap_waits(progress):
    def again(text: str) -> Literal["ask", "__end__"]:
        return END if text == "stop" else "ask"

    g = Graph[str, str]()
    g.add_edge(START, g.add_node("ask", ask))
    g.add_branch("ask", again)
    app = paused(g)
    with pytest.raises(Interrupted):
        app.sync.invoke(Resume("more"), thread_id="t")
    assert progress(app) == {"ask\nwaiting"}


def test_a_failed_run_and_its_history(progress, labels):
    app = line(fail).compile(checkpointer=MemoryCheckpointer())
    with pytest.raises(ValueError, match="draft"):
        app.sync.invoke("draft", thread_id="t")
    assert progress(app) == {"write\nran", "review\nnext", "send"}
    assert labels(app, run=app.sync.threads.history("t")[0]) == {"write\nnext", "review", "send"}


def test_a_lone_function(progress):
    app = paused(ask)
    assert progress(app) == {"ask\nwaiting"}
    app.sync.invoke(Resume("fine"), thread_id="t")
    assert progress(app) == {"ask\nran"}


def test_each_mark_has_a_colour_of_its_own(parse_mermaid):
    app = paused(line(send, interrupt_after=True))
    chart = parse_mermaid(to_mermaid(app, run=app.sync.threads.get("t")))
    fills = [rule for box in chart.vertices for rule in box.styles if rule.startswith("fill:")]
    assert len(fills) == len(set(fills)) == 3


def test_a_thread_id_is_no_run():
    with pytest.raises(TypeError, match=r"run is 't'.*threads\.get"):
        to_mermaid(line(ask), run="t")
