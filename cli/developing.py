"""`edgewise dev`: serve the debugger from a process that is replaced at each save.

This process runs none of the user's code, so nothing that is saved can end it. It holds the
listening socket, on which requests wait while one child gives way to the next.
"""

import os
import secrets
import signal
import threading
import time
import webbrowser
from contextlib import ExitStack, closing
from dataclasses import replace
from multiprocessing.connection import wait

from ..compose import EdgewiseError
from .children import Child
from .dev_messages import SLOW_SECONDS, Job, Loading, Named, Ready, Refused, Slow, Watch
from .listening import Address, url_of
from .messages import UsageError, say
from .saves import Saves
from .targets import Target

_SECONDS_BETWEEN_LOOKS = 0.1
_MOST_RESTARTS = 3


def develop(targets: list[Target], port: int, open_browser: bool) -> None:
    for target in targets:
        for file in target.files:
            if not os.path.isfile(file):
                raise UsageError(f"there is no file {file}")
    with Address.look_up("127.0.0.1", port).listen(hint="choose another --port") as listener:
        stop = threading.Event()
        for number in signal.SIGTERM, signal.SIGINT:
            signal.signal(number, lambda *_: stop.set())
        job = Job(targets, listener, secrets.token_urlsafe(32))
        url = f"{url_of(listener)}/?token={job.token}"
        say(f"debugger at {url}")
        if open_browser:
            # A browser that runs in the terminal returns only when it is closed.
            threading.Thread(target=webbrowser.open, args=[url], daemon=True).start()
        while not stop.is_set():
            _Version(job, stop).serve_until_saved()


class _Version:
    """Serves the graphs as they are now, through any crashes, until one of their files changes."""

    def __init__(self, job: Job, stop: threading.Event) -> None:
        self._job, self._stop = replace(job, failures={}), stop  # The names outlast a version.
        self._saves = Saves(file for target in job.targets for file in target.files)
        self._loading: str | None = None
        self._slow_at: float | None = None
        self._stack = ""

    def serve_until_saved(self) -> None:
        restarts = 0
        while (status := self._run_child()) is not None:
            how = f"signal {-status}" if status < 0 else f"exit status {status}"
            if self._loading:
                problem = f"Python ended with {how} while it loaded {self._loading}"
                self._job.failures[self._loading] = f"{problem}. Mend that, and save the file."
            elif len(self._job.failures) == len(self._job.targets):
                raise EdgewiseError(f"the debugger's server ended with {how}")
            else:
                problem = f"Python ended with {how} while it served the graphs"
                restarts += 1
                if restarts > _MOST_RESTARTS:
                    self._job = self._without_graphs(f"{problem}. Save a file to try again.")
            say(problem)

    def _run_child(self) -> int | None:
        """Return the exit status of a child that ended by itself, or None if it was stopped."""
        with closing(Child(self._job)) as child, ExitStack() as stand_in:
            self._loading = self._slow_at = None
            while not self._stop.is_set():
                wait(child.waitables, _SECONDS_BETWEEN_LOOKS)
                status = child.exit_status  # before the messages, so that none of them is missed
                for message in child.messages():
                    if isinstance(message, Ready):
                        stand_in.close()
                        child.let_serve()
                    else:
                        self._note(message)
                if status is not None:
                    return status
                if file := self._saves.changed():
                    say(f"{file.name} changed; reloading")
                    break
                if self._loading and self._slow_at and time.monotonic() > self._slow_at:
                    # It may be building an index, so it goes on, while another child says so.
                    say(notice := f"{self._loading} is still loading after {SLOW_SECONDS} seconds")
                    job = self._without_graphs(f"{notice}.\n\n{self._stack}".strip())
                    stand_in.enter_context(closing(Child(job))).let_serve()
                    self._slow_at = None
        return None

    def _note(self, message: object) -> None:
        match message:
            case Watch(file, stamp):
                self._saves.watch(file, stamp)
            case Loading(target):
                if self._loading is None:
                    self._slow_at = time.monotonic() + SLOW_SECONDS
                self._loading = target
            case Named(names):
                self._job.names.update(names)
            case Slow(stack):
                self._stack = stack
            case Refused(problem):
                raise EdgewiseError(problem)

    def _without_graphs(self, reason: str) -> Job:
        return replace(self._job, failures={each.text: reason for each in self._job.targets})
