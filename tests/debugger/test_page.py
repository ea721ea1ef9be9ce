"""The frame of the page: its address, token, themes, tabs, banners and layout."""

import re

import pytest
from playwright.sync_api import expect

from debugger_page import HOSTILE

GRAPHS = """
from edgewise.compose import Chain

def shout(text: str) -> str:
    return text.upper()

def count(text: str) -> int:
    return len(text)

loud = Chain[str](name="loud").then(shout).compile()
long = Chain[str](name="long").then(count).compile()
"""


@pytest.fixture
def page(debug, tmp_path):
    (tmp_path / "graphs.py").write_text(GRAPHS)
    return debug("graphs.py:loud", "graphs.py:long")


def run(page, text):
    page.locator("#run").get_by_role("textbox").fill(text)
    page.locator("#run").get_by_role("button", name="Run", exact=True).click()
    expect(page.locator("#run")).to_contain_text(text.upper())
    return page.url


def test_the_address_names_the_graph_and_thread_through_reload_back_and_forward(page):
    home = page.address.partition("?")[0]
    expect(page).to_have_url(f"{home}?graph=loud")
    first, second = run(page, "first words"), run(page, "second words")
    assert first != second
    assert re.fullmatch(r"\?graph=loud&thread=[\w-]+", second.removeprefix(home))

    page.reload()
    expect(page.locator("#run")).to_contain_text("SECOND WORDS")
    picker = page.get_by_role("combobox", name="Graph", exact=True)
    picker.select_option("long")
    expect(page).to_have_url(f"{home}?graph=long")
    expect(page.locator("#graph")).to_contain_text("count")
    expect(page.locator("#run")).not_to_contain_text("SECOND WORDS")

    page.go_back()
    expect(picker).to_have_value("loud")
    expect(page.locator("#run")).to_contain_text("SECOND WORDS")
    page.go_back()
    expect(page.locator("#run")).to_contain_text("FIRST WORDS")
    page.go_forward()
    page.go_forward()
    expect(page).to_have_title("long · edgewise")

    other_tab = page.context.new_page()
    other_tab.goto(first)
    expect(other_tab.locator("#run")).to_contain_text("FIRST WORDS")
    other_tab.close()

    page.goto(f"{home}?graph={HOSTILE}")
    expect(page.locator("#notice")).to_contain_text(f"No graph named “{HOSTILE}”")
    expect(page).to_have_url(f"{home}?graph=loud")
    page.get_by_role("button", name="Dismiss").click()
    expect(page.locator("#notice")).to_be_hidden()

    for thread in ["gone", "..", "a/b", HOSTILE, "x" * 2000]:
        page.goto(f"{home}?graph=long&thread={thread}")
        expect(page.locator("#notice")).to_contain_text("thread")
        expect(page).to_have_url(f"{home}?graph=long")


def test_the_keyboard_works_the_tabs_and_theme_and_a_narrow_window_holds_the_page(page):
    page.set_viewport_size({"width": 1024, "height": 700})
    page.get_by_role("tab", name="Run", exact=True).press("ArrowLeft")
    expect(page.get_by_role("tab", name="Threads")).to_be_focused()
    expect(page.get_by_role("tabpanel", name="Threads")).to_be_visible()
    expect(page.locator("#run")).to_be_hidden()
    page.keyboard.press("Home")
    run(page, "unbroken" * 20)

    page.locator("#panel-timeline").get_by_text("shout").click()
    expect(page.locator("#turn")).to_contain_text("UNBROKEN")
    boxes = page.locator("html, #header, #workspace > *, [role=tabpanel], #turn")
    too_wide = "all => all.filter(box => box.scrollWidth > box.clientWidth).map(box => box.id)"
    assert boxes.evaluate_all(too_wide) == []
    page.get_by_role("button", name="Close details").press("Escape")
    expect(page.locator("#inspector")).to_be_hidden()
    expect(page.locator("#panel-timeline :focus")).to_have_count(1)

    root = page.locator("html")
    page.emulate_media(color_scheme="dark")
    expect(root).to_have_css("color-scheme", "dark")
    page.get_by_role("button", name="Dark theme").press("Enter")
    expect(root).to_have_css("color-scheme", "light")
    page.reload()
    expect(root).to_have_css("color-scheme", "light")


def test_a_banner_says_what_to_do_without_a_token_or_a_server(page):
    home, banner = page.address.partition("?")[0], page.locator("#connection")
    page.evaluate("localStorage.clear()")
    page.goto(home)
    expect(banner).to_contain_text("This address has no token.")
    page.goto(f"{home}?token=stale")
    expect(banner).to_contain_text("token is out of date")
    expect(page.locator("#workspace")).to_be_hidden()

    page.goto(page.address)
    expect(page.locator("#graph")).to_contain_text("shout")
    page.context.set_offline(True)
    expect(banner).to_contain_text("The server does not answer.")
    page.context.set_offline(False)
    expect(banner).to_be_hidden()

    page.close()
    page.faults[:] = [fault for fault in page.faults if "Failed to load resource" not in fault]
