"""What an error says, where it points, and when it is raised."""

import inspect
import pickle
from collections.abc import AsyncIterator, Iterator
from dataclasses import dataclass
from typing import Any

import pytest

from edgewise.compose import (
    END,
    START,
    Chain,
    CompileError,
    EdgewiseError,
    Graph,
    GraphWarning,
    RunError,
    Workflow,
    first_of,
    passthrough,
)
from graph_kit import DAG, a_or_b, accepted, double, glue, graph, length, refused, upper


@dataclass
class Page:
    text: str


def lookup(key: str) -> Page | None: ...
def page(key: str) -> Page: ...
def pages(key: str) -> list[Page]: ...
def summarize(page: Page) -> str: ...
def write(text: str, tone: str) -> str: ...
def count_up(text: str) -> Iterator[int]: ...
def unresolved(text: "Nowhere") -> str: ...  # noqa: F821
def log(text: str) -> None: ...
def log_both(text: str, tone: str) -> None: ...
def log_page(page: Page) -> None: ...
def remember(text: str, state: Page) -> str: ...


def here(offset=0):
    return f"{__file__}:{inspect.currentframe().f_back.f_lineno + offset}"


def line_of(function):
    return f"{__file__}:{function.__code__.co_firstlineno}"


# Each is one faulty call on START -> "first" -> "second" -> END.
FAULTY_CALLS = [
    ("DUPLICATE_NODE", "'first'", lambda g: g.add_node("first", upper)),
    ("BAD_NODE", "START", lambda g: g.add_node(START, upper)),
    ("BAD_NODE", "END", lambda g: g.add_node(END, upper)),
    ("BAD_NODE", "name", lambda g: g.add_node("", upper)),
    ("BAD_NODE", "name", lambda g: g.add_node(3, upper)),
    ("BAD_NODE", "'x'", lambda g: g.add_node("x", "text", input=START)),
    ("BAD_NODE", "'x'", lambda g: g.add_node("x", None, input=START)),
    ("UNREACHABLE_NODE", "'x'", lambda g: g.add_node("x", upper)),
    ("DEAD_END", "'x'", lambda g: g.add_node("x", upper, input=START)),
    ("UNKNOWN_NODE", "'second'", lambda g: g.add_edge("first", "secnod")),
    ("UNKNOWN_NODE", "'first'", lambda g: g.add_edges("First", "second")),
    ("UNKNOWN_NODE", "'first'", lambda g: g.add_edge(["frist"], "second")),
    ("UNKNOWN_NODE", "END", lambda g: g.add_edge("second", "END")),
    ("UNKNOWN_NODE", "'first'", lambda g: g.add_node("x", print, input=g["frist"])),
    ("UNKNOWN_NODE", "'second'", lambda g: g.add_switch("first", {str: "secnod"})),
    ("UNKNOWN_NODE", "'a'", lambda g: g.add_branch("first", a_or_b)),
    ("UNKNOWN_FIELD", "'text'", lambda g: g.add_node("x", log, input=g.start["text"])),
    ("MISSING_INPUT", "'tone'", lambda g: g.add_node("x", log_both, input={"text": START})),
    ("TYPE_MISMATCH", "Page", lambda g: g.add_node("x", log_page, input="first")),
    ("BAD_EDGE", "END", lambda g: g.add_edge(END, "first")),
    ("BAD_EDGE", "START", lambda g: g.add_edge("first", START)),
    ("BAD_EDGE", "all_predecessor", lambda g: g.add_node("x", log, input=first_of(START))),
    ("BAD_EDGE", "const(", lambda g: g.add_edge({"text": 3}, "second")),
    ("BAD_EDGE", "add_node", lambda g: g.add_edge(upper, "second")),
    ("BAD_EDGE", "target", lambda g: g.add_edge("first", ["second", END])),
    ("UNKNOWN_NODE", "another", lambda g: g.add_edge(graph("first")["first"], "second")),
    ("BAD_EDGE", "router", lambda g: g.add_branch("first", "router", ["second"])),
    ("BAD_EDGE", "class", lambda g: g.add_switch("first", {"label": "second"})),
    ("BAD_OPTION", "after", lambda g: g.add_node("x", log, input=START, after=["first"])),
    ("BAD_OPTION", "share_state", lambda g: g.add_node("x", log, input=START, share_state=True)),
    ("BAD_OPTION", "pre", lambda g: g.add_node("x", log, input=START, pre="handler")),
    ("STATE_MISMATCH", "Graph[", lambda g: g.add_node("x", log, input=START, pre=remember)),
]


