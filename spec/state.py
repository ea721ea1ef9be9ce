"""The state of a file's graph, and the ledger in which a run counts its turns and tool calls."""

import operator
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Annotated, Any, NotRequired, TypeVar, cast

from typing_extensions import TypedDict

from ..compose import Command, Context
from .format import Spec

LEDGER, ARTIFACT = "_run", "_artifact"
RESERVED = ("task", "draft", "judge")
TYPES: dict[str, Any] = {
    "string": str,
    "integer": int,
    "float": float,
    "list": list[Any],
    "dict": dict[str, Any],
}
ADDS = {"append_list": "list", "sum_int": "integer", "concat_str": "string"}
State = dict[str, Any]
Ledger = dict[str, list[str]]  # turns, tools and notes
T = TypeVar("T")


def typed_dict(name: str, fields: dict[str, Any]) -> Any:
    make: Any = TypedDict
    return make(name, fields)


def state_type(spec: Spec) -> Any:
    fields: dict[str, Any] = {}
    for name, key in spec.state_schema.items():
        held = TYPES[key.type]
        if key.merge == "first_write":  # it starts as None, so that a first 0 counts as written
            fields[name] = Annotated[held | None, _first]
        else:
            fields[name] = Annotated[held, operator.add if key.merge in ADDS else _last]
    fields |= {
        "task": str,
        "draft": NotRequired[str],
        "judge": NotRequired[dict[str, Any]],
        ARTIFACT: NotRequired[Annotated[str | None, _last]],
        LEDGER: Annotated[Ledger, _enter],
    }
    return typed_dict("State", fields)


def _first(old: Any, new):  # type: ignore[no-untyped-def]  # annotated, it would retype the changes
    return new if old in (None, [], {}) else old


def _last(old: Any, new):  # type: ignore[no-untyped-def]
    return new


def _enter(old: Ledger, new: Ledger) -> Ledger:
    old = {} if "fresh" in new else old
    return {key: old.get(key, []) + new.get(key, []) for key in ("turns", "tools", "notes")}


def counting(name: str, is_entry: bool) -> Callable[..., Any]:
    """The `post` handler that adds a node's turn to its changes, and leaves their type alone."""

    def count(changes: T, state: Any, ctx: Context) -> T:
        given: Any = {} if changes is None else changes
        if isinstance(given, Command):
            return cast(T, replace(given, update=count(given.update, state, ctx)))
        if not isinstance(given, Mapping):
            return changes
        turn = {**given.get(LEDGER, {}), "turns": [name]}
        fresh: State = {}
        if is_entry and ctx.visit == 1:  # a thread's state outlives a run, but its limits do not
            turn["fresh"], fresh = [], {ARTIFACT: None}
        return cast(T, {**fresh, **given, LEDGER: turn})

    return count
