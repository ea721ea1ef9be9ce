import re
import subprocess
import sys
from contextlib import ExitStack, contextmanager
from pathlib import Path
from threading import Thread

import pytest
from playwright.sync_api import expect

from servers import chromium

PATIENCE_MILLISECONDS = 60_000
expect.set_options(timeout=PATIENCE_MILLISECONDS)


# With a wider scope, Playwright's event loop would be in the way of other files' tests.
@pytest.fixture(scope="module")
def browser():
    with chromium.launch() as launched:
        yield launched


@contextmanager
def edgewise_dev(targets, cwd):
    """Run the command, and give its process and the address that it printed."""
    program = Path(sys.executable).with_name("edgewise")
    command = [program, "dev", *map(str, targets), "--no-open", "--port", "0"]
    with subprocess.Popen(command, cwd=cwd, stderr=subprocess.PIPE, text=True) as process:
        # The rest must be read too, or the server would block once it had logged enough.
        reader = Thread(target=sys.stderr.writelines, args=[process.stderr])
        try:
            for line in process.stderr:
                sys.stderr.write(line)
                if address := re.search(r"http://\S+token=\S+", line):
                    break
            else:
                pytest.fail("edgewise dev ended without printing its address.")
            reader.start()
            yield process, address[0]
        finally:
            process.terminate()
            process.wait()
            if reader.is_alive():
                reader.join()


@pytest.fixture
def debug(browser, tmp_path):
    """A function that runs `edgewise dev` on targets, by default in `tmp_path`, and opens it.

    A console error, or a request to another server, fails the test. The page that it returns
    also has `address` (as printed, with the token), `server` (the process) and `faults`, the list
    that a test must clear if it causes an error on purpose.
    """
    faults = []

    def open_page(*targets, cwd=None):
        server, address = stack.enter_context(edgewise_dev(targets, cwd or tmp_path))
        origin = address.partition("?")[0]

        def check_message(message):
            if message.type == "error":
                faults.append(f"{message.text} ({message.location['url']})")

        def check_request(request):
            if not request.url.startswith((origin, "data:")):
                faults.append(f"A request left the server: {request.url}")

        context = stack.enter_context(browser.new_context(viewport={"width": 1440, "height": 900}))
        context.set_default_timeout(PATIENCE_MILLISECONDS)
        context.on("console", check_message)
        context.on("weberror", lambda fault: faults.append(fault.error.stack or str(fault.error)))
        context.on("request", check_request)
        page = context.new_page()
        page.address, page.server, page.faults = address, server, faults
        page.goto(address)
        assert not faults  # A module may have failed to load.
        expect(page.locator("#workspace")).to_be_visible()
        assert not faults  # A panel that could not mount would otherwise show as a timeout.
        return page

    with ExitStack() as stack:
        yield open_page
    assert not faults
