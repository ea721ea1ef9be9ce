"""Refusals that ordinary use can meet. They are sent as a 200, since a browser logs each 4xx."""

import json
from collections.abc import Sequence
from typing import Any

from starlette.responses import Response

from ..compose import RunError
from ..serve.errors import Refusal


def reply(data: object) -> Response:
    """Send JSON in ASCII, as an exception's text may hold a lone surrogate, which has no UTF-8."""
    return Response(json.dumps(data), media_type="application/json")


def problem(message: str, at: Sequence[str | int] = ()) -> dict[str, Any]:
    """Return the reply for one problem, at a path in the value that was sent."""
    return {"problems": [{"at": [*at], "message": message}]}


def problems_of(refusal: Refusal, value: object = None) -> dict[str, Any]:
    """Return the reply for a refusal, with each fault at its place in `value`."""
    if not refusal.faults:
        return problem(_told(refusal))
    found = [(_place(steps[1:], value), message) for steps, message in refusal.faults]
    return {"problems": [{"at": [*at], "message": text} for at, text in dict.fromkeys(found)]}


def _told(refusal: Refusal) -> str:
    """A server hides the causes of these from its clients, but here the client wrote the graph."""
    cause = refusal.__cause__
    if cause is None or (refusal.status < 500 and refusal.code != "GRAPH_CHANGED"):
        return refusal.message
    return cause.args[1] if isinstance(cause, RunError) else f"{type(cause).__name__}: {cause}"


def _place(steps: Sequence[str | int], value: Any) -> tuple[str | int, ...]:
    """Keep the steps that lead into `value`. The others name the members of unions."""
    place: list[str | int] = []
    for number, step in enumerate(steps, 1):
        is_item = isinstance(value, list) and isinstance(step, int) and step < len(value)
        if is_item or (isinstance(value, dict) and step in value):
            place.append(step)
            value = value[step]
        elif isinstance(value, dict) and number == len(steps):  # a field that is missing
            place.append(step)
    return tuple(place)
