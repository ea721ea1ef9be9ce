"""Giving a graph its input, answering its questions, and stepping through its run."""

from playwright.sync_api import expect

from debugger_page import EXAMPLES, HOSTILE, box, expect_status, press

BIG = "9007199254740993"

ORDERS = f'''
from datetime import date
from decimal import Decimal
from enum import Enum
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, Field

from edgewise.compose import Chain


class Size(Enum):
    SMALL = "small"
    LARGE = "large"


class Part(BaseModel):
    name: str
    inner: "Part | None" = None


class Order(BaseModel):
    count: int = Field(gt=0, description="{HOSTILE}")
    weight: int | float
    size: Size
    day: date
    spot: tuple[int, bool]
    parts: list[Part]
    stock: dict[int, Any]
    price: Decimal
    code: Literal[1, {BIG}] = 1
    note: str | None = "none"


def record(order: Order) -> str:
    Path("given.txt").write_text(repr(order.model_dump(exclude_unset=True)))
    return "recorded"


app = Chain[Order]().then(record).compile()
'''

QUESTIONS = f'''
from pydantic import BaseModel

from edgewise.compose import END, START, Context, StateGraph


class Seat(BaseModel):
    row: int


class Trip(BaseModel):
    agreed: bool = False
    row: int = 0


def check(seat: Seat) -> None:
    if seat.row == 13:
        raise ValueError("there is no row 13")


def agree(trip: Trip, ctx: Context) -> bool:
    return ctx.interrupt("{HOSTILE}", expect=bool)


def seat(trip: Trip, ctx: Context) -> int:
    return ctx.interrupt("Where?", expect=Seat, check=check).row


app = StateGraph[Trip](name="trip")
app.add_node("agree", agree, into="agreed")
app.add_node("seat", seat, into="row")
app.add_edges(START, "agree", END)
app.add_edges(START, "seat", END)
'''

AGENT = f'''
from edgewise.components import Message, ReActAgent, ScriptedChat, ToolCall, tool


@tool(approve=True)
def pay(account: int, euros: float, note: str) -> str:
    """Pay into an account."""
    return f"Paid {{euros}} into {{account}} for {{note}}."


def script(messages: list[Message]) -> Message | str:
    if messages[-1].role == "tool":
        return f"Result: {{messages[-1].text}}"
    arguments = '{{"account": {BIG}, "euros": 5.0, "note": "rent"}}'
    call = ToolCall(id=str(len(messages)), name="pay", arguments=arguments)
    return Message.assistant(tool_calls=[call])


app = ReActAgent(ScriptedChat(script), [pay])
'''

SLOW_TO_REFUSE = """
from pathlib import Path

import anyio

from edgewise.compose import Chain, Context


def check(row: int) -> None:
    if row == 13:
        raise ValueError("there is no row 13")


async def seat(trip: str, ctx: Context) -> int:
    while not Path("open").exists():
        await anyio.sleep(0.02)
    return ctx.interrupt("Where?", expect=int, check=check)


app = Chain[str]().then(seat)
"""

GATED = """
from collections.abc import AsyncIterator
from pathlib import Path

import anyio

from edgewise.compose import Chain


async def wait_for(name: str) -> None:
    while not Path(name).exists():
        await anyio.sleep(0.02)


async def speak(text: str) -> AsyncIterator[str]:
    yield f"first {text}"
    await wait_for("spoken")
    if not Path("mended").exists():
        raise ValueError("not mended")
    yield " and last"


app = Chain[str]().then(str.strip).then(speak).compile()
"""


def open_source(debug, folder, source):
    (folder / "subject.py").write_text(source)
    return debug("subject.py:app")


def test_a_form_sends_exactly_what_was_typed_and_keeps_it(debug, tmp_path):
    page = open_source(debug, tmp_path, ORDERS)
    panel, given = page.locator("#run"), tmp_path / "given.txt"
    expect(panel).to_contain_text(HOSTILE)
    press(page, "Run")
    expect(box(page, "count")).to_be_focused()
    for empty in "count", "weight", "size", "day", "spot.0", "spot.1":
        expect(box(page, empty)).to_have_attribute("aria-invalid", "true")

    box(page, "type of weight").select_option(label="float")
    box(page, "size").select_option(label="large")
    box(page, "spot.1").select_option(label="false")
    press(page, "Add to parts")
    page.keyboard.type("outer")
    box(page, "set parts.0.inner").check()
    for _ in range(2):
        press(page, "Add to stock")
    box(page, "set code").check()
    box(page, "code").select_option(label=BIG)
    box(page, "set note").check()
    box(page, "type of note").select_option(label="None")
    typed = {
        "count": "0",
        "weight": "2",
        "day": "2030-01-02",
        "spot.0": "-1",
        "parts.0.inner.name": HOSTILE,
        "key of stock.0": "7",
        "stock.0": "1.0",
        "key of stock.1": "7",
        "stock.1": f"[{BIG}]",
        "price": "0.10000000000000000001",
    }
    for name, text in typed.items():
        box(page, name).fill(text)
    press(page, "Run")
    expect(box(page, "key of stock.1")).to_have_accessible_description("This key is given twice.")
    box(page, "key of stock.1").fill("3")
    press(page, "Run")
    expect(box(page, "count")).to_have_accessible_description("Input should be greater than 0")
    box(page, "count").fill(BIG)

    page.reload()
    expect(box(page, "count")).to_have_value(BIG)
    (tmp_path / "subject.py").write_text(
        ORDERS.replace("    note:", "    rush: int = 0\n    note:")
    )
    expect(box(page, "set rush")).to_be_visible()
    box(page, "price").press("Control+Enter")
    expect(panel).to_contain_text("recorded")
    assert given.read_text() == (
        f"{{'count': {BIG}, 'weight': 2.0, 'size': <Size.LARGE: 'large'>, "
        "'day': datetime.date(2030, 1, 2), 'spot': (-1, False), "
        f"'parts': [{{'name': 'outer', 'inner': {{'name': '{HOSTILE}'}}}}], "
        f"'stock': {{7: 1.0, 3: [{BIG}]}}, 'price': Decimal('0.10000000000000000001'), "
        f"'code': {BIG}, 'note': None}}"
    )

    box(page, "stock.0").fill("{half")
    page.reload()
    raw = box(page, "JSON text")
    assert '"7": {half' in raw.input_value()
    refused = {
        '{"count": 1, "count": 2}': "given twice",
        '{"unknown": 1}': "cannot hold",
        '{"count": "1"}': "cannot hold",
        '{"parts": [' + ",".join(['{"name": "x"}'] * 2000) + "]}": "too large",
    }
    for text, reason in refused.items():
        raw.fill(text)
        press(page, "Form")
        expect(panel.get_by_role("alert")).to_contain_text(reason)
        expect(raw).to_have_value(text)


