"""The child processes of `edgewise dev`. None of them outlives it, nor does what they start."""

import faulthandler
import multiprocessing
import os
import signal
import sys
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from multiprocessing.connection import Connection
from typing import Any

from ..compose import MissingExtraError
from .dev_messages import Job, Refused

_SECONDS_TO_STOP = 2
_SAFE_PATH = "PYTHONSAFEPATH"


class Child:
    """A process that loads the graphs of a job and serves them."""

    def __init__(self, job: Job) -> None:
        context = _context()
        self._pipe, theirs = context.Pipe()
        with theirs:
            arguments = job, theirs, os.environ.get(_SAFE_PATH)
            self._process = context.Process(target=_work, args=arguments)
            self._process.start()
        self._guard = context.Process(target=_guard, args=[self._process.pid], daemon=True)
        self._guard.start()
        self.waitables: list[Any] = [self._process.sentinel, self._pipe]

    @property
    def exit_status(self) -> int | None:
        status: int | None = self._process.exitcode
        return status

    def messages(self) -> Iterator[object]:
        """Yield what it has said so far."""
        try:
            while self._pipe.poll():
                yield self._pipe.recv()
        except (EOFError, OSError):
            self.waitables = [self._process.sentinel]

    def let_serve(self) -> None:
        with suppress(OSError):  # It has crashed, as `exit_status` will tell.
            self._pipe.send(None)

    def close(self) -> None:
        """Give it a moment to pause its runs and close its stores, and then kill what is left."""
        self._process.terminate()
        self._process.join(_SECONDS_TO_STOP)
        _kill_group(self._process.pid)
        for process in self._process, self._guard:
            process.kill()
            process.join()
            process.close()
        self._pipe.close()


@cache
def _context() -> Any:
    """Children are forked from a server that has imported the libraries, so they start at once."""
    if sys.platform == "win32":
        return multiprocessing.get_context("spawn")
    from multiprocessing import forkserver

    forkserver.set_forkserver_preload([f"{__package__}.debugging"])
    # The server inherits both settings. Ctrl-C is for the command to handle, and a file in the
    # current folder must not be taken for a library.
    handler, before = signal.signal(signal.SIGINT, signal.SIG_IGN), os.environ.get(_SAFE_PATH)
    _set_safe_path("1")
    try:
        forkserver.ensure_running()
    finally:
        _set_safe_path(before)
        signal.signal(signal.SIGINT, handler)
    return multiprocessing.get_context("forkserver")


def _set_safe_path(value: str | None) -> None:
    os.environ.pop(_SAFE_PATH, None)
    if value is not None:
        os.environ[_SAFE_PATH] = value


def _work(job: Job, pipe: Connection, safe_path: str | None) -> None:
    _start_group()
    signal.signal(signal.SIGINT, signal.default_int_handler)
    _set_safe_path(safe_path)
    faulthandler.enable()  # A crash in native code prints the Python lines that led to it.
    try:
        from .debugging import debug
    except MissingExtraError as error:
        pipe.send(Refused(str(error)))
        return
    with suppress(EOFError, BrokenPipeError):  # The command has been killed.
        debug(job, pipe)


def _guard(child: int) -> None:
    """End a child if the command is killed. A thread in the child might never get the GIL."""
    _start_group()
    command = multiprocessing.parent_process()
    assert command
    command.join()
    _kill_group(child)


def _start_group() -> None:
    if sys.platform != "win32":
        os.setsid()


def _kill_group(leader: int) -> None:
    with suppress(OSError):  # It has ended already.
        if sys.platform == "win32":
            os.kill(leader, signal.SIGTERM)
        else:
            os.killpg(leader, signal.SIGKILL)
