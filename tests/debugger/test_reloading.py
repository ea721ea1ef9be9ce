"""Saving a file while the page is open."""

from playwright.sync_api import expect

GRAPH = """\
from edgewise.compose import Chain

def greet(name: str) -> str:
    return f"Hello {name}"

app = Chain[str](name="desk").then(greet).compile()
"""
MISWIRED = GRAPH.replace("Chain[str]", "Chain[int]")


def test_the_page_follows_each_save_and_keeps_the_input_and_the_thread(debug, tmp_path):
    (file := tmp_path / "desk.py").write_text(GRAPH)
    page = debug("desk.py:app")
    panel, problems = page.locator("#panel-run"), page.locator(".problems")
    name, outcome = panel.get_by_role("textbox"), page.locator(".run-outcome")
    name.fill("Ada")
    panel.get_by_role("button", name="Run", exact=True).click()
    expect(outcome).to_contain_text("Hello Ada")
    address = page.url

    file.write_text("raise ValueError('<img src=x onerror=alert(1)>')")
    expect(problems).to_contain_text("ValueError: <img src=x onerror=alert(1)>")
    file.write_text(MISWIRED)
    expect(problems).to_contain_text("TYPE_MISMATCH")
    file.write_text(GRAPH.replace("Hello", "Howdy"))
    expect(problems).to_have_count(0)

    expect(name).to_have_value("Ada")
    expect(outcome).to_contain_text("Hello Ada")
    assert page.url == address
    panel.get_by_role("button", name="Run", exact=True).click()
    expect(outcome).to_contain_text("Howdy Ada")