def test_several_questions_are_answered_one_by_one(debug, tmp_path):
    page = open_source(debug, tmp_path, QUESTIONS)
    press(page, "Run")
    expect(box(page, "Question at agree")).to_contain_text(HOSTILE)
    expect(page.get_by_role("button", name="Continue", exact=True)).to_be_disabled()
    row = box(page, "Question at seat").get_by_label("row")
    row.fill("13")
    press(page, "Yes")
    expect(page.locator(".question")).to_have_count(1)
    page.reload()
    expect(row).to_have_value("13")
    row.press("Enter")
    expect(box(page, "Question at seat")).to_contain_text("there is no row 13")
    row.fill(BIG)
    row.press("Enter")
    expect_status(page, "finished")
    expect(page.locator(".run-outcome")).to_contain_text(BIG)


def test_an_answer_that_is_refused_late_is_marked_and_kept(debug, tmp_path):
    page = open_source(debug, tmp_path, SLOW_TO_REFUSE)
    (gate := tmp_path / "open").touch()
    press(page, "Run")
    row = box(page, "Question at seat").get_by_label("value")
    row.fill("13")
    gate.unlink()
    row.press("Enter")
    expect_status(page, "running")  # The request has had its reply.
    gate.touch()
    expect(box(page, "Question at seat")).to_contain_text("there is no row 13")
    page.reload()
    expect(row).to_have_value("13")
    row.fill("14")
    row.press("Enter")
    expect(page.locator(".run-outcome")).to_contain_text("14")


def test_a_chat_approves_edits_and_declines_tool_calls(debug, tmp_path):
    page = open_source(debug, tmp_path, AGENT)
    said, message = page.get_by_role("log", name="Conversation"), box(page, "Message")

    def say(text):
        message.fill(text)
        message.press("Enter")
        expect(said).to_contain_text(text)
        expect(message).to_have_value("")

    message.fill("half a thought")
    page.reload()
    expect(message).to_have_value("half a thought")
    say(HOSTILE)
    press(page, "Approve")
    expect(said).to_contain_text(f"Result: Paid 5.0 into {BIG} for rent.")
    say("Once more.")
    press(page, "Edit")
    box(page, "note").fill("tea")
    press(page, "Approve as edited")
    expect(said).to_contain_text(f"Paid 5.0 into {BIG} for tea.")
    expect_status(page, "finished")
    say("And again.")
    press(page, "Decline")
    page.keyboard.type("too much\n")
    expect(said).to_contain_text("This call was declined: too much")
    expect(said).to_contain_text(HOSTILE)
    press(page, "New chat")
    expect(said).to_be_empty()


def test_a_run_is_stepped_paused_cancelled_and_continued(debug, tmp_path):
    page = open_source(debug, tmp_path, GATED)
    box(page, "value").fill(" word ")
    press(page, "Start paused")
    expect(box(page, "Paused at strip")).to_be_visible()
    press(page, "Step")
    expect(box(page, "Paused at speak")).to_be_visible()
    expect(page.get_by_role("button", name="Step", exact=True)).to_be_focused()
    press(page, "Continue")
    expect(page.locator(".run-streamed")).to_have_text("first word")
    press(page, "Pause")
    expect_status(page, "pausing")
    press(page, "Cancel")
    expect_status(page, "cancelled")
    press(page, "Continue")
    expect_status(page, "running")
    (tmp_path / "spoken").touch()
    expect(page.locator(".run-error")).to_contain_text("not mended")
    (tmp_path / "mended").touch()
    press(page, "Continue")
    expect(page.locator(".run-outcome")).to_contain_text("first word and last")


def test_the_review_example_runs_from_raw_json(debug):
    page = debug(f"{EXAMPLES}/review.py:graph")
    press(page, "JSON")
    box(page, "JSON text").fill('{"source": 5}')
    press(page, "Run")
    expect(page.locator("#run").get_by_role("alert")).to_contain_text("source: Input should be")
    box(page, "JSON text").fill('{"source": "good morning"}')
    press(page, "Run")
    expect(box(page, "Question at review")).to_contain_text("guten Morgen")
    press(page, "No")
    expect_status(page, "finished")
    press(page, "Form")
    expect(box(page, "source")).to_have_value("good morning")
