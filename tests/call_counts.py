"""Counts of calls, which stand in for time in the tests of what something costs."""

import gc
import sys
from collections import Counter
from contextlib import contextmanager


@contextmanager
def counted_calls():
    """Counts this thread's calls of Python functions, by file and module."""
    calls, earlier = Counter(), sys.getprofile()

    def count(frame, event, argument):
        if event == "call":
            calls[frame.f_code.co_filename, frame.f_globals.get("__name__", "")] += 1

    gc.collect()  # or the finalizers of other tests' garbage would be counted
    sys.setprofile(count)
    try:
        yield calls
    finally:
        sys.setprofile(earlier)
