from playwright.sync_api import expect

GRAPH = """
from edgewise.components import Message, ScriptedChat, Usage, text
from edgewise.compose import Chain, Context, Retry, each

answer = Message.assistant("<img src=x onerror=alert(1)>", usage=Usage(input_tokens=600))
model = ScriptedChat(lambda _: answer)

def flaky(words: str, ctx: Context) -> list[str]:
    if ctx.attempt == 1:
        raise ValueError("not yet")
    return words.split()

app = (
    Chain[str](name="demo")
    .then(flaky, retry=Retry(attempts=2, delay=0))
    .then(each(Chain[str](name="answer").then(model, name="model").then(text)), name="all")
    .then(len)
)
"""

LONG = """
from edgewise.compose import Chain, each

def numbers(count: int) -> list[int]:
    return list(range(count))

async def double(number: int) -> int:
    return number * 2

app = Chain[int](name="long").then(numbers).then(each(double), name="all")
"""


def started(debug, folder, source, value, button="Run"):
    (folder / "flow.py").write_text(source)
    page = debug("flow.py:app")
    page.locator("#run").locator("input:not([type=checkbox]), textarea").first.fill(value)
    page.locator("#run").get_by_role("button", name=button, exact=True).click()
    return page, page.get_by_role("tree", name="Timeline").get_by_role("treeitem")


def test_turns_are_listed_chosen_by_keyboard_and_kept_over_a_reload(debug, tmp_path):
    page, rows = started(debug, tmp_path, GRAPH, "a b", "Start paused")
    expect(rows).to_have_count(1)
    expect(rows.first).to_contain_text("paused")
    page.get_by_role("button", name="Continue").click()
    expect(rows.first).to_contain_text("finished")
    expect(rows).to_have_count(10)
    expect(rows.first).to_contain_text("1,200")
    expect(rows.nth(1)).to_contain_text("2 attempts")
    expect(rows.nth(6)).to_contain_text("item 1")
    expect(rows.nth(4)).to_contain_text("<img src=x onerror=alert(1)>")
    expect(page.locator(".timeline img")).to_have_count(0)

    page.get_by_role("tree", name="Timeline").focus()
    for key in "Home", "ArrowDown", "ArrowDown", "ArrowLeft":
        page.keyboard.press(key)
    expect(rows).to_have_count(4)
    for key in "ArrowRight", "ArrowUp":
        page.keyboard.press(key)
    expect(rows).to_have_count(10)
    expect(page.locator("#turn")).to_contain_text("ValueError: not yet")

    (tmp_path / "flow.py").write_text(GRAPH + "\n")
    expect(rows.nth(4)).not_to_contain_text("<img")  # A store keeps no chunks.
    expect(rows.first).to_contain_text("1,200")
    expect(rows.nth(1)).to_have_attribute("aria-selected", "true")
    expect(page.locator("#turn")).to_contain_text("ValueError: not yet")


def test_ten_thousand_events_make_few_elements(debug, tmp_path):
    page, rows = started(debug, tmp_path, LONG, "5000")
    expect(rows.last).to_contain_text("item 4999")
    expect(rows.last).to_contain_text("finished")
    assert rows.count() < 60
    rows.last.click()
    expect(page.locator("#turn")).to_contain_text("9998")
    page.keyboard.press("Home")
    expect(rows.first).to_contain_text("Run 1")
    assert rows.count() < 60