@pytest.mark.parametrize(("code", "word", "call"), FAULTY_CALLS)
def test_a_faulty_call_is_reported_by_compile_at_its_line(code, word, call):
    g = graph("START first second END")
    call(g)
    fault = refused(g, code)
    assert (fault.severity, fault.location) == ("error", line_of(call))
    assert word in f"{fault.message} {fault.hint}"
    assert fault.hint


@pytest.mark.parametrize(
    "new",
    [
        lambda: Graph[str, str](trigger=DAG, max_steps=5),
        lambda: Graph[str, str](max_steps=0),
        lambda: Graph[str, str](max_steps="10"),
        lambda: Graph[str, str](trigger="dag"),
        lambda: Graph[str, str](copy=True),
        lambda: Graph[str, str, Page](state_factory=Page("")),
    ],
)
def test_a_bad_setting_points_at_the_constructor(new):
    g = new()
    g.add_edge(START, END)
    assert refused(g, "BAD_OPTION").location == line_of(new)


def test_an_unknown_keyword_is_a_type_error_that_lists_the_options():
    with pytest.raises(TypeError, match=r"inlnie.*inline"):
        Graph().add_node("a", upper, inlnie=True)


def test_an_empty_graph_is_refused_at_its_constructor():
    g, location = Graph[str, str](), here()
    assert refused(g, "DEAD_END").location == location


def test_an_error_names_both_ends_both_types_and_the_way_out():
    g = Graph[str, str](name="rag")
    g.add_node("lookup", lookup)
    g.add_node("summarize", summarize)
    g.add_edge("lookup", "summarize")
    line = here(-1).rpartition("/")[2]
    g.add_edge(START, "lookup")
    g.add_edge("summarize", END)
    with pytest.raises(CompileError) as caught:
        g.compile()
    head, fault, hint = str(caught.value).splitlines()
    assert head == "graph 'rag' has 1 error"
    assert fault.endswith(
        f"{line}  TYPE_MISMATCH  'lookup' gives Page | None, but 'summarize' takes Page"
    )
    assert hint.strip() == (
        'None is not handled: use add_switch("lookup", {Page: "summarize", None: ...}), '
        "or narrow=True"
    )


@pytest.mark.parametrize(
    ("source", "target", "mend"),
    [(page, upper, '["a"]["text"]'), (pages, summarize, '["a"][0]'), (upper, glue, '["a"]')],
)
def test_a_hint_writes_the_source_that_would_fit(source, target, mend):
    assert mend in refused(graph("START a b END", a=source, b=target), "TYPE_MISMATCH").hint


def test_all_faults_come_at_once_in_the_order_of_their_lines():
    g = Graph[str, Any]()
    g.add_node("up", upper)
    g.add_node("double", double)
    g.add_node("write", write)
    first = here(1)
    g.add_node("up", upper)
    g.add_edges(START, "up", "double")
    g.add_edge({"text": "up"}, "write")
    g.add_edge("write", "wirte")
    g.add_branch("write", a_or_b, {"a": END})
    g.add_node("orphan", log)
    g.add_node("spare", length, input=START)
    with pytest.raises(CompileError) as caught:
        g.compile()
    faults, top = caught.value.diagnostics, int(first.rpartition(":")[2])
    assert [(int(f.location.rpartition(":")[2]) - top, f.code) for f in faults] == [
        (-3, "DEAD_END"),
        (0, "DUPLICATE_NODE"),
        (1, "TYPE_MISMATCH"),
        (2, "MISSING_INPUT"),
        (3, "UNKNOWN_NODE"),
        (4, "BRANCH_NOT_COVERED"),
        (5, "UNREACHABLE_NODE"),
        (6, "DEAD_END"),
    ]
    assert faults == g.check()


def test_a_fault_of_type_does_not_hide_one_of_timing():
    g = graph("START a meet END", "START b c meet", b=length)
    assert {fault.code for fault in g.check()} == {"TYPE_MISMATCH", "UNEVEN_JOIN"}


def test_a_fault_elsewhere_does_not_hide_a_conflict():
    g = graph("START a meet END", "START b meet", "orphan", orphan=log)
    assert {fault.code for fault in g.check()} == {"UNREACHABLE_NODE", "FAN_IN_CONFLICT"}


def test_one_mistake_is_one_error():
    for g in (
        graph("START a b c d END", a=length),
        graph("START a b c d END", b="not a node"),
        graph("START a secnod", "second c d END", secnod=...),
    ):
        assert len(g.check()) == 1, "\n".join(map(str, g.check()))


