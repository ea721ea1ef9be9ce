"""How long the debugger's page is blocked by a large graph, a long run and a large value.

    python benchmarks/debugger.py

Each case is opened, run and inspected in Chromium, which must be on the path. The figure is the
longest task of the page's main thread, in CPU time, so that a busy machine changes it little.
"""

import json
import re
import shutil
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from playwright.sync_api import Browser, Page, expect, sync_playwright

from harness import show

GRAPHS = """
from edgewise.compose import Chain, each

async def add_one(number: int) -> int:
    return number + 1

def chain(length):
    graph = Chain[int](name=f"chain{length}")
    for index in range(length):
        graph = graph.then(add_one, name=f"node{index}")
    return graph

def numbers(count: int) -> list[int]:
    return list(range(count))

def records(count: int) -> list[dict[str, str]]:
    return [{"id": str(index), "text": "word " * 16} for index in range(count)]

small, wide = chain(3), chain(200)
long = Chain[int](name="long").then(numbers).then(each(add_one), name="all")
large = Chain[int](name="large").then(records)
"""
# The target, its input, and the text of the timeline's last row.
CASES = {
    "3 nodes": ("small", 1, "node2"),
    "200 nodes": ("wide", 1, "node199"),
    "10,000 events": ("long", 5_000, "item 4999"),
    "a value of 5 MB": ("large", 50_000, "records"),
}
PATIENCE_MILLISECONDS = 300_000


@contextmanager
def served(target: str) -> Iterator[str]:
    program = Path(sys.executable).with_name("edgewise")
    command = [program, "dev", f"cases.py:{target}", "--no-open", "--port", "0"]
    with TemporaryDirectory() as folder:
        Path(folder, "cases.py").write_text(GRAPHS)
        with subprocess.Popen(command, cwd=folder, stderr=subprocess.PIPE, text=True) as process:
            try:
                found = (re.search(r"http://\S+token=\S+", line) for line in process.stderr)
                yield next(filter(None, found))[0]
            finally:
                process.terminate()


def use(page: Page, value: int, last_row: str) -> None:
    page.locator("#run input").first.fill(str(value))
    page.locator("#run").get_by_role("button", name="Run", exact=True).click()
    row = page.get_by_role("tree", name="Timeline").get_by_role("treeitem").last
    expect(row).to_contain_text(last_row)
    expect(page.locator("#controls")).to_contain_text("finished", ignore_case=True)
    row.click()
    expect(page.locator("#turn").get_by_role("region", name="Output")).to_be_visible()


def longest_task(browser: Browser, target: str, value: int, last_row: str) -> float:
    with served(target) as address, browser.new_page() as page:
        page.set_default_timeout(PATIENCE_MILLISECONDS)
        browser.start_tracing(page=page, categories=["disabled-by-default-devtools.timeline"])
        page.goto(address)
        use(page, value, last_row)
        events = json.loads(browser.stop_tracing())["traceEvents"]
    main_threads = {
        (event["pid"], event["tid"])
        for event in events
        if event["name"] == "thread_name" and event["args"]["name"] == "CrRendererMain"
    }
    return max(
        event.get("tdur", 0) / 1000
        for event in events
        if event["name"] == "RunTask" and (event["pid"], event["tid"]) in main_threads
    )


def main() -> None:
    expect.set_options(timeout=PATIENCE_MILLISECONDS)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        figures = {name: longest_task(browser, *case) for name, case in CASES.items()}
        browser.close()
    show(figures, "longest task, ms")


if __name__ == "__main__":
    main()
