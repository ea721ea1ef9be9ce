"""What the page is told of a thread each time it asks. Large values are left for it to fetch."""

from collections.abc import Callable, Sequence
from typing import Any

from pydantic import JsonValue

from ..components import Message
from ..compose import Interrupt, Snapshot
from ..serve.graphs import is_approval
from .values import TooLarge, deferred, editable, shown_within

_ROOM = 50_000  # in characters, for each value

Address = Callable[[str], str]


def thread_view(now: Snapshot, messages: list[Message] | None, address: Address) -> dict[str, Any]:
    """The thread, with `address(part)` in place of each part that is large."""
    return {
        "status": now.status,
        "interrupts": [_question(each, address) for each in now.interrupts],
        "next": now.next,
        "output": _brief(now.output, address("output")),
        "state": _brief(now.state, address("state")),
        "messages": None if messages is None else _latest(messages, address),
        "error": now.error,
    }


def whole_part(now: Snapshot, messages: list[Message] | None, part: str) -> object:
    """The value for which `thread_view` gave the address of `part`."""
    kind, _, key = part.partition(":")
    if kind == "payload":
        return next((each.payload for each in now.interrupts if each.id == key), None)
    if kind == "messages" and key.isdecimal():
        return (messages or [])[: int(key)]
    return now.output if kind == "output" else now.state


def _brief(value: object, address: str) -> JsonValue:
    try:
        return shown_within(value, _ROOM)[0]
    except TooLarge:
        return deferred(f"{type(value).__name__} · large, open to load", address)


def _question(interrupt: Interrupt, address: Address) -> dict[str, Any]:
    return {
        "id": interrupt.id,
        "path": interrupt.path,
        "payload": _brief(interrupt.payload, address(f"payload:{interrupt.id}")),
        "takes_answer": interrupt.takes_answer,
        "expect": interrupt.expect,
        "schema": interrupt.schema,
        "reason": interrupt.reason,
        "tool_call": editable(interrupt.payload) if is_approval(interrupt) else None,
    }


def _latest(messages: Sequence[Message], address: Address) -> list[JsonValue]:
    """As many of the last messages as fit, after one item that stands for the others."""
    room, latest = _ROOM, list[JsonValue]()
    for message in reversed(messages):
        try:
            tagged, room = shown_within(message, room)
        except TooLarge:
            count = len(messages) - len(latest)
            label = f"{count:,} more message{'s' * (count > 1)} · open to load"
            latest.append(deferred(label, address(f"messages:{count}")))
            break
        latest.append(tagged)
    return latest[::-1]
