"""What a client is told when its request fails. An exception's own text goes only to the log."""

import json
import logging
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import NamedTuple
from urllib.parse import quote

from starlette.responses import Response

from ..compose import RunError

log = logging.getLogger("edgewise.serve")

# The library's own messages name stored thread ids and stores, so a client gets these instead.
_KNOWN = {
    "UNKNOWN_THREAD": (404, "there is no {}"),
    "THREAD_BUSY": (409, "{} is busy with another run; wait until that pauses or ends"),
    "THREAD_PAUSED": (409, "{} is paused, and takes no new input; go on with resume"),
    "ALREADY_FINISHED": (409, "{} has finished, so there is nothing to resume; send a new input"),
    "RUN_STOPPED": (409, "the run on {} was cancelled; an empty resume goes on with it"),
    "GRAPH_CHANGED": (409, "{} was made by another version of the graph; start a new thread"),
    "CHECKPOINT_FAILED": (503, "the server cannot use its store of threads; try again later"),
    "FLEET_UNAVAILABLE": (503, "the server cannot reach its workers; try again later"),
}


class Fault(NamedTuple):
    """What is wrong at one place in a body. `steps` may also name the members of a union."""

    steps: tuple[str | int, ...]
    message: str


class Refusal(Exception):
    """An error that is safe to show to a client. `thread_id` is the id that the client knows.

    `faults` has the faulty fields as data, where they are known. Its `__cause__` is not safe.
    """

    faults: Sequence[Fault] = ()

    def __init__(self, status: int, code: str, message: str, thread_id: str | None = None) -> None:
        super().__init__(status, code, message, thread_id)
        self.status, self.code, self.message, self.thread_id = status, code, message, thread_id

    def __str__(self) -> str:
        return f"{self.code}: {self.message}"

    def body(self) -> dict[str, dict[str, str]]:
        """The JSON of an error reply, or of an `error` event."""
        return {"error": {"code": self.code, "message": self.message}}

    def response(self, headers: Mapping[str, str] | None = None) -> Response:
        """The error as an HTTP reply. It names its thread in a header, if it has one."""
        all_headers = {**thread_header(self.thread_id), **(headers or {})}
        return Response(json.dumps(self.body()), self.status, all_headers, "application/json")


def refusal_for(error: BaseException, thread_id: str | None = None) -> Refusal:
    """Return what a client may know of any exception, and log one that is the server's fault."""
    if isinstance(error, Refusal):
        return error
    if isinstance(error, RunError) and error.code in _KNOWN and not error.path:
        refusal = known_refusal(error.code, thread_id)
        if refusal.status >= 500 or error.code == "GRAPH_CHANGED":
            log.error("a request failed", exc_info=error)
        return refusal
    log.error("a request failed", exc_info=error)
    return Refusal(500, "SERVER_ERROR", "the request failed; the server's log says why", thread_id)


@contextmanager
def refusing(thread_id: str | None) -> Iterator[None]:
    """Replace the block's exception, whose text may hold a stored id or the store's address."""
    try:
        yield
    except Exception as error:
        raise refusal_for(error, thread_id) from None


def known_refusal(code: str, thread_id: str | None) -> Refusal:
    """Return the client's version of one of the library's errors about a thread or a store."""
    status, message = _KNOWN[code]
    thread = "this thread" if thread_id is None else f"thread {thread_id!r:.80}"
    return Refusal(status, code, message.format(thread), thread_id)


def run_failed(thread_id: str | None) -> Refusal:
    """Return the error of a run in which a node raised, whatever it raised."""
    where = "" if thread_id is None else f" on thread {thread_id!r:.80}"
    return Refusal(
        500, "NODE_FAILED", f"the run{where} failed; the server's log says why", thread_id
    )


def shutting_down(thread_id: str | None = None) -> Refusal:
    """Return the error of a request that the server refused or ended in order to stop."""
    return Refusal(503, "SHUTTING_DOWN", "the server is shutting down; try again", thread_id)


def thread_header(thread_id: str | None) -> dict[str, str]:
    """Name a thread in a reply, since a client needs the id that the server made for it."""
    if thread_id is None:
        return {}
    return {"X-Thread-Id": quote(thread_id, safe="", errors="replace")}
