"""The values of one turn, as the page shows them."""

from collections.abc import Mapping
from typing import Any

from pydantic import JsonValue

from ..compose import EdgewiseError
from ..compose.internal import error_texts
from .trace_turn import Turn
from .values import fields_in, shown


def details(turn: Turn) -> dict[str, Any]:
    """A turn's values. One that it does not have is None, which differs from a shown None."""
    before = turn.started.state
    after = turn.finished.state if turn.finished else None
    changes = None
    if turn.step:
        changes, after = turn.step
    elif turn.parent is None:
        before, after = None, turn.own_state
    elif before is not None and after is not None:
        changes = _changed_in_place(before, after)
    return {
        "input": shown(turn.started.input),
        "output": shown(turn.finished.output) if turn.finished else None,
        "state_before": _shown_if_any(before),
        "state_after": _shown_if_any(after),
        "changes": shown(changes) if changes else None,
        "changes_shared": bool(changes) and turn.has_company and not turn.step,
        "emitted": [shown(value) for value in list(turn.emitted)],
        "errors": [_error(error) for error in list(turn.errors)],
    }


def _shown_if_any(value: object) -> JsonValue:
    return None if value is None else shown(value)


def _changed_in_place(before: object, after: object) -> dict[Any, Any]:
    old, new = _fields(before), _fields(after)
    changed = {key: new[key] for key in new if key not in old or _differs(old[key], new[key])}
    return changed | dict.fromkeys(old.keys() - new.keys())


def _differs(old: object, new: object) -> bool:
    try:
        if old is new or old == new:
            return False
    except Exception:  # An array has no plain answer.
        pass
    return shown(old) != shown(new)  # The copies of an object without `__eq__` are never equal.


def _fields(state: object) -> Mapping[Any, Any]:
    if isinstance(state, Mapping):
        return state
    if (named := fields_in(state)) is not None:
        return named
    return getattr(state, "__dict__", {"state": state})


def _error(error: BaseException) -> dict[str, str]:
    if type(error) is EdgewiseError and error.__traceback__ is None:  # It was read from a store.
        return {"message": str(error), "traceback": "".join(getattr(error, "__notes__", ()))}
    message, traceback = error_texts(error)
    return {"message": message, "traceback": traceback}
