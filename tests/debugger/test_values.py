"""In the browser: the values of a node's run, the list of threads, and forks from the history."""

import pytest
from playwright.sync_api import expect

from debugger_page import HOSTILE, select_turn

GRAPHS = f"""
import operator
from typing import Annotated, Any, TypedDict

from edgewise.components import Document, ImagePart, Message, TextPart, ToolCall
from edgewise.compose import Chain, END, START, StateGraph

class Notes(TypedDict, total=False):
    log: Annotated[list[str], operator.add]
    count: int
    found: Any

def gather(topic: str) -> dict:
    call = ToolCall(id="1", name="search", arguments='{{"query": "owls"}}')
    picture = ImagePart(url="https://example.invalid/owl.png")
    return {{
        "said": [
            Message.user([TextPart(text={HOSTILE!r}), picture]),
            Message.assistant("Let me look.", tool_calls=[call]),
        ],
        "passages": [Document(text="Owls hunt.", metadata={{"source": "a.md"}}, score=0.5)],
        {HOSTILE!r}: (2**70, 1.0, None),
    }}

def first(state: Notes):
    return {{"log": ["a"], "count": 1, "found": gather("owls")}}

def second(state: Notes):
    return {{"log": [f"share {{state['count'] // state['count']}} of {{state['count']}}"]}}

graph = StateGraph[Notes](name="notes", into="count")
graph.add_node("first", first)
graph.add_node("second", second)
for source, target in (START, "first"), ("first", "second"), ("second", END):
    graph.add_edge(source, target)
notes = graph.compile(types=[Message, Document])

def grow(topic: str) -> dict:
    return {{"text": "x" * 2_500_000, "rows": [{{"name": "y" * 100}} for _ in range(25_000)]}}

large = Chain[str](name="large").then(grow)
"""


@pytest.fixture
def ran(debug, tmp_path):
    """A function that opens one of the graphs, and runs it to its end."""

    def open_and_run(name):
        (tmp_path / "graphs.py").write_text(GRAPHS)
        page = debug(f"graphs.py:{name}")
        page.locator("#run").locator("input, textarea").first.fill("7")
        page.locator("#run").get_by_role("button", name="Run", exact=True).click()
        expect(page.locator("#controls")).to_contain_text("finished", ignore_case=True)
        return page

    return open_and_run


def test_a_turn_shows_messages_calls_and_passages_as_text(ran):
    turn = select_turn(ran("notes"), "first")
    output = turn.get_by_role("region", name="Output")
    expect(output.locator(".value-message").first).to_contain_text(HOSTILE)
    expect(output.locator(".value-call")).to_contain_text("owls")
    expect(output.locator(".value-passage")).to_contain_text("a.md")
    expect(output).to_contain_text(str(2**70))
    expect(turn.get_by_role("region", name="Changes to the state")).to_contain_text("count")
    expect(turn.locator("img")).to_have_count(0)


def test_a_state_is_edited_and_run_on_as_a_fork(ran):
    page = ran("notes")
    original, history = page.url, page.locator("#panel-history")

    def edit(**texts):
        page.get_by_role("tab", name="History").click()
        history.get_by_role("button", name="Before second").first.press("Enter")
        for name, text in texts.items():
            history.get_by_role("button", name=f"Edit {name}").press("Enter")
            history.get_by_label(f"{name} as JSON").fill(text)

    edit(log='["a", "typed"]', count="nine")
    history.get_by_role("button", name="Edit found").click()
    expect(history).to_contain_text("A fork keeps it as it is")
    history.get_by_role("button", name="Fork and run").click()
    expect(history.get_by_label("count as JSON")).to_be_focused()
    expect(history).to_contain_text("Invalid JSON")
    page.keyboard.press("ControlOrMeta+a")
    page.keyboard.type(str(2**53 + 1))
    history.get_by_role("button", name="Fork and run").press("Enter")
    expect(page.locator("#run")).to_contain_text(f"share 1 of {2**53 + 1}")
    expect(page.locator("#run").get_by_text("a", exact=True)).to_have_count(1)

    page.get_by_role("tab", name="Threads").click()
    rows = page.locator(".threads-list button")
    expect(rows).to_have_count(2)
    expect(rows.first).to_contain_text("fork of")
    rows.last.press("Enter")
    expect(page).to_have_url(original)

    edit(count="0")
    history.get_by_role("button", name="Fork and run").click()
    expect(page.locator("#controls")).to_contain_text("failed", ignore_case=True)
    expect(select_turn(page, "second").locator("pre").first).to_contain_text("ZeroDivisionError")
    page.get_by_role("tab", name="Threads").click()
    page.get_by_label("Status of threads").select_option("failed")
    expect(rows).to_have_count(1)
    page.get_by_label("Filter threads").fill(HOSTILE)
    expect(page.locator("#panel-threads")).to_contain_text("No thread matches")


def test_a_value_of_five_megabytes_is_drawn_a_little_at_a_time(ran):
    page = ran("large")
    page.locator("#run").get_by_text("open to load").click()
    expect(page.locator("#run")).to_contain_text("25,000 items")
    turn = select_turn(page, "grow")
    turn.get_by_text("25,000 items").press("Enter")
    turn.get_by_role("button", name="24,950 items left").press("Enter")
    turn.get_by_role("button", name="characters left").click()
    expect(turn).to_contain_text("24,900 items left")
    assert page.locator("*").count() < 3000
    assert len(page.locator("body").text_content()) < 100_000
