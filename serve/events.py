"""How a served run ends, and the events that it sends on the way."""

import json
from dataclasses import dataclass
from typing import Any, Literal

from pydantic import JsonValue

from ..compose import Interrupt
from .errors import Refusal
from .graphs import interrupt_json, to_json

Kind = Literal["chunk", "emitted", "dropped", "finished", "paused", "error"]

_EVENT_OVERHEAD = 200  # the bytes that Python needs for an event, beside its data


@dataclass(frozen=True, slots=True)
class Finished:
    """A run gave its output. `thread_id` is the client's, or None if the run has no thread."""

    output: Any
    thread_id: str | None

    def body(self) -> dict[str, JsonValue]:
        """The JSON of the reply to `invoke`, and of the `finished` event."""
        return {"status": "finished", "output": to_json(self.output), "thread_id": self.thread_id}


@dataclass(frozen=True, slots=True)
class Paused:
    """A run waits to be resumed."""

    interrupts: list[Interrupt]
    thread_id: str

    def body(self) -> dict[str, JsonValue]:
        """The JSON of the reply to `invoke`, and of the `paused` event."""
        interrupts: list[JsonValue] = [interrupt_json(each) for each in self.interrupts]
        return {"status": "paused", "interrupts": interrupts, "thread_id": self.thread_id}


Outcome = Finished | Paused
Ending = Finished | Paused | Refusal


@dataclass(frozen=True, slots=True)
class RunEvent:
    """One event of a run. `data` is the JSON of `value`. An event that is replayed has no value."""

    id: int
    kind: Kind
    value: Any
    data: bytes = b""

    @property
    def size(self) -> int:
        """What it counts against the limits on memory."""
        return size_of(self.data)


def size_of(data: bytes) -> int:
    """Return what an event with this data counts against the limits on memory."""
    return len(data) + _EVENT_OVERHEAD


def data_of(value: object, *, lenient: bool = False) -> bytes:
    """Encode a chunk or an emitted value as one line of JSON."""
    return _line(to_json(value, lenient=lenient))


def last_event(event_id: int, ending: Ending) -> RunEvent:
    """Return the event with which a run ends."""
    kind: Kind = "error"
    if not isinstance(ending, Refusal):
        kind = "finished" if isinstance(ending, Finished) else "paused"
    return RunEvent(event_id, kind, ending, _line(ending.body()))


def _line(value: object) -> bytes:
    # ASCII, since some clients also end a line at U+2028, and a lone surrogate has no UTF-8.
    return json.dumps(value, separators=(",", ":")).encode()
