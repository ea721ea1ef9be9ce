"""A newcomer's way through the examples that `make dev` opens."""

from playwright.sync_api import expect

from debugger_page import EXAMPLES, box, expect_status, node, press, select_turn, taken

# The example's model answers at once, so files hold back its start and most of its answer.
HELD = f"""
import sys
from collections.abc import AsyncIterator
from pathlib import Path

import anyio

from edgewise.components import Reply
from edgewise.compose import Chain

sys.path.insert(0, {str(EXAMPLES)!r})
from tour import Conversation, assistant


async def wait_for(name: str) -> None:
    while not Path(name).exists():
        await anyio.sleep(0.02)


async def wait(given: Conversation) -> Conversation:
    await wait_for("start")
    return given


async def hold(chunks: AsyncIterator[Reply]) -> AsyncIterator[Reply]:
    async for chunk in chunks:
        yield chunk
        if chunk.text:
            await wait_for("finish")


app = Chain[Conversation](name="held").then(wait).then(assistant).then(hold)
"""


def say(page, text):
    box(page, "Message").fill(text)
    press(page, "Send")


def test_the_assistant_stops_at_an_approval_and_at_a_breakpoint_on_its_tool(debug):
    page = debug(f"{EXAMPLES}/tour.py:assistant")
    refund, search = (node(page, "agent", "tools", name) for name in ("refund", "search"))
    refund.locator(".box-breakpoint").click()
    say(page, "Please refund 25 euros of order A17.")
    expect(box(page, "Approval at agent › tools › refund")).to_contain_text("A17")
    expect(refund).to_have_attribute("data-status", "paused")
    press(page, "Approve")
    expect(box(page, "Paused at agent › tools › refund")).to_be_visible()
    press(page, "Continue")
    expect(page.get_by_role("log")).to_contain_text("Refunded 25 euros")
    expect(refund).to_have_attribute("data-status", "finished")
    expect(search).to_have_attribute("data-status", "")
    assert {ends for ends in taken(page) if "refund" in ends or "search" in ends} == {
        *("START → refund", "refund → END")
    }

    turn = select_turn(page, "refund")
    expect(turn.get_by_role("region", name="Output")).to_contain_text("Refunded 25 euros")
    expect(refund).to_have_attribute("aria-pressed", "true")
    turn.get_by_role("button", name="Show node").click()
    expect(page.get_by_label("Pause before this node")).to_be_checked()
    page.get_by_role("button", name="Show its last run").click()
    expect(turn).to_contain_text("Refunded 25 euros")


def test_a_paused_run_goes_on_and_its_text_streams_into_the_chat(debug, tmp_path):
    (tmp_path / "held.py").write_text(HELD)
    page = debug("held.py:app")
    say(page, "Hi")
    expect(node(page, "wait")).to_have_attribute("data-status", "running")
    press(page, "Pause")
    expect_status(page, "pausing")
    (tmp_path / "start").touch()
    expect_status(page, "paused")
    expect(node(page, "wait")).to_have_attribute("data-status", "finished")
    expect(page.locator(".chat")).not_to_contain_text("Hello")

    press(page, "Continue")
    expect(page.locator(".chat .run-streamed")).to_contain_text("Hello")
    expect(page.locator(".chat")).not_to_contain_text("order A17")
    (tmp_path / "finish").touch()
    expect(page.get_by_role("log")).to_contain_text("order A17")
    expect(page.locator(".run-streamed")).to_be_hidden()


def test_the_timeline_of_a_loop_has_its_visits_items_and_passages(debug):
    page = debug(f"{EXAMPLES}/tour.py:corrective")
    box(page, "question").fill("How do I get my money back?")
    press(page, "Run")
    expect(node(page, "answer")).to_have_attribute("data-status", "finished")
    expect(node(page, "retrieve").locator(".box-runs")).to_have_text("×2")
    rows = page.get_by_role("treeitem")
    expect(rows.filter(has_text="retrieve").last).to_contain_text("visit 2")
    expect(rows.filter(has_text="grade").last).to_contain_text("item 0")
    output = select_turn(page, "retrieve").get_by_role("region", name="Output")
    expect(output.locator(".value-passage")).to_contain_text("refunds.md")
    expect(output.locator(".value-passage")).to_contain_text("within five days")


def test_an_old_review_is_found_and_forked_with_another_draft(debug):
    page = debug(f"{EXAMPLES}/review.py:graph")
    press(page, "Run")
    expect(page.locator(".run-outcome")).to_contain_text("Continue tries translate again")
    page.locator("#run").get_by_role("checkbox").first.check()
    page.locator("#run").get_by_role("textbox").fill("good morning")
    press(page, "Run")
    press(page, "Yes")
    expect(page.locator(".run-outcome")).to_contain_text("guten Morgen")
    original = page.url

    page.get_by_role("tab", name="History").click()
    page.get_by_role("button", name="Before check").click()
    page.get_by_role("button", name="Edit draft").click()
    page.get_by_label("draft as JSON").fill('"Moin"')
    page.get_by_role("button", name="Fork and run").click()
    expect(box(page, "Question at review")).to_contain_text("Moin")
    page.reload()
    expect(box(page, "Question at review")).to_contain_text("Moin")

    page.get_by_role("tab", name="Threads").click()
    threads = page.locator(".threads-list button")
    expect(threads).to_have_count(3)
    expect(threads.first).to_contain_text("fork of")
    page.get_by_label("Status of threads").select_option("finished")
    expect(threads).to_have_count(1)
    threads.click()
    expect(page).to_have_url(original)
    expect(select_turn(page, "translate")).to_contain_text("guten Morgen")
