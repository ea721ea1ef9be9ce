"""The drawing of a graph, its faults, and the panel of a selected node."""

import re

import httpx
from playwright.sync_api import expect

from debugger_page import EXAMPLES, HOSTILE, box, node, press, taken

ROUTES = f'''
from edgewise.compose import END, START, Chain, Graph, first_of


def same(text: str) -> str:
    """{HOSTILE}"""
    return text


def fail(text: str) -> str:
    raise ValueError(text)


def choose(text: str) -> str:
    return "left"


def both(a: str, b: str) -> str:
    return a + b


# Both `left` and `right` run, but the branch chooses only `left`.
detour = Graph[str, str](name="detour")
for name in "fork", "left", "right", {HOSTILE!r}:
    detour.add_node(name, same)
detour.add_edge(START, "fork")
detour.add_branch("fork", choose, ["left", "right", {HOSTILE!r}])
detour.add_edges("left", "right", END)
detour.add_edge({HOSTILE!r}, END)

joins = Graph[str, str](name="joins", trigger="all_predecessor")
for name in "fork", "left", "right", "merge":
    joins.add_node(name, same)
joins.add_node("both", both)
joins.add_node("fail", fail)
joins.add_edge(START, "fork")
joins.add_branch("fork", choose, ["left", "right"])
joins.add_edge(first_of("right", "left"), "merge")
joins.add_edge({{"a": "merge", "b": "fork"}}, "both")
joins.add_edges("both", "fail", END)

large = Chain[str](name="large")
for number in range(200):
    large = large.then(same, name=f"step{{number}}")
'''


SENDS = """
import operator
from typing import Annotated, TypedDict

from edgewise.compose import END, START, Send, StateGraph


class Tally(TypedDict, total=False):
    text: str
    sizes: Annotated[list[int], operator.add]


def spread(text: str) -> list[Send[str]]:
    return [Send("measure" if word.isalpha() else "skip", word) for word in text.split()]


def measure(word: str) -> Tally:
    return {"sizes": [len(word)]}


def total(sizes: list[int]) -> None: ...


graph = StateGraph[Tally](name="tally")
graph.add_node("measure", measure)
graph.add_node("skip", measure)
graph.add_node("total", total)
graph.add_branch(START, spread, ["measure", "skip"])
graph.add_edges("measure", "total", END)
graph.add_edge("skip", "total")
"""

TOOLS = """
from edgewise.components import Message, ReActAgent, ScriptedChat, ToolCall


def calling(name):
    asked = Message.assistant(tool_calls=[ToolCall(id="1", name=name, arguments='{"input": "a"}')])
    return ScriptedChat(lambda messages: "Done." if messages[-1].role == "tool" else asked)


def look(input: str) -> str:
    return input


def call(input: str) -> str:  # An agent gives the same name to each of its calls.
    return input


agent = ReActAgent(calling("helper"), [call, ReActAgent(calling("look"), [look], name="helper")])
"""

LONE = """
from edgewise.compose import Chain, each, runnable

app = runnable(each(Chain[str](name="word").then(str.strip).then(str.upper)))
slashed = Chain[str](name="in / out").then(str.title)
foreign = Chain[str](name="\\u5ba2\\u670d").then(str.lower)
"""


def run(page, value):
    page.evaluate(
        """async (input) => {
            const { post, graphPath } = await import("/page/api.js");
            const { set, state } = await import("/page/store.js");
            const body = { input, pause_before: state.breakpoints };
            set({ threadId: (await post(`${graphPath()}/runs`, body)).thread_id });
        }""",
        value,
    )


def test_a_person_explores_a_nested_graph_with_the_mouse_and_the_keyboard(debug):
    page = debug(f"{EXAMPLES}/nested.py:app")
    expect(page.locator('.arrow[data-ends^="parse →"] text')).to_have_text("Article")
    node(page, "parse").click()
    expect(page.locator("#node .node-facts").first).to_contain_text("Article")
    expect(page.locator("#node mark")).to_contain_text('graph.add_node("parse", parse)')

    frame = node(page, "summarize")
    frame.locator(".box-toggle").click()
    expect(frame).to_have_attribute("aria-expanded", "false")
    expect(page.locator(".box-frame")).to_have_count(0)
    node(page, "parse").focus()
    page.keyboard.press("ArrowDown")
    expect(frame).to_be_focused()
    page.keyboard.press("o")
    expect(frame).to_have_attribute("aria-expanded", "true")
    expect(frame).to_be_focused()
    page.keyboard.press("b")
    page.keyboard.press("Enter")
    page.get_by_label("Pause before this node").uncheck()
    expect(frame).to_have_attribute("data-stop", "")

    page.get_by_role("button", name="Fit the graph").click()
    fitted = frame.bounding_box()
    page.get_by_role("button", name="Zoom in").click()
    zoomed = frame.bounding_box()
    assert zoomed["width"] > fitted["width"]
    node(page, "summarize").locator(".box-title").hover()
    page.mouse.down()
    page.mouse.move(400, 200)
    page.mouse.up()
    assert frame.bounding_box()["x"] < zoomed["x"]
    page.get_by_role("button", name="Fit the graph").click()
    assert frame.bounding_box() == fitted

    node(page, "render").locator(".box-breakpoint").click()
    run(page, "Owls\nOwls hunt at night.")
    expect(node(page, "render")).to_have_attribute("data-status", "paused")
    expect(node(page, "parse")).to_have_attribute("data-status", "finished")
    assert "render → END" not in taken(page)