@pytest.mark.parametrize(
    ("code", "g"),
    [
        ("CYCLE_IN_DAG", graph("START a b a", "b END", trigger=DAG)),
        ("ENDLESS_CYCLE", graph("START a b a")),
        ("FAN_IN_CONFLICT", graph("START a END", "START b END")),
        ("UNEVEN_JOIN", graph("START a END", "START b c END")),
        ("NO_CONCAT", graph("START a b END", a=count_up, b=double, of=(str, int))),
    ],
)
def test_a_fault_of_the_whole_points_at_a_line_that_built_it(code, g):
    fault = refused(g, code)
    assert fault.location.rpartition(":")[0] == inspect.getfile(graph)
    assert fault.hint


def test_chunks_that_cannot_be_joined_may_feed_a_chunk_taker_or_the_end():
    async def total(numbers: AsyncIterator[int]) -> int: ...

    accepted(graph("START a b END", a=count_up, b=total, of=(str, int)))
    accepted(graph("START a END", a=count_up, of=(str, int)))


def test_chains_and_workflows_point_at_the_faulty_step():
    chain = (
        Chain[str]()
        .then(length)  # gives an int
        .then(upper)  # takes a str
        .then(length)
    )
    assert refused(chain, "TYPE_MISMATCH").location == here(-3)
    wf = Workflow[str, str]()
    size = wf.add_node("size", length, input=START)
    wf.set_output(size)
    assert refused(wf, "TYPE_MISMATCH").location == here(-1)


def test_the_result_of_a_call_in_place_of_a_function_is_recognised():
    async def fetch(text: str = "") -> str: ...

    called = fetch()
    fault = refused(graph("START a END", a=called), "BAD_NODE")
    called.close()
    assert "fetch()" in str(fault) or "call" in fault.hint


def test_a_warning_is_listed_by_check_and_points_at_the_users_line():
    g = Graph[str, str]()
    g.add_node("a", unresolved)
    location = here(-1)
    g.add_edges(START, "a", END)
    [fault] = g.check()
    assert (fault.code, fault.severity, fault.path) == ("UNRESOLVED_TYPE", "warning", ("a",))
    assert fault.location == location
    with pytest.warns(GraphWarning, match="Nowhere") as caught:
        g.compile()
    assert [warning.filename for warning in caught] == [__file__]


@pytest.mark.parametrize(
    "change",
    [
        lambda g: g.add_node("b", upper),
        lambda g: g.add_edge(START, END),
        lambda g: g.add_edges(START, END),
        lambda g: g.add_branch(START, a_or_b),
        lambda g: g.add_switch(START, {str: END}),
    ],
)
async def test_a_compiled_builder_refuses_changes_and_compiles_again(change):
    g = graph("START a END")
    g.compile()
    with pytest.raises(CompileError) as caught:
        change(g)
    [fault] = caught.value.diagnostics
    assert (fault.code, fault.location) == ("ALREADY_COMPILED", line_of(change))
    assert await g.compile().invoke("x") == "x.a"


async def test_a_check_or_a_failed_compile_leaves_the_builder_open():
    g = graph("START a")
    assert g.check()
    refused(g, "DEAD_END")
    g.add_edge("a", END)
    assert await accepted(g).invoke("x") == "x.a"


def test_on_compile_gets_each_new_runnable():
    seen = []
    g = graph("START END")
    assert [g.compile(on_compile=[seen.append]) for _ in range(2)] == seen


def test_errors_share_a_root_and_cross_processes():
    with pytest.raises(CompileError) as compiled:
        graph("START a").compile()
    with pytest.raises(RunError) as ran:
        graph("START a b END", a=lambda _: 1, b=upper).compile().sync.invoke("x")
    for error in compiled.value, ran.value:
        assert isinstance(error, EdgewiseError)
        copy = pickle.loads(pickle.dumps(error))
        assert (str(copy), vars(copy)) == (str(error), vars(error))


@pytest.mark.parametrize("name", ["end", "START", " ", 'a"b', "a > b", "检索", "{x}", "%s"])
async def test_any_text_is_a_name(name):
    g = Graph[str, str]()
    g.add_edges(START, g.add_node(name, passthrough), END)
    assert await accepted(g).invoke("x") == "x"


def test_a_name_that_one_line_misspells_is_reported_once():
    g = Graph[str, str]()
    g.add_node("a", str.upper)
    g.add_edges(START, "A", END)
    assert [(fault.code, fault.hint) for fault in g.check()] == [
        ("UNKNOWN_NODE", "did you mean 'a'?")
    ]


def test_a_mistake_that_one_line_makes_in_two_nodes_is_reported_for_each():
    g = Graph[str, str]()
    g.add_edges(START, *[g.add_node(name, upper, timeout=-1) for name in "ab"], END)
    assert [(fault.code, fault.path) for fault in g.check()] == [
        ("BAD_OPTION", ("a",)),
        ("BAD_OPTION", ("b",)),
    ]
