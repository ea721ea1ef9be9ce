"""A real browser."""

from contextlib import contextmanager

from playwright.sync_api import sync_playwright

from servers import INSTALLED, require


@contextmanager
def launch():
    """Playwright keeps an event loop running in this thread until the block ends."""
    require("Chromium", (INSTALLED / "chromium/installed").exists())
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=INSTALLED / "chromium/chromium")
        yield browser
        browser.close()