def test_only_the_edges_that_a_run_took_are_marked(debug, tmp_path):
    (tmp_path / "routes.py").write_text(ROUTES)
    page = debug("routes.py:detour", "routes.py:joins", "routes.py:large")
    node(page, HOSTILE).click()
    expect(page.locator("#node h2")).to_have_text(HOSTILE)
    expect(page.locator(".node-doc")).to_have_text(HOSTILE)
    expect(page.locator("#workspace img")).to_have_count(0)
    run(page, "hi")
    expect(page.locator('.taken[data-ends="right → END"]')).to_have_count(1)
    assert taken(page) == {"START → fork", "fork → left", "left → right", "right → END"}

    page.locator("#graph-picker").select_option(index=1)
    expect(node(page, "merge")).to_be_visible()
    run(page, "hi")
    expect(node(page, "fail")).to_have_attribute("data-status", "failed")
    assert taken(page) == {
        *("START → fork", "fork → left", "left → first of", "first of → merge"),
        *("merge → join", "fork → join", "join → both", "both → fail"),
    }

    page.locator("#graph-picker").select_option(index=2)
    node(page, "step1").click()
    expect(page.locator("#node h2")).to_have_text("step1")
    assert page.locator("#graph *").count() < 200 * 25
    run(page, "hi")
    expect(page.locator(".taken")).to_have_count(201)


def test_the_edges_of_sends_and_gotos_are_marked(debug, tmp_path):
    (tmp_path / "sends.py").write_text(SENDS)
    page = debug("sends.py:graph", f"{EXAMPLES}/supervisor.py:app")
    run(page, {"text": "two words"})
    expect(page.locator('.taken[data-ends="total → END"]')).to_have_count(1)
    assert taken(page) == {"START → measure", "measure → total", "total → END"}
    expect(node(page, "measure").locator(".box-runs")).to_have_text("×2")

    page.locator("#graph-picker").select_option(index=1)
    expect(node(page, "supervisor")).to_be_visible()
    run(page, {"request": "How do I log in?"})
    expect(page.locator('.taken[data-ends="supervisor → END"]')).to_have_count(1)
    assert taken(page) == {
        *("START → supervisor", "supervisor → help", "help → supervisor", "supervisor → END")
    }


def test_a_tool_that_is_a_graph_lights_up_and_takes_breakpoints(debug, tmp_path):
    (tmp_path / "tools.py").write_text(TOOLS)
    page = debug("tools.py:agent")
    inner = node(page, "tools", "helper", "tools", "look")
    inner.locator(".box-breakpoint").click()
    run(page, "hi")
    expect(box(page, "Paused at tools › helper › tools › look")).to_be_visible()
    expect(inner).to_have_attribute("data-status", "paused")
    press(page, "Continue")
    expect(node(page, "tools")).to_have_attribute("data-status", "finished")
    expect(inner).to_have_attribute("aria-label", "look, component, finished, breakpoint")
    expect(node(page, "tools", "helper").locator(".box-runs")).to_be_empty()
    expect(node(page, "tools", "helper", "model").locator(".box-runs")).to_have_text("×2")
    expect(node(page, "tools", "call")).to_have_attribute("data-status", "")


def test_a_target_that_is_an_each_takes_breakpoints_and_may_have_any_name(debug, tmp_path):
    (tmp_path / "lone.py").write_text(LONE)
    page = debug("lone.py:app", "lone.py:slashed", "lone.py:foreign")
    node(page, "word", "upper").locator(".box-breakpoint").click()
    run(page, ["a"])
    expect(box(page, "Paused at word › upper")).to_be_visible()

    for name, step in ("in-out", "title"), ("lone.foreign", "lower"):
        page.locator("#graph-picker").select_option(label=name)
        expect(node(page, step)).to_be_visible()
        run(page, "a")
        expect(node(page, step)).to_have_attribute("data-status", "finished")


def test_faults_are_marked_and_an_import_error_shows_its_traceback(debug, tmp_path):
    (tmp_path / "broken.py").write_text(f"raise ValueError({HOSTILE!r})\n")
    page = debug(f"{EXAMPLES}/miswired.py:graph", "broken.py:graph")
    fault = page.locator("#problems .fault", has_text="TYPE_MISMATCH")
    expect(fault.locator("p")).to_have_count(2)
    expect(fault.locator(".location")).to_have_text(re.compile(r"^miswired\.py:\d+$"))
    for ends in "lookup → summarize", "pubish → END":
        expect(page.locator(f'.arrow[data-ends="{ends}"]')).to_have_attribute("data-fault", "error")
    expect(page.locator(".box-missing .box-title")).to_have_text("pubish")
    fault.get_by_role("button").click()
    expect(node(page, "summarize")).to_have_attribute("aria-pressed", "true")

    page.locator("#graph-picker").select_option(index=1)
    expect(page.locator("#problems pre")).to_contain_text(f"ValueError: {HOSTILE}")
    expect(page.locator(".box")).to_have_count(0)

    origin, _, token = page.address.partition("/?token=")
    box = {"size": [10, 10]}
    for drawing in (
        {"boxes": [{"size": ["a]; b [", 1]}], "arrows": []},
        {"boxes": [box | {"parent": 0}], "arrows": []},
        {"boxes": [box], "arrows": [{"source": 0, "target": 1}]},
        {"boxes": [box] * 1501, "arrows": []},
    ):
        headers = {"Authorization": f"Bearer {token}"}
        reply = httpx.post(f"{origin}/dev/layout", json=drawing, headers=headers, trust_env=False)
        assert reply.status_code == 422
