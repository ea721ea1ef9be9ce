"""Waiting for what another thread or process does."""

import time


def wait_until(condition, seconds=30, interval=0.01):
    """Return the first true result of `condition`, or fail once `seconds` have passed."""
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, f"it did not happen within {seconds} seconds"
        time.sleep(interval)
    return found
