"""What the debugger's browser tests share: ways to find and work the parts of its page."""

import json
from pathlib import Path

from playwright.sync_api import expect

EXAMPLES = Path(__file__).parents[1] / "examples"
HOSTILE = "<img src=x onerror=alert(1)>"


def node(page, *path):
    return page.locator(f".box[data-path={json.dumps(json.dumps(path, separators=(',', ':')))}]")


def taken(page):
    return set(page.locator(".arrow.taken").evaluate_all("all => all.map(it => it.dataset.ends)"))


def box(page, name):
    return page.locator("#panel-run").get_by_label(name, exact=True)


def press(page, name):
    page.locator("#panel-run, #controls").get_by_role("button", name=name, exact=True).click()


def expect_status(page, status):
    expect(page.locator("#controls .badge")).to_have_text(status)


def select_turn(page, name):
    page.get_by_role("tab", name="Timeline").click()
    page.locator("#panel-timeline").get_by_text(name, exact=True).last.click()
    return page.locator("#turn")
