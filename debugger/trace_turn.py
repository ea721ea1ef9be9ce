"""One visit of a node: what the timeline lists of it, and the values that it keeps."""

from collections import deque
from collections.abc import Iterator
from typing import Any, Literal

from ..components import Message, Reply
from ..compose import NodeFailed, NodeFinished, NodeStarted
from ..compose.errors import Path

Status = Literal["running", "finished", "failed", "paused", "cancelled"]

_NODE_TEXT = 1_000  # The end of the streamed text is kept, in characters.
_ROOT_TEXT = 200_000
_MAX_EMITTED = 1_000
_MAX_ERRORS = 100


class Turn:
    """A visit, with all its attempts. It has no `parent` if it is a whole run."""

    def __init__(self, number: int, parent: "Turn | None", started: NodeStarted) -> None:
        self.id, self.parent, self.started = number, parent, started
        self.finished: NodeFinished | None = None
        self.status: Status = "running"
        self.revision = 0  # of the trace, when the values of this turn last changed
        self.lap = 1
        self.attempts = 1
        self.retries = 0  # the attempts that began afresh, unlike one that a resume began
        self.seconds: float | None = None
        self.is_partly_timed = False  # A store does not say how long a node ran before it stopped.
        self.tokens: int | None = None
        self.is_model: bool | None = None  # None if a store does not say what the node was.
        self.inner_calls: list[int] = []  # the tokens of each model call inside it
        self.has_company = False
        self.step: tuple[Any, Any] | None = None  # in a `StateGraph`: its changes, and the result
        self.own_state: Any = None  # of a `StateGraph`
        self.routed: dict[Path, set[str]] = {}  # of a whole run
        self.emitted = deque[Any](maxlen=_MAX_EMITTED)
        self.errors = deque[BaseException](maxlen=_MAX_ERRORS)
        self._began: float | None = None
        self._text = ""
        self._speaker: str | None = None  # the id of the message that is being streamed
        self._has_ended_message = False

    def lineage(self) -> Iterator["Turn"]:
        """This turn, and then those around it."""
        turn: Turn | None = self
        while turn:
            yield turn
            turn = turn.parent

    def begin(self, event: NodeStarted, now: float | None) -> None:
        """Start, or start again from the top on a resume."""
        self.attempts += self.status == "failed"
        self.status, self.finished, self._began, self._text = "running", None, now, ""
        if self.parent:  # A resume may have edited the state that it takes.
            self.started = event

    def finish(self, event: NodeFinished) -> None:
        self.status, self.finished = "finished", event
        if event.seconds:  # Release 0.1 stored no times.
            self.seconds = (self.seconds or 0) + event.seconds

    def fail(self, event: NodeFailed, now: float | None) -> None:
        self.errors.append(event.error)
        if event.final:
            self.stop("failed", now)
        else:
            self.attempts += 1
            self.retries += 1
            self._text = ""

    def stop(self, status: Status, now: float | None) -> None:
        if now is not None and self._began is not None:
            self.seconds = (self.seconds or 0) + now - self._began
        elif self.status == "running":
            self.is_partly_timed = True
        self.status = status

    def add_chunk(self, chunk: object) -> None:
        """Keep the text of a chunk, with a blank line between an assistant's messages."""
        if isinstance(chunk, str):
            self._add_text(chunk)
        elif isinstance(chunk, Message | Reply):
            for message in chunk.messages if isinstance(chunk, Reply) else [chunk]:
                self._add_message(message)

    def _add_message(self, message: Message) -> None:
        is_said = message.role == "assistant"
        if is_said and message.text:
            is_next = self._has_ended_message or (message.id or self._speaker) != self._speaker
            self._add_text(f"\n\n{message.text}" if is_next and self._text else message.text)
            self._speaker, self._has_ended_message = message.id or self._speaker, False
        if message.finish_reason or not is_said:
            self._has_ended_message = True

    def _add_text(self, text: str) -> None:
        limit = _NODE_TEXT if self.parent else _ROOT_TEXT
        self._text = (self._text + text[-limit:])[-limit:]

    def summary(self) -> dict[str, Any]:
        """What the page holds of every turn."""
        return {
            "id": self.id,
            "key": self.started.key,
            "revision": self.revision,
            "parent": self.parent.id if self.parent else None,
            "path": self.started.path,
            "status": self.status,
            "lap": self.lap,
            "item": self.started.item,
            "attempts": self.attempts,
            "seconds": self.seconds,
            "partly_timed": self.is_partly_timed,
            "cached": bool(self.finished and self.finished.cached),
            "tokens": self.tokens,
            "text": self._text,
            "routed": [[path, sorted(targets)] for path, targets in self.routed.items()],
        }
