"""Keeps a hit from repeating a message's id, which a reducer would take for an edit.

A class takes part by having an `id`, and a method `_has_own_id`. An id changes only if it is taken,
and then always in the same way, so that the cached nodes after this one still hit.
"""

from collections.abc import Iterator, Mapping
from dataclasses import fields, is_dataclass
from itertools import count
from typing import Any

from .context import NodeRun


def note_ids(node_run: NodeRun, result: object) -> None:
    """Note the ids that a miss gave, as an equal call may hit before they reach the state."""
    node_run.run.cached_ids.update(each.id for each in _with_ids(result))


def renew_ids(node_run: NodeRun, given: object, result: object) -> None:
    """Change the taken ids in `result`, a new copy. One that the node was `given` is an edit."""
    made = list(_with_ids(result))
    own = {each.id for each in made} - {each.id for each in _with_ids(made and given)}
    if not own:
        return
    states = [each.state.value for each in node_run.lineage() if each.state]
    held, used = {each.id for each in _with_ids(states)}, node_run.run.cached_ids
    renewed: dict[str, str] = {}
    for old in sorted(own):
        names = (f"{old}-{n}" if n else old for n in count())
        renewed[old] = next(name for name in names if name not in held and name not in used)
        used.add(renewed[old])
    for each in made:
        object.__setattr__(each, "id", renewed.get(each.id, each.id))


def _with_ids(value: object) -> Iterator[Any]:
    waiting: list[Any] = [value]
    seen: set[int] = set()
    while waiting:
        if id(each := waiting.pop()) in seen:
            continue
        seen.add(id(each))
        cls = type(each)
        if hasattr(cls, "_has_own_id"):
            if each._has_own_id():
                yield each
        elif isinstance(each, Mapping):
            waiting += each.values()
        elif isinstance(each, list | tuple):
            waiting += each
        elif is_dataclass(cls):
            waiting += [getattr(each, field.name, None) for field in fields(cls)]
        elif hasattr(cls, "__pydantic_fields__"):
            waiting += vars(each).values()
